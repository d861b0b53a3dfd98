import pytest

from mel_ray import Linker, MelRayError
from mel_ray.detection.tagger import Tagger
from tests import samples


def found(linker, text):
    return {row["mention"]: row["entity_id"] for row in linker.link_text(text).to_pylist()}


def test_names_are_found_whole_and_common_words_and_numbers_are_not(linker):
    text = "In 1903 Marie Curie met Ada Lovelace's heirs near the Eiffel Tower, and 250 people came."
    assert found(linker, text) == {"Marie Curie": "Q7186", "Ada Lovelace": "NIL", "Eiffel Tower": "Q243"}
    assert found(linker, "1999, 42 and 3.14") == {}


@pytest.mark.parametrize(
    ("text", "mention", "entity"),
    [
        ("他在北京大学读书。", "北京大学", "Q16952"),
        ("来週は東京に行きます。", "東京", "Q1490"),
        ("وصل الوفد إلى القاهرة أمس", "القاهرة", "Q85"),
        ("Она долго жила в Париже и работала там.", "Париже", "Q90"),
        ("ALBERT EINSTEIN WINS THE PRIZE", "ALBERT EINSTEIN", "Q937"),
        ("albert einstein wins the prize", "albert einstein", "Q937"),
    ],
)
def test_any_script_with_or_without_spaces_and_case(linker, text, mention, entity):
    assert found(linker, text).get(mention) == entity


def test_a_token_classifier_reads_a_long_text_to_its_end(tmp_path, places_index, tiny_model):
    tagger = samples.tiny_encoder(tmp_path, ["B-LOC", "B-PER"])
    text = "river 12 " * 300 + "harbour"
    (mentions,) = Tagger(str(tagger))([text])
    assert [text[one.start : one.end] for one in mentions] == ["river"] * 300 + ["harbour"]
    assert Linker.load(places_index, detector=str(tagger)).link_text(text).num_rows == 301
    with pytest.raises(MelRayError, match="not a token classifier"):
        Tagger(str(tiny_model))
