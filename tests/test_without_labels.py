"""Training on the knowledge base's own names, and carrying labels onto translations."""

import random

import pytest

from mel_ray import Linker
from mel_ray.encoder.encoder import Encoder
from mel_ray.model.folder import Model
from tests import samples
from tests.conftest import build_index
from tests.samples import made_up_documents, read_lines, write_lines

WORDS = dict(
    zip(["river", "bridge", "market", "harbour", "forest", "castle", "mine", "garden"], "bdfgklmn", strict=True)
)


@pytest.fixture
def synonyms(tmp_path):
    """Each alias says its entity's three words otherwise, so no spelling could match them."""
    triples = [(a, b, c) for a in WORDS for b in WORDS for c in WORDS if a < b < c]
    aliases = [
        [" ".join(WORDS[word] + "o" for word in random.Random(n).sample(words, 3)) for n in range(40)]
        for words in triples
    ]
    entities = [{"id": f"E{n}", "name": " ".join(words), "aliases": aliases[n]} for n, words in enumerate(triples)]
    return write_lines(tmp_path / "kb.jsonl", entities)


def test_the_encoder_learns_the_entities_own_names(cli, tmp_path, synonyms, tiny_model, monkeypatch):
    monkeypatch.setattr("mel_ray.jobs.train._MAX_LOCAL_EXAMPLES", 10**6)
    settings = ["--steps", 50, "--set", "learning_rate=5e-3", "--set", "batch_size=32"]
    ran = cli("train", "--kb", synonyms, "--model", tiny_model, "--out", tmp_path / "model", *settings)
    after, before = (float(ran.out.partition(words)[2][:5]) for words in ("recall@1 is ", "and was "))
    assert before < 0.2 and after > 0.7
    assert not Model.named(str(tmp_path / "model")).retrieves_by_context()


def test_with_nothing_to_learn_from_the_start_is_kept(cli, tmp_path, tiny_model):
    kb = write_lines(tmp_path / "kb.jsonl", [{"id": str(n), "name": f"Item {n}"} for n in range(300)])
    assert "too few aliases" in cli("train", "--kb", kb, "--model", tiny_model, "--out", tmp_path / "model").out
    assert Model.named(str(tmp_path / "model")).encoder_id == Model.named(str(tiny_model)).encoder_id
    assert "only an encoder" in cli("train", "--kb", kb, "--ranker-only", "--out", tmp_path / "other", code=1).err


@pytest.mark.slow
def test_index_does_not_encode_again_what_train_did(cli, tmp_path, places, tiny_model, monkeypatch):
    kb, labelled = (
        write_lines(tmp_path / "kb.jsonl", places),
        write_lines(tmp_path / "a.jsonl", made_up_documents(places, 30)),
    )
    cli("train", labelled, "--kb", kb, "--model", tiny_model, "--steps", 2, "--out", tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "forward", lambda *_: pytest.fail("It encoded something."))
        index = build_index(tmp_path, kb, tmp_path / "model")
    (tmp_path / "model").rename(tmp_path / "gone")
    assert Linker.load(index).link([{"mention": places[3]["name"]}])["entity_id"].to_pylist() == ["P3"]


def labels(records):
    return {
        (record["text"], one["start"], one["end"], one.get("entity"))
        for record in records
        for one in record["mentions"]
    }


@pytest.mark.parametrize("source", ["labels", "links"])
@pytest.mark.parametrize("raw", [False, True])
def test_labels_and_links_reach_a_translation_and_feed_train(cli, tmp_path, places, places_index, source, raw):
    english, russian = (made_up_documents(places, 40, lang=lang, nil_share=0) for lang in ("en", "ru"))
    file = write_lines(tmp_path / "en.jsonl", english)
    if source == "links":
        cli("link", file, "--index", places_index, "--out", file := tmp_path / "links")
    spans = ([{"start": one["start"], "end": one["end"]} for one in record["mentions"]] for record in russian)
    bare = [
        record | {"parallel_id": other["id"], "mentions": None if raw else own}
        for record, other, own in zip(russian, english, spans, strict=True)
    ]
    halves = (
        write_lines(tmp_path / "a.jsonl", bare[:20]),
        write_lines(tmp_path / "b.jsonl", [*bare[20:], {"id": "x", "text": "y"}]),
    )
    assert (
        "1 document(s) had no"
        in cli("project", file, "--onto", *halves, "--model", "none", "--out", tmp_path / "ru.jsonl").out
    )
    projected = read_lines(tmp_path / "ru.jsonl")
    found = {label for label in labels(projected) if label[-1]}
    assert len(found & labels(russian)) > 0.8 * len(labels(russian)) and len(found & labels(russian)) > 0.9 * len(found)
    assert {record["labelled_by"] for record in projected} == {"model"}
    if raw and source == "labels":
        kb = write_lines(tmp_path / "kb.jsonl", places)
        assert (
            "Ranker:"
            in cli(
                "train",
                file,
                tmp_path / "ru.jsonl",
                "--kb",
                kb,
                "--model",
                "none",
                "--ranker-only",
                "--out",
                tmp_path / "model",
            ).out
        )


def test_namesakes_in_one_sentence_are_left_unlabelled(cli, tmp_path):
    english = samples.document("Salim met salim in Toledo.", "Salim", "salim", "Toledo")
    for mention, entity in zip(english["mentions"], "ABC", strict=True):
        mention["entity"] = entity
    files = [
        write_lines(tmp_path / name, [record])
        for name, record in (
            ("en.jsonl", english),
            ("ru.jsonl", samples.document("Салим был в Толедо.", "Салим", "Толедо")),
        )
    ]
    cli("project", files[0], "--onto", files[1], "--model", "none", "--out", tmp_path / "out.jsonl")
    assert [mention.get("entity") for mention in read_lines(tmp_path / "out.jsonl")[0]["mentions"]] == [None, "C"]
    write_lines(files[1], [{"id": "other", "text": "Толедо"}])
    assert "`parallel_id`" in cli("project", files[0], "--onto", files[1], "--out", tmp_path / "none.jsonl", code=1).err
