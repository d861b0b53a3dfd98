import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mel_ray.records.links import LINK_SCHEMA, link_schema
from tests.samples import read_lines, write_lines

# Language, gold, answer, confidence, candidates. The last mention was never linked.
CASES = [
    ("en", "A", "A", 0.95, "AB"),
    ("en", "B", "A", 0.65, "AB"),
    ("en", "NIL", "NIL", 0.85, "C"),
    ("en", "NIL", "C", 0.55, "C"),
    ("en", None, "C", 0.99, "C"),
    ("de", "C", "NIL", 0.75, "A"),
    ("de", "A", None, 0, ""),
]
TEXT = "=<b>1 and more"


@pytest.fixture
def files(tmp_path):
    gold = [
        {"id": f"d{n}", "lang": lang, "text": TEXT, "mentions": [{"start": 0, "end": 5, "entity": entity}]}
        for n, (lang, entity, *_) in enumerate(CASES)
    ]
    links = [
        {
            "doc_id": f"d{n}", "start": 0, "end": 5, "mention": TEXT[:5], "lang": lang, "entity_id": answer,
            "confidence": confidence, "nil_score": 0.25, "exact_id": "A" if n < 2 else None,
            "candidates": [{"entity_id": one, "score": 0.5, "sources": 1 if one == "A" else 4} for one in candidates],
        }
        for n, (lang, _, answer, confidence, candidates) in enumerate(CASES[:-1])
    ]  # fmt: skip
    links.append(links[0] | {"start": 6, "end": 9})
    pq.write_table(pa.Table.from_pylist(links, LINK_SCHEMA), tmp_path / "links.parquet")
    return tmp_path / "links.parquet", "--gold", write_lines(tmp_path / "gold.jsonl", gold)


def test_every_measure_against_figures_worked_out_on_paper(cli, files, tmp_path):
    seen = write_lines(tmp_path / "seen.jsonl", read_lines(files[2])[:1])
    scores = json.loads(cli("evaluate", *files, "--json", "--seen", seen, "--precision", 0.5).out)
    overall = scores["overall"]
    flat = {key: value for key, value in overall.items() if not isinstance(value, dict)}
    assert flat == pytest.approx({
        "mentions": 6, "missing": 1, "accuracy": 2 / 6, "in_kb_accuracy": 1 / 4, "precision": 1 / 3, "recall": 1 / 4,
        "f1": 2 / 7, "nil_precision": 1 / 2, "nil_recall": 1 / 2, "seen_accuracy": 1 / 2, "unseen_accuracy": 0,
        "calibration_error": (0.05 + 0.65 + 0.15 + 0.55 + 0.75) / 5,
    })  # fmt: skip
    assert overall["baselines"] == pytest.approx({"all_nil": 2 / 6, "exact_name": 3 / 6})
    assert overall["candidate_recall"] == {"1": 1 / 4, "2": 2 / 4}
    assert (overall["recall_by_source"]["exact"], overall["recall_by_source"]["grams"]) == (1 / 4, 1 / 4)
    assert overall["detection"] == pytest.approx({"precision": 6 / 7, "recall": 6 / 7, "f1": 6 / 7})
    assert overall["end_to_end"] == pytest.approx({"precision": 1 / 4, "recall": 1 / 4, "f1": 1 / 4})
    assert scores["mean_of_languages"]["accuracy"] == (2 / 4 + 0) / 2
    assert scores["threshold"]["threshold"] == pytest.approx(0.65)


def test_the_table_and_a_report_in_which_text_stays_text(cli, files, tmp_path):
    ran = cli("evaluate", *files, "--html", tmp_path / "report.html")
    assert [line.split()[:3] for line in ran.out.splitlines()[1:3]] == [["de", "2", "0.000"], ["en", "4", "0.500"]]
    page = (tmp_path / "report.html").read_text()
    assert page.count("<mark>=&lt;b&gt;1</mark>") == 4 and "http" not in page


def test_gold_that_cannot_be_scored(cli, files):
    gold = read_lines(files[2])
    write_lines(files[2], [*gold, gold[2]])
    assert "two documents with the id 'd2'" in cli("evaluate", *files, code=1).err
    write_lines(files[2], gold[4:5])
    assert "no labels" in cli("evaluate", *files, code=1).err


def test_exports_apply_a_threshold_and_hold_no_formula(cli, files, tmp_path):
    for name in ("out.csv", "out.jsonl", "out.tab"):
        cli("export", files[0], "--out", tmp_path / name, "--min-confidence", 0.6)
    lines = read_lines(tmp_path / "out.jsonl")
    assert [one["entity_id"] for one in lines[:4]] == ["A", "A", "NIL", "NIL"] and lines[0]["mention"] == "=<b>1"
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as table:
        first = next(csv.DictReader(table))
    assert first["mention"] == "'=<b>1" and json.loads(first["candidates"]) == lines[0]["candidates"]
    assert (tmp_path / "out.tab").read_text().startswith("d0\tA\t0.9500\n")


def test_an_export_of_no_links_has_their_columns(cli, tmp_path):
    pq.write_table(link_schema(["shelf"]).empty_table(), tmp_path / "links.parquet")
    cli("export", tmp_path / "links.parquet", "--out", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text("utf-8-sig").strip().split(",") == [*LINK_SCHEMA.names, "shelf"]
