import random
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from mel_ray import Linker, MelRayError
from mel_ray.detection.detector import Detector
from mel_ray.detection.lattice import Lattice
from mel_ray.detection.pieces import Pieces
from mel_ray.detection.tagger import TAGS
from mel_ray.detection.token_classifier import TokenClassifier, decode
from mel_ray.detection.weights import DetectorWeights
from mel_ray.model.folder import Model
from mel_ray.records.documents import Document, Mention
from mel_ray.settings import FAST_MODEL
from mel_ray.training.detector.adapt import adapt_detector
from tests import samples
from tests.conftest import build_index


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
        ("Snow fell in #Warsaw today", "Warsaw", "Q270"),
        ("김민준은 어제 회의에 참석했다.", "김민준", "NIL"),
        ("山田太郎は昨日の会議に出席した。", "山田太郎", "NIL"),
    ],
)
def test_any_script_with_or_without_spaces_and_case(linker, text, mention, entity):
    assert found(linker, text).get(mention) == entity


@pytest.fixture(scope="module", params=["none", FAST_MODEL])
def mixed(request, tmp_path_factory):
    names = ["Jersey", "Gemini 8", "Cape Town", "Bath", "chronic kidney disease", "psoriasis", "UAE", "KX-450"]
    entities = [{"id": name, "name": name} for name in names] + samples.made_up_places(30)
    return Linker.load(build_index(tmp_path_factory.mktemp("mixed"), entities, request.param))


def test_the_knowledge_base_says_what_matters(mixed):
    text = (
        "After Gemini 8 he moved to the UAE, where he got psoriasis and chronic kidney disease, and ordered a KX-450."
    )
    assert set(found(mixed, text)) == {"Gemini 8", "UAE", "psoriasis", "chronic kidney disease", "KX-450"}
    assert found(mixed, "She took a bath and went to bed.") == {}
    assert found(mixed, "They bought a house in New Jersey last year.") == {"New Jersey": "NIL"}


@pytest.mark.parametrize(
    "text",
    [
        "We rounded the Cape. Town was far.",
        "Cape\nTown",
        "cape; town",
        "See https://example.org/Cape-Town now",
        "Escape Towns",
    ],
)
def test_a_span_stays_within_its_line_sentence_and_words(mixed, text):
    assert not [mention for mention in found(mixed, text) if re.search(r"(?i)\bcape\W+town\b", mention)]


def test_repeats_and_length_hide_nothing(linker):
    sentence = "他在北京大学读书。"
    (document,) = linker.detect([Document(id="d", text=sentence * 4000)])
    assert [mention.start for mention in document.mentions] == list(range(2, 4000 * len(sentence), len(sentence)))


def test_confidence_types_and_the_threshold(example_index, linker):
    text = "Marie Curie left Warsaw."
    raw = linker.link_text(text).to_pydict()
    given = linker.link_documents(
        [Document(id="d", text=text, mentions=[Mention(0, 11, "PER"), Mention(17, 23, "LOC")])]
    )
    assert raw["mention_type"] == ["PER", "LOC"]
    assert all(
        0 < ours < theirs for ours, theirs in zip(raw["confidence"], given["confidence"].to_pylist(), strict=True)
    )
    assert list(found(Linker.load(example_index, types=["person"]), text)) == ["Marie Curie"]
    assert found(Linker.load(example_index, mention_threshold=1 - 1e-7), text) == {}
    with pytest.raises(MelRayError, match="Choose among PER"):
        Linker.load(example_index, types=["persn"]).link_text(text)


@pytest.mark.parametrize("seed", range(10))
def test_pieces_are_in_order_and_hold_all_letters(seed):
    rng = random.Random(seed)
    parts = [
        "a",
        "Éx",
        "e\u0301",
        "1",
        " ",
        "\n",
        ".",
        "한",
        "ﾊﾟ",
        "ที่",
        "北",
        "😀",
        "\u200b",
        "&amp;",
        "ﬁ",
        "İ",
        "\u0301",
        "+",
    ]
    texts = ["".join(rng.choices(parts, k=rng.randrange(30))) for _ in range(5)]
    pieces = Pieces(texts)
    assert (pieces.starts < pieces.ends).all() and (pieces.ends[:-1] <= pieces.starts[1:]).all()
    numbers = np.arange(pieces.count)
    located = list(zip(*pieces.characters(numbers, numbers), strict=True))
    for number, text in enumerate(texts):
        held = "".join(text[start:end] for own, start, end in located if own == number)
        assert list(filter(str.isalnum, held)) == list(filter(str.isalnum, text))
    assert all(pieces.first[1:][np.diff([own for own, *_ in located]) > 0])


def test_the_probabilities_of_the_spans_over_a_piece_add_up_to_at_most_one():
    torch.manual_seed(0)
    pieces = Pieces(["a b c d", "e f g"])
    logs = torch.randn(pieces.count, TAGS).log_softmax(1)
    logs[2, 0] = -50  # This piece is surely in some name.
    lattice = Lattice(pieces, logs)
    firsts, lasts = lattice.likely_spans(1e-9)
    probabilities = np.exp(lattice.log_probability(firsts, lasts))
    totals = [probabilities[(firsts <= piece) & (piece <= lasts)].sum() for piece in range(pieces.count)]
    assert totals[2] == pytest.approx(1) and max(totals) <= 1 + 1e-9 and not ((firsts <= 3) & (lasts >= 4)).any()


def test_float32_gives_the_states_that_int8_does():
    model = Model.named(FAST_MODEL)
    encoders = model.load_encoder("auto"), model.load_encoder("float32")
    windows = encoders[0].tokens.of_texts(["A short one.", "And a much longer one, which pads the first."], 32)
    assert torch.cosine_similarity(*(encoder.token_states(windows, 4) for encoder in encoders)).min() > 0.98


def tickets(count, seed):
    """Lower-case codes after "ticket" are the mentions, and the people are not."""
    rng = random.Random(seed)
    for number in range(count):
        code, before = samples.made_up_name(rng).lower().split()[0], rng.choice(["we closed ticket ", "see ticket "])
        text = f"{before}{code} {rng.choice(['today', 'at noon', 'for the river crew'])}."
        yield Document(
            id=f"{seed}-{number}", text=text, mentions=[Mention(len(before), len(before) + len(code), "", "NIL")]
        )


@pytest.mark.slow
def test_train_adapts_the_detector_and_the_model_keeps_it(cli, tmp_path, places):
    records = [samples.document(one.text, one.surface(one.mentions[0]), id=one.id) for one in tickets(260, 0)]
    for number, record in enumerate(records):
        record["mentions"][0]["entity"] = "NIL" if number else "P0"
    kb, labelled = (
        samples.write_lines(tmp_path / name, lines) for name, lines in (("kb.jsonl", places), ("t.jsonl", records))
    )
    ran = cli(
        "train",
        labelled,
        "--kb",
        kb,
        "--model",
        "none",
        "--ranker-only",
        "--out",
        tmp_path / "model",
        "--set",
        "labels=sample",
    )
    assert "Detector: F1 on held-out documents is" in ran.out
    unseen = list(tickets(20, 1))
    before, after = (
        Linker.load(build_index(tmp_path / name, kb, model)).detect([replace(one, mentions=None) for one in unseen])
        for name, model in (("before", "none"), ("after", tmp_path / "model"))
    )
    hits = [
        sum(b.mentions[0].span in [m.span for m in a.mentions] for a, b in zip(each, unseen, strict=True))
        for each in (before, after)
    ]
    assert hits[0] < 10 and hits[1] >= 18


@pytest.mark.slow
def test_names_that_nobody_marked_are_not_unlearned(places_index):
    people = ["Maria Lindqvist", "John Carter", "Amina Yusuf", "Peter Novak"]
    documents = [replace(one, text=f"{one.text} Then {people[n % 4]} left.") for n, one in enumerate(tickets(260, 0))]
    start = Detector(DetectorWeights.load(Model.named("none").detector), Linker.load(places_index).index, None, 0.4)
    start.weights = adapt_detector(start, documents, []).weights
    text = "see ticket lomaku today. Then Helen Brandt left."
    assert [text[slice(*mention.span)] for mention in start([text])[0]] == ["lomaku", "Helen Brandt"]


@pytest.mark.parametrize(
    "labels",
    [
        "O B-PER I-PER B-LOC I-LOC I-LOC B-LOC",
        "O B-PER E-PER B-LOC I-LOC E-LOC S-LOC",
        "O PER-B PER-L LOC-B LOC-I LOC-L LOC-U",
        "O I-PER I-PER I-LOC I-LOC I-LOC B-LOC",
    ],
)
def test_tagging_schemes_decode_alike(labels):
    names = decode(Pieces(["Dear Jan Kowalczyk New York City Oslo"]), np.arange(7), labels.split())
    assert list(names) == [(1, 2, "PER"), (3, 5, "LOC"), (6, 6, "LOC")]


def test_a_token_classifier_gives_whole_words_to_the_end_of_a_long_text(tmp_path, places_index, tiny_model):
    """This one begins a name at every token, as SentencePiece models often do within a word."""
    classifier = samples.tiny_encoder(tmp_path / "named", ["B-LOC", "B-PER"])
    text = "river 12 " * 300 + "Kowalczyk"
    (mentions,) = TokenClassifier(str(classifier), 0.4)([text])
    assert [text[one.start : one.end] for one in mentions] == ["river"] * 300 + ["Kowalczyk"]
    assert Linker.load(places_index, detector=str(classifier)).link_text(text).num_rows == 301
    with pytest.raises(MelRayError, match="not a token classifier"):
        TokenClassifier(str(tiny_model), 0.4)
    with pytest.raises(MelRayError, match="only numbered"):
        TokenClassifier(str(samples.tiny_encoder(tmp_path / "numbered", ["LABEL_0", "LABEL_1", "LABEL_2"])), 0.4)
