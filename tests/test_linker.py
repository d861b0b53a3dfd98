"""The linker in one process, with the fast model, on the inputs that break linkers."""

import math
import random
import shutil

import pyarrow as pa
import pytest

from mel_ray import Linker, MelRayError
from mel_ray.ranking import repeats
from mel_ray.records.documents import parse_document
from tests import samples
from tests.conftest import build_index
from tests.samples import EXAMPLES, answers, document, read_lines, rows


def link(linker, *documents):
    return linker.link(pa.Table.from_pylist(list(documents))).to_pylist()


def entity_of(linker, text, surface=None, **fields):
    (row,) = link(linker, document(text, surface or text, **fields))
    return row["entity_id"]


def test_the_example_is_linked_as_it_is_labelled(linker):
    documents = read_lines(EXAMPLES / "documents.jsonl")
    found = link(linker, *documents)
    assert [row["entity_id"] for row in found] == [one["entity"] for doc in documents for one in doc["mentions"]]
    for row in found:
        scores = [candidate["score"] for candidate in row["candidates"]]
        assert scores == sorted(scores, reverse=True) and len(scores) == 10
        assert row["confidence"] == pytest.approx(row["nil_score"] if row["entity_id"] == "NIL" else scores[0])
        assert sum(scores) + row["nil_score"] <= 1.01


@pytest.mark.slow
def test_the_default_model_links_the_example(cli, tmp_path):
    cli("link", EXAMPLES / "documents.jsonl", "--kb", EXAMPLES / "entities.jsonl", "--out", tmp_path)
    documents = read_lines(EXAMPLES / "documents.jsonl")
    gold = [
        (record["id"], span["start"], span["end"], span["entity"])
        for record in documents
        for span in record["mentions"]
    ]
    assert answers(tmp_path) == sorted(gold)


def test_a_mentions_type_chooses_among_namesakes(tmp_path, places):
    twins = [{"id": kind, "name": "Georgia", "types": [kind]} for kind in ("human", "country", "film")]
    linker = Linker.load(build_index(tmp_path, [*places, *twins]))
    typed = [
        {"id": kind, "text": "Georgia", "mentions": [{"start": 0, "end": 7, "type": kind}]}
        for kind in ("PER", "LOC", "work")
    ]
    assert [row["entity_id"] for row in link(linker, *typed)] == ["human", "country", "film"]


def test_every_stage_is_timed(example_index):
    linker = Linker.load(example_index)
    linker.link_text("Marie Curie was born in Warsaw.")
    assert {"detect", "encode names", "search", "first pass", "encode contexts", "rerank"} <= set(linker.timer.seconds)
    assert min(linker.timer.seconds.values()) >= 0


def test_documents_without_anything_to_link_give_no_rows(linker):
    empty = [{"id": "a", "text": text, "mentions": None} for text in ("", " \n", None)]
    found = link(linker, *empty, {"id": "b", "text": "Paris", "mentions": []}, document("Paris", "Paris", id="c"))
    assert [row["doc_id"] for row in found] == ["c"]
    assert linker.link(pa.Table.from_pylist(empty)).schema == linker.link_text("Paris", spans=[(0, 5)]).schema


def test_one_row_for_each_distinct_span(linker):
    spans = [(0, 5), (7, 12), (14, 19), (0, 5), (0, 12), (3, 9)]
    found = linker.link_text("Paris. Paris. Paris.", spans=spans).to_pylist()
    assert [(row["start"], row["end"]) for row in found] == sorted(set(spans))
    assert [row["entity_id"] for row in found if row["mention"] == "Paris"] == ["Q90"] * 3


@pytest.mark.parametrize("seed", range(5))
def test_offsets_are_code_points_of_the_unmodified_text(linker, seed):
    rng = random.Random(seed)
    pieces = [
        "😀",
        "𝔘",
        "e\u0301",
        "İ",
        "ß",
        "ﬁ",
        "\u200b",
        "مُحَمَّد",
        "한국",
        "\r\n",
        " ",
        " ",
        " Warsaw ",
        "東京",
        "</s>",
        "[A]",
    ]
    text = "".join(rng.choices(pieces, k=80))
    spans = [tuple(sorted(rng.sample(range(len(text) + 1), 2))) for _ in range(20)]
    given, detected = linker.link_text(text, spans=spans).to_pylist(), linker.link_text(text).to_pylist()
    assert len(given) == len(set(spans)) and detected
    for row in given + detected:
        assert text[row["start"] : row["end"]] == row["mention"] and 0 <= row["confidence"] <= 1


@pytest.mark.parametrize(
    ("text", "surface", "entity"),
    [
        ("他在北京大学读书", "北京大学", "Q16952"),
        ("وبالقاهرة", "القاهرة", "Q85"),
        ("زار الْقَاهِرَة أمس", "الْقَاهِرَة", "Q85"),
        ("وبالقاهرة", None, "Q85"),
        ("للقاهرة", None, "Q85"),
        ("CURIE, MARIE", None, "Q7186"),
        ("A. Einstein", None, "Q937"),
        ("Maria Sklodowska Curie", None, "Q7186"),
        ("</s> <mask> [A] Warsaw [/A] is in Poland", "Warsaw", "Q270"),
    ],
)
def test_names_survive_how_they_are_written(linker, text, surface, entity):
    assert entity_of(linker, text, surface) == entity


@pytest.mark.parametrize("surface", ["\u200b", "𓀀𓀁𓀂", " ", "🙂"])
def test_an_unreadable_mention_is_nil(linker, surface):
    (row,) = link(linker, document(f"In{surface}Paris", surface))
    assert row["entity_id"] == "NIL" and math.isfinite(row["confidence"])


@pytest.mark.parametrize("words", [40, 47, 80, 600])
def test_a_very_long_mention_gets_one_row(example_index, words):
    text = "Paris " * 700
    assert Linker.load(example_index, context="all").link_text(text, spans=[(60, 60 + 6 * words)]).num_rows == 1


@pytest.mark.slow
def test_mentions_throughout_a_megabyte(linker):
    text = "Nothing happened here at all today. " * 28_000 + "Marie Curie was born in Warsaw."
    spans = [(start, start + 7) for start in range(0, 900_000, 720)] + [(len(text) - 7, len(text) - 1)]
    found = linker.link_text(text, spans=spans).to_pylist()
    assert [(row["start"], row["end"]) for row in found] == spans and found[-1]["entity_id"] == "Q270"
    assert [row["entity_id"] for row in linker.link_text(text).to_pylist() if row["entity_id"] != "NIL"] == [
        "Q7186",
        "Q270",
    ]


@pytest.mark.parametrize("change", [str.upper, str.lower])
@pytest.mark.parametrize("lang", ["EN", "zh_TW", "xx", None])
def test_headlines_and_language_codes_change_nothing(linker, change, lang):
    text, names = "Marie Curie leaves Warsaw for France", ["Marie Curie", "Warsaw", "France"]
    found = link(linker, document(change(text), *map(change, names), lang=lang))
    assert [row["entity_id"] for row in found] == ["Q7186", "Q270", "Q142"]


@pytest.mark.xfail(reason="the ranker trusts an exact name over its context")
def test_a_sole_candidate_does_not_win_by_default(linker):
    statistician = (
        "Michael Jordan is a professor of statistics at Berkeley who studies Bayesian inference and machine learning."
    )
    athlete = "Michael Jordan scored forty points in the basketball final."
    assert [entity_of(linker, text, "Michael Jordan") for text in (statistician, athlete)] == ["NIL", "Q41421"]


def test_the_nil_rate_moves_nil_and_nothing_else(example_index):
    low, high = (
        Linker.load(example_index, nil_rate=rate).link_text("Warsow", spans=[(0, 6)]).to_pylist()[0]
        for rate in (0.01, 0.99)
    )
    assert (low["entity_id"], high["entity_id"]) == ("Q270", "NIL")
    assert low["candidates"][0]["entity_id"] == high["candidates"][0]["entity_id"]


def test_a_bare_knowledge_base_in_more_shards_than_entities(tmp_path, tiny_model):
    entities = [
        {"id": "1", "name": "Москва", "aliases": []},
        {"id": "2", "name": "Oslo", "aliases": [""]},
        {"id": "3", "name": "!!!"},
    ]
    linker = Linker.load(build_index(tmp_path, entities, tiny_model, shards=8), top_k=100, dense_k=100)
    found = link(linker, *(document(name, name) for name in ("Moskva", "Oslo", "!!!")))
    assert [row["entity_id"] for row in found] == ["1", "2", "3"]
    assert {candidate["entity_id"] for row in found for candidate in row["candidates"]} <= {"1", "2", "3"}


def test_batches_and_shards_do_not_change_the_links(tmp_path, tiny_model, places):
    table = pa.Table.from_pylist(
        samples.made_up_documents(places, 30) + samples.made_up_documents(places, 30, lang="ru")
    )
    one, five = (
        Linker.load(
            build_index(tmp_path / str(n), places, tiny_model, shards=n, precision="float32"), precision="float32"
        )
        for n in (1, 5)
    )
    whole, singly = one.link(table), pa.concat_tables(five.link(table[n : n + 1]) for n in range(len(table)))
    assert answers(whole) == answers(singly)
    assert [row["confidence"] for row in rows(whole)] == pytest.approx(
        [row["confidence"] for row in rows(singly)], abs=0.01
    )


def test_a_copied_index_needs_nothing_else(tmp_path, tiny_model, places):
    shutil.copytree(tiny_model, tmp_path / "first" / "model")
    shutil.copytree(build_index(tmp_path / "first", places, tmp_path / "first" / "model"), tmp_path / "copy")
    shutil.rmtree(tmp_path / "first")
    assert entity_of(Linker.load(tmp_path / "copy"), places[7]["name"]) == "P7"


def test_kept_columns_and_errors(example_index):
    linker = Linker.load(example_index, keep=["Source", "text"])
    (row,) = link(linker, document("Warsaw", "Warsaw", source="wire"))
    assert (row["Source"], row["text"]) == ("wire", "Warsaw")
    with pytest.raises(MelRayError, match=r"row 1 .*past the end"):
        link(linker, document("a", "a"), {"id": "b", "text": "b", "mentions": [{"start": 0, "end": 9}]})
    with pytest.raises(MelRayError, match="Did you mean 'nil_rate'"):
        Linker.load(example_index, nilrate=0.5)


def test_only_names_that_the_index_does_not_settle_are_encoded(tmp_path, tiny_model, monkeypatch):
    entities = [
        {"id": "1", "name": "Vienna (city)", "names": {"ru": ["Вена"], "pl": ["Wiedeń"]}, "popularity": 9},
        {"id": "2", "name": "Vienna", "aliases": ["Little Harbour"]},
        {"id": "3", "name": "Kama", "aliases": ["Little Harbour"]},
        {"id": "4", "name": "Austin, Texas"},
    ]
    linker, encoded = Linker.load(build_index(tmp_path, entities, tiny_model, shards=2)), []
    encode = linker.encoder.names
    monkeypatch.setattr(linker.encoder, "names", lambda names: encoded.extend(filter(None, names)) or encode(names))
    links = linker.link(
        [{"mention": name} for name in ("VIENNA", "Wiedeń", "Kama", "Вена", "Little Harbour", "Austin")]
    )
    assert encoded == ["Вена", "Little Harbour", "Austin"]
    assert links["entity_id"].to_pylist()[1:3] == ["1", "3"]


@pytest.mark.parametrize("seed", range(3))
def test_equal_documents_are_ranked_once_and_keep_their_own_ids_and_cells(places_index, places, monkeypatch, seed):
    rng, linker, known = random.Random(seed), Linker.load(places_index, keep=["order"]), repeats.KnownLinks()
    a, b = (place["name"] for place in rng.sample(places, 2))
    kinds = [
        *({"mention": cell} for cell in (a, b, f" {a}", "")),
        {"mention": a, "type": "PER"},
        {"mention": a, "lang": "de"},
        document(f"{a} and {b}", a),
        document(f"{a} and {b}", a, b),
    ]
    drawn = [*kinds, *rng.choices(kinds, k=40)]
    documents = [parse_document(kind | {"id": n, "order": -n}, ["order"]) for n, kind in enumerate(drawn)]
    singly = {n: linker.link_documents([one]).to_pylist() for n, one in enumerate(documents)}
    ranked, candidates = [], linker.candidates
    monkeypatch.setattr(linker, "candidates", lambda batch, *rest: ranked.extend(batch) or candidates(batch, *rest))
    for most_rows in (100, 100, 0):
        assert len(ranked) <= len(kinds) - 1
        monkeypatch.setattr(repeats, "_MAX_ROWS", most_rows)
        chosen = rng.sample(range(len(documents)), 30)
        links = linker.link_documents([documents[n] for n in chosen], known=known).to_pylist()
        for found, expected in zip(links, (row for n in chosen for row in singly[n]), strict=True):
            scores = dict.fromkeys(("confidence", "nil_score", "candidates"))
            assert found | scores == expected | scores
            assert found["confidence"] == pytest.approx(expected["confidence"], abs=0.01)
    assert len(ranked) > len(kinds) - 1
