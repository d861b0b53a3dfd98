"""Overrides, review, the joined table, and going on after a change."""

import csv
import json
import random
import re
import shlex
import shutil
from datetime import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest

from mel_ray import Linker
from tests import samples
from tests.conftest import build_index
from tests.samples import answers, document, made_up_documents, rows, write_lines

ROOT = Path(__file__).parents[1]
HOSTILE = "</script><img src=x onerror=window.broken=1>"
ENTITIES = [
    {"id": "007", "name": "Alder", "description": f"a town by a lake {HOSTILE}"},
    {"id": "A2", "name": "Alder", "description": f"a town on a hill {HOSTILE}"},
    {"id": "B1", "name": "طرابلس", "description": "مدينة في لبنان"},
    {"id": "B2", "name": "طرابلس", "description": "عاصمة ليبيا"},
    {"id": "O", "name": "Ostrand Quarry"},
]


def read_csv(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return build_index(tmp_path_factory.mktemp("namesakes"), ENTITIES)


@pytest.fixture
def linked(cli, tmp_path, index):
    documents = [document(f"=SUM(A1) {HOSTILE} we met in Alder today", "Alder", id=f"-d{n}") for n in range(3)]
    documents.append(document("AFP: وصل الوفد إلى طرابلس أمس", "طرابلس", id="ar", lang="ar"))
    command = ["link", write_lines(tmp_path / "a.jsonl", documents), "--index", index, "--out", tmp_path / "links"]
    cli(*command)
    return command


def check_decisions(cli, linked, file):
    """The three Alders are 007, and the fourth is NIL."""
    links = linked[-1]
    assert json.loads(cli("evaluate", links, "--gold", file, "--json").out)["overall"]["mentions"] == 2
    cli(*linked, "--overrides", file)
    assert [(row["entity_id"], row["overridden"]) for row in rows(links)] == [("007", True)] * 3 + [("NIL", True)]
    assert json.loads(cli("evaluate", links, "--gold", file, "--json").out)["overall"]["accuracy"] == 1
    assert "Wrote 0 cases" in cli("review", links, "--out", links.parent / "again.csv").out
    kb = write_lines(links.parent / "kb.jsonl", ENTITIES)
    assert (
        "picked for being"
        in cli("train", file, "--kb", kb, "--model", "none", "--ranker-only", "--out", links.parent / "m").out
    )


def test_a_filled_in_sheet_overrides_evaluates_and_trains(cli, tmp_path, linked):
    file = tmp_path / "review.xlsx"
    assert "2 cases" in cli("review", linked[-1], "--out", file).out
    sheet = (book := openpyxl.load_workbook(file)).active
    header, first, _ = ([cell.value for cell in row] for row in sheet.rows)
    line = dict(zip(header, first, strict=True))
    assert (line["mention"], line["count"], line["after"]) == ("Alder", 3, "today") and "one of its names" in line[
        "for"
    ]
    assert "a town by a lake" in line["candidate_1"] + line["candidate_2"] and "that name too" in line["against"]
    assert not [cell for row in sheet.rows for cell in row if cell.data_type == "f"]
    for row, entity in ((2, "007"), (3, "nil")):
        sheet.cell(row, header.index("entity") + 1, entity)
    book.save(file)
    check_decisions(cli, linked, file)


@pytest.mark.slow
def test_the_page_works_by_keyboard_in_a_browser(cli, tmp_path, linked):
    from playwright.sync_api import sync_playwright

    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    cli("review", linked[-1], "--out", file := tmp_path / "review.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_context(offline=True).new_page()
        page.goto(file.as_uri())
        assert HOSTILE in page.inner_text("#context") and HOSTILE in page.inner_text("#choices")
        page.keyboard.press(page.get_attribute("[data-entity='007']", "data-key"))
        assert page.inner_text("mark") == "طرابلس" and page.evaluate("getComputedStyle(context).direction") == "rtl"
        for key in ("i", "u", "o", "x", "Escape", "n"):
            page.keyboard.press(key)
        assert "2 decided" in page.inner_text("#progress") and not page.evaluate("window.broken")
        with page.expect_download() as download:
            page.keyboard.press("s")
        download.value.save_as(saved := tmp_path / "decisions.csv")
    assert not [cell for row in read_csv(saved) for cell in row.values() if cell.startswith(("=", "-"))]
    check_decisions(cli, linked, saved)


def test_overrides_by_scope_in_raw_text(index, tmp_path):
    (file := tmp_path / "fixes.csv").write_text(
        "mention,entity,doc_id,start,end\nalder,A2,,,\nAlder,007,b,0,5\nthe pit,O,,,\nJohn Smith,IGNORE,,,\nLater,,,,\nGone,O,b,10,14\n"
    )
    texts = {"a": "We met John Smith in Alder by the pit, not by the pitch.", "b": "Alder and Alder"}
    links = (
        Linker.load(index, overrides=file).link([{"id": key, "text": text} for key, text in texts.items()]).to_pylist()
    )
    assert [(link["mention"], link["entity_id"]) for link in links] == [
        ("Alder", "A2"),
        ("the pit", "O"),
        ("Alder", "007"),
        ("Alder", "A2"),
    ]
    assert (
        all(link["overridden"] and link["confidence"] == 1 for link in links)
        and links[1]["entity_name"] == "Ostrand Quarry"
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("mention,entity\nAlder,A9\n", "names 'A9', which is no id"),
        ("mention,entity\nAlder,A2\nAlder,NIL\n", "record 3: it says 'NIL'"),
        ("mention,answer\nAlder,A2\n", "no column 'entity'"),
        ("mention,entity,start,end\nAlder,A2,0,5\n", "no `doc_id`"),
    ],
)
def test_a_bad_override_changes_nothing(cli, tmp_path, linked, content, message):
    before = rows(linked[-1])
    (tmp_path / "fixes.csv").write_text(content)
    assert message in cli(*linked, "--overrides", tmp_path / "fixes.csv", code=1).err and rows(linked[-1]) == before


@pytest.mark.parametrize("seed", range(4))
def test_going_on_after_changes_equals_linking_anew_and_redoes_little(cli, tmp_path, places, seed):
    rng, documents = random.Random(seed), made_up_documents(places[:120], 100, seed, nil_share=0)
    documents = [one | {"mentions": None} if number % 4 == seed else one for number, one in enumerate(documents)]
    index, fixes = build_index(tmp_path, places[4:]), tmp_path / "fixes.csv"
    command = [
        "link",
        write_lines(tmp_path / "a.jsonl", documents),
        "--index",
        index,
        "--overrides",
        fixes,
        "--no-survey",
    ]
    for step in range(4):
        if step == 1:
            cli("update", index, "--add", write_lines(tmp_path / "new.jsonl", places[:4]))
        if step == 2:
            (tmp_path / "gone.txt").write_text("P5\nP6\n")
            cli(
                "update",
                index,
                "--remove",
                tmp_path / "gone.txt",
                "--add",
                write_lines(tmp_path / "new.jsonl", [places[7] | {"name": "Quix"}]),
            )
        decided = (f"{place['name']},{rng.choice(['NIL', 'IGNORE', 'P9'])}\n" for place in rng.sample(places[:120], 2))
        fixes.write_text("mention,entity\n" + "".join(decided))
        summary = cli(*command, "--out", tmp_path / "links", "--set", "part_kib=8").out
        cli(*command, "--out", tmp_path / f"anew-{step}")
        assert answers(tmp_path / "links") == answers(tmp_path / f"anew-{step}")
        assert not step or int(re.match(r"Linked (\d+)", summary)[1]) < len(answers(tmp_path / "links")) / 2


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet"])
def test_the_joined_table_has_every_row_in_order(cli, tmp_path, index, form):
    (sheet := tmp_path / "a.csv").write_text(
        "id,Site,confidence,Note\n007,Ostrand Quarry,high,=1+1\n,,,\n8,,low,\n\n007,Wxyz Qwv,,ü\n9,ostrand quarry,,\n",
        "utf-8",
    )
    cli("link", sheet, "--column", "mention=Site", "--index", index, "--out", links := tmp_path / "links")
    cli("export", links, "--join", "--out", out := tmp_path / f"joined.{form}")
    read = {"csv": pd.read_csv, "xlsx": pd.read_excel}.get(form)
    table = (
        read(out, dtype=str, keep_default_na=False)
        if read
        else pd.read_parquet(out).fillna({"id": "", "link_entity_id": ""})
    )
    assert list(table.columns[:5]) == ["id", "Site", "confidence", "Note", "link_entity_id"]
    assert list(table["id"]) == ["007", "", "8", "", "007", "9"] and list(table["link_entity_id"]) == [
        "O",
        "",
        "",
        "",
        "NIL",
        "O",
    ]
    assert table["Note"][0] == ("'=1+1" if form == "csv" else "=1+1")
    sheet.write_text("id,Site\n1,Alder\n")
    assert "has changed since" in cli("export", links, "--join", "--out", out, "--overwrite", code=1).err


def test_joining_keeps_a_workbooks_and_parquets_types_and_each_row_its_own_mention(cli, tmp_path, index):
    text, day = "Wxyz or Ostrand Quarry or Wxyz", datetime(2024, 5, 6)
    frame = pd.DataFrame(
        {"id": "d", "text": text, "mention": ["Ostrand Quarry", "Wxyz", "Wxyz"], "sum": 1.5, "day": day}
    )
    for form, write, read in (("xlsx", frame.to_excel, pd.read_excel), ("parquet", frame.to_parquet, pd.read_parquet)):
        write(file := tmp_path / f"a.{form}", index=False)
        cli("link", file, "--index", index, "--out", tmp_path / form)
        cli("export", tmp_path / form, "--join", "--out", out := tmp_path / f"joined.{form}")
        assert read(out)[["sum", "day", "entity_id"]].values.tolist() == [
            [1.5, day, entity] for entity in ("O", "NIL", "NIL")
        ]


def test_counts_by_entity_and_two_runs_compared(cli, tmp_path, places, places_index):
    file = write_lines(tmp_path / "a.jsonl", made_up_documents(places[:5], 40))
    for name, options in (("links", []), ("doubting", ["--nil-rate", 0.6])):
        cli("link", file, "--index", places_index, "--out", tmp_path / name, *options)
    cli("export", tmp_path / "links", "--by-entity", "--out", tmp_path / "counts.parquet")
    linked = pd.read_parquet(tmp_path / "links").query("entity_id != 'NIL'").groupby("entity_id")["doc_id"]
    counts = pq.read_table(tmp_path / "counts.parquet").to_pylist()
    assert {row["entity_id"]: (row["mentions"], row["documents"]) for row in counts} == {
        key: (len(ids), ids.nunique()) for key, ids in linked
    }

    scores = json.loads(
        cli("evaluate", tmp_path / "doubting", "--gold", file, "--against", tmp_path / "links", "--json").out
    )
    (low, high), other = scores["intervals"]["accuracy"], scores["against"]
    assert (
        low < scores["overall"]["accuracy"] < high < other["accuracy"]
        and other["interval"][0] < other["gain"] < other["interval"][1] < 0
    )
    assert (other["mended"] - other["broken"]) / scores["overall"]["mentions"] == pytest.approx(other["gain"])


def test_training_on_errors_alone_leaves_the_other_links_alone(cli, tmp_path, places, places_index):
    errors = [document(f"near {place['name']} today", place["name"], id=place["id"]) for place in places[:60]]
    for number, error in enumerate(errors):
        error["mentions"][0]["entity"] = "NIL" if number else "P200"
    kb = write_lines(tmp_path / "kb.jsonl", places)
    ran = cli(
        "train",
        write_lines(tmp_path / "errors.jsonl", errors),
        "--kb",
        kb,
        "--model",
        "none",
        "--ranker-only",
        "--out",
        tmp_path / "model",
    )
    others = made_up_documents(places[60:], 60)
    before, after = (
        Linker.load(index).link(others) for index in (places_index, build_index(tmp_path, kb, tmp_path / "model"))
    )
    assert "picked for being wrong" in ran.out and answers(after) == answers(before)


@pytest.mark.slow
@pytest.mark.parametrize("title", ["A sheet against a master table", "A daily archive, with review"])
def test_the_walk_throughs_run_as_written(cli, tmp_path, monkeypatch, title):
    section = (ROOT / "docs" / "walk-throughs.md").read_text().partition(f"## {title}")[2].partition("\n## ")[0]
    shutil.copytree(samples.EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    output = ""
    for kind, block in re.findall(r"```(\w*)\n(.*?)```", section, re.DOTALL):
        for line in block.splitlines():
            if kind != "sh":
                assert line in output
            elif (words := shlex.split(line, comments=True))[0] == "cat":
                output += Path(words[1]).read_text("utf-8-sig")
            else:
                output += cli(*words[1:]).out
    assert "Wrote" in output
