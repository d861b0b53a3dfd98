import copy
import json
import random

import numpy as np
import pyarrow as pa
import pytest

from mel_ray import Linker, MelRayError
from mel_ray.ranking.nil_rate import Margins, SurveyedMentions, estimated_shift
from mel_ray.records import sample as sampling
from mel_ray.records.documents import Document, Mention
from mel_ray.records.sample import Sample
from tests import samples
from tests.conftest import build_index
from tests.samples import answers, rows, write_lines


def misspelt(name, rng, edits):
    letters = list(name)
    for position in rng.sample(range(len(name)), edits):
        letters[position] = rng.choice("aeioulnrst")
    return "".join(letters)


@pytest.fixture(scope="module")
def cells(places):
    """From clean to hardly legible, so that the chance of NIL takes all values."""
    rng = random.Random(0)
    names = [misspelt(place["name"], rng, rng.randrange(6)) for place in places[:200]]
    return [samples.document(name, name, id=str(number)) for number, name in enumerate(names)]


def nil_share(links):
    found = [row["entity_id"] for row in rows(links)]
    return found.count("NIL") / len(found)


@pytest.mark.parametrize("seed", range(10))
def test_the_sample_is_bounded_and_the_same_in_any_order_and_split(seed, monkeypatch):
    monkeypatch.setattr(sampling, "MENTIONS", 40)
    rng = random.Random(seed)
    texts = [f"text {rng.randrange(300)} " * rng.choice([1, 2, 30]) for _ in range(600)]
    documents = [
        Document(id=str(n), text=text, mentions=[Mention(0, 4)] * (len(text) % 4) if "1" in text else None)
        for n, text in enumerate(texts)
    ]
    whole, merged = Sample(documents), Sample()
    rng.shuffle(documents)
    for start in range(0, len(documents), step := rng.randint(1, 300)):
        merged.merge(Sample(documents[start : start + step]))
    assert merged.documents() == whole.documents()
    assert 10 <= len(whole.documents()) <= 40
    assert all(merged.copies(document.id) == texts.count(document.text) for document in whole.documents())


@pytest.mark.parametrize("rate", [0, 0.1, 0.4, 0.7])
def test_a_stated_rate_is_met(cli, tmp_path, places_index, cells, rate):
    file = write_lines(tmp_path / "cells.jsonl", cells)
    cli("link", file, "--index", places_index, "--out", tmp_path / "links", "--nil-rate", rate)
    assert nil_share(tmp_path / "links") == pytest.approx(rate, abs=0.02 * bool(rate))


def test_copies_count_towards_a_stated_rate(places_index, cells):
    table = pa.Table.from_pylist(cells + [cells[0] | {"id": f"copy {n}"} for n in range(100)])
    assert nil_share(Linker.load(places_index, nil_rate=0.2).survey(table).link(table)) == pytest.approx(0.2, abs=0.02)


def test_later_files_and_the_linker_agree_with_the_stored_survey(cli, tmp_path, places_index, cells):
    first, later = pa.Table.from_pylist(cells[:120]), pa.Table.from_pylist(cells[120:])
    command = ["link", tmp_path / "corpus", "--index", places_index, "--out", out := tmp_path / "links"]
    write_lines(tmp_path / "corpus/a.jsonl", cells[:120])
    cli(*command)
    stored = (out / "_survey.json").read_text()
    write_lines(tmp_path / "corpus/b.jsonl", cells[120:])
    cli(*command)
    assert (out / "_survey.json").read_text() == stored
    assert json.loads(stored)["mentions"] == 120
    for linker in (Linker.load(places_index, survey=out), Linker.load(places_index).survey(first)):
        own = rows(linker.link(pa.concat_tables([first, later])))
        assert [row["nil_score"] for row in own] == pytest.approx([row["nil_score"] for row in rows(out)], abs=1e-4)
    with pytest.raises(MelRayError, match="was made with nil_rate None"):
        Linker.load(places_index, survey=out, nil_rate=0.5)

    cli(*command, "--no-survey", "--overwrite")
    assert answers(out) == answers(Linker.load(places_index).link(pa.Table.from_pylist(cells)))
    with pytest.raises(MelRayError, match="holds no survey"):
        Linker.load(places_index, survey=out)


def test_a_small_input_is_linked_as_without_a_survey(places_index, cells):
    table = pa.Table.from_pylist(cells[:30])
    assert Linker.load(places_index).survey(table).link(table) == Linker.load(places_index).link(table)


def test_the_estimate_follows_the_corpus_and_the_summary_warns(cli, tmp_path, places, places_index):
    shifts = {}
    for share in (0, 0.9):
        file = write_lines(tmp_path / f"{share}.jsonl", samples.made_up_documents(places, 60, 5, nil_share=share))
        ran = cli("link", file, "--index", places_index, "--out", out := tmp_path / f"links-{share}")
        assert ("Most rows are NIL" in ran.out) == bool(share)
        shifts[share] = json.loads((out / "_survey.json").read_text())["nil_shift"]
        assert nil_share(out) == pytest.approx(share, abs=0.05)
    assert shifts[0] < -1 and shifts[0.9] >= 0


def test_a_surname_follows_the_full_name_in_other_documents(tmp_path, places):
    people = [{"id": given, "name": f"{given} Okonedo", "aliases": ["Okonedo"]} for given in ("Berit", "Tomas")]
    index = build_index(tmp_path, places + people)
    for person in people:
        named = [samples.document(f"{person['name']} won {n}", person["name"], id=str(n)) for n in range(8)]
        others = [samples.document(place["name"], place["name"], id=place["id"]) for place in places[:60]]
        linker = Linker.load(index).survey(pa.Table.from_pylist(named + others))
        assert linker.link_text("Okonedo", spans=[(0, 7)])["entity_id"].to_pylist() == [person["id"]]


def test_contexts_are_skipped_only_as_far_as_the_survey_finds_them_worthless(linker, monkeypatch):
    monkeypatch.setattr("mel_ray.ranking.surveying._MIN_TO_SKIP_CONTEXTS", 0)
    examples = samples.read_lines(samples.EXAMPLES / "documents.jsonl")
    documents = [one | {"text": one["text"] + " " * n} for n in range(4) for one in examples]
    surveyed, encoded = copy.copy(linker).survey(documents), []
    mentions = linker.encoder.mentions
    monkeypatch.setattr(
        linker.encoder, "mentions", lambda texts, spans: encoded.append(sum(map(len, spans))) or mentions(texts, spans)
    )
    gated = surveyed.link(documents)
    surveyed.surveyed = surveyed.surveyed.model_copy(update={"close_call": None})
    assert gated["entity_id"] == surveyed.link(documents)["entity_id"] and sum(encoded[:-1]) < encoded[-1]


def test_decoys_do_not_talk_down_a_nil_rate_that_was_labelled():
    """Every mention has a namesake, so all look matched, but the ranker has learned that a third are NIL."""
    nil = np.repeat([0.7, 0.15], [100, 200]) + np.linspace(0, 0.01, 300)
    mentions, margins = SurveyedMentions(nil, 1 - nil, np.ones(300)), Margins(np.full(300, 3.0), np.full(300, -3.0))
    assert (
        estimated_shift(mentions, margins, 0.34, False) < -0.8 < -0.2 < estimated_shift(mentions, margins, 0.34, True)
    )
