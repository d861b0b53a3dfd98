"""Files as users' tools write them give the right records, in bounded memory."""

import csv
import datetime
import gzip
import json
import os
import random
import subprocess
import sys
from decimal import Decimal

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mel_ray.errors import BadRecordError, MelRayError
from mel_ray.io.readers import read_documents, read_entities
from mel_ray.records.documents import parse_document
from mel_ray.records.entities import Entity, parse_entity
from mel_ray.records.links import link_schema
from tests.conftest import build_index
from tests.samples import rows, write_lines
from tests.test_readers import documents_of, entities_of


@pytest.fixture
def linked(cli, tmp_path, places_index):
    def run(file, *more):
        ran = cli("link", file, "--index", places_index, "--out", tmp_path / "links", *more)
        return rows(tmp_path / "links"), ran.out

    return run


def found(text, *names):
    return [
        mention.span
        for mention in parse_document(
            {"id": "a", "text": text, "mentions": [{"text": name} for name in names]}
        ).mentions
    ]


def test_the_nth_row_is_the_nth_occurrence_or_a_row_of_its_own(linked, tmp_path):
    (tmp_path / "d.csv").write_text("id,text,mention,row\n" + "".join(f"d,Oslo or Oslo,Oslo,{n}\n" for n in range(3)))
    links, _ = linked(tmp_path / "d.csv", "--keep", "row")
    assert sorted((link["row"], link["start"]) for link in links) == [("0", 0), ("1", 8), ("2", 8)]
    first, _ = documents_of(tmp_path, "gold.csv", "id,text,mention,entity\nd,A A,A,1\nd,A A,A,2\nd,A A,A,3\n")
    assert [mention.entity for mention in first.mentions] == ["1", "2"]


def test_a_mention_is_found_as_a_whole_word_first():
    assert found("Romania and Oman", "OMAN") == [(12, 16)]
    assert found("İİ Romania and oman", "Oman") == [(15, 19)]
    assert found("他买了iPhone和北京大学", "IPHONE", "北京") == [(3, 9), (10, 12)]
    with pytest.raises(BadRecordError, match="does not occur"):
        found("Romania", "OMAN")


@pytest.mark.parametrize("seed", range(10))
def test_mentions_given_by_text_get_the_offsets_that_they_came_from(seed):
    rng, text, words = random.Random(seed), "", []
    for _ in range(200):
        word = rng.choice(["Oslo", "Osl", "İzmir", "😀x", "ΟΔΟΣ", "東京", "ß"])
        words.append((word, (len(text), len(text) + len(word))))
        text += word + rng.choice([" ", ", ", "\n"])
    assert found(text, *(word for word, _ in words)) == [span for _, span in words]


def test_blank_text_with_mentions_is_rejected():
    with pytest.raises(BadRecordError, match="blank"):
        parse_document({"id": "a", "text": " ", "mentions": [{"start": 0, "end": 1}]})


def test_ids_that_became_floats_or_decimals_still_match(cli, tmp_path):
    pq.write_table(
        pa.table({"id": [Decimal("12.0000000000")], "name": ["a"], "related": [[90.0]]}), tmp_path / "kb.parquet"
    )
    assert list(read_entities([str(tmp_path / "kb.parquet")])) == [Entity(id="12", name="a", related=["90"])]
    (kb := tmp_path / "kb.csv").write_text("id,name,related\n90,Oslo,\n1.0,Rome,90.0\n")
    (gold := tmp_path / "gold.csv").write_text("mention,entity\nOslo,90.0\nRome,1.0\nBern,77\n")
    cli("link", gold, "--index", index := build_index(tmp_path, kb), "--out", tmp_path / "links")
    scores = json.loads(cli("evaluate", tmp_path / "links", "--gold", gold, "--json").out)
    assert scores["overall"]["accuracy"] == 2 / 3 and scores["gold_not_in_kb"] == {"mentions": 1, "example": "77"}
    table = pa.ipc.open_file(next(index.glob("shards/*/entities.arrow"))).read_all()
    assert table["id_hash"][0].as_py() in table["related"][1].as_py()
    assert (
        "ends in .0"
        in cli("train", gold, "--kb", kb, "--model", "none", "--ranker-only", "--out", tmp_path / "m", code=1).err
    )


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["US", "USA"], {"und": ["US", "USA"]}),
        ("US|USA", {"und": ["US", "USA"]}),
        ([{"lang": "de", "name": "Wien"}, {"language": "de", "value": "Vindobona"}], {"de": ["Wien", "Vindobona"]}),
        ([["de", ["Wien"]]], {"de": ["Wien"]}),
    ],
)
def test_names_as_a_list(names, expected):
    assert parse_entity({"id": "1", "name": "a", "names": names}).names == expected


def test_what_is_no_name_and_what_else_is_an_alias(tmp_path):
    table = "id,name,name_id,name_url,name_deu,aliases,types,Synonyms,alias\n1,a,77,http://a,Wien,NULL,\\N,b|c,d\n"
    assert entities_of(tmp_path, "kb.csv", table) == [
        Entity(id="1", name="a", aliases=["d", "b", "c"], names={"deu": ["Wien"]})
    ]


def test_spacys_output_and_offsets_in_characters(tmp_path):
    spacy = {"text": "to New York", "ents": [{"start": 3, "end": 11, "label": "GPE"}], "tokens": []}
    (document,) = documents_of(tmp_path, "d.jsonl", json.dumps(spacy))
    assert (document.id, document.mentions) == ("d.jsonl:1", [(3, 11, "GPE", None, 1)])
    (document,) = documents_of(tmp_path, "d.csv", "text,start,end,start_char,end_char\nto New York,1,3,3,11\n")
    assert document.surface(document.mentions[0]) == "New York"


def test_dates_named_start_and_end_are_no_offsets_and_unused_columns_are_named(linked, tmp_path, places):
    (tmp_path / "d.csv").write_text(f"ID,Vendor,Start,End,Sum\n7,{places[3]['name']},2021-03-01,2022-02-28,5\n")
    (link,), summary = linked(tmp_path / "d.csv", "--column", "mention=Vendor")
    assert (link["doc_id"], link["entity_id"]) == ("7", "P3") and "Not used: Sum." in summary


def test_an_entity_whose_popularity_is_no_number_is_kept_and_counted(cli, tmp_path):
    (tmp_path / "kb.csv").write_text("id,name,popularity,Notes\n1,Oslo,#DIV/0!,x\n2,Rome,,y\n")
    summary = cli("index", tmp_path / "kb.csv", "--model", "none", "--out", tmp_path / "index").out
    assert (
        "holds 2 entities" in summary
        and "1 entities were kept without a popularity" in summary
        and "Not used: Notes" in summary
    )


TABLE = [["id", "name", "aliases"], ["007", "Zürich", "a|b"], ["12", "2020-01-31", ""]]
ENTITIES = [Entity(id="007", name="Zürich", aliases=["a", "b"]), Entity(id="12", name="2020-01-31")]


def test_an_excel_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Places")
    for row in (["My places"], [], TABLE[0], [7, "Zürich", "a|b"], [], [12.0, datetime.datetime(2020, 1, 31)]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(file := tmp_path / "kb.xlsx")
    assert list(read_entities([str(file)])) == ENTITIES
    book.copy_worksheet(sheet)
    book.save(file)
    with pytest.raises(MelRayError, match="several sheets of entities: 'Places' and"):
        list(read_entities([str(file)]))
    with pytest.raises(MelRayError, match="not an Excel workbook"):
        entities_of(tmp_path, "kb.xlsx", "id,name")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array(tmp_path, indent):
    array = json.dumps([dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]], indent=indent)
    assert entities_of(tmp_path, "kb.json", array) == ENTITIES
    (document,) = documents_of(tmp_path, "d.json", json.dumps({"id": "a", "text": "Oslo"}, indent=indent))
    assert document.text == "Oslo"
    with pytest.raises(MelRayError, match="not JSON after its record 1"):
        entities_of(tmp_path, "kb.json", array[:-12])


def test_excels_unicode_text(tmp_path):
    assert entities_of(tmp_path, "kb.txt", "\r\n".join(map("\t".join, TABLE)).encode("utf-16")) == ENTITIES
    (tmp_path / "d.txt").write_bytes("id\tmention\r\n1\t東京\r\n2\tOslo\r\n".encode("utf-16"))
    assert [document.text for document in read_documents([str(tmp_path / "d.txt")])] == ["東京", "Oslo"]


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_a_partitioned_parquet_folder(tmp_path, writer):
    columns = {"id": ["a", "b"], "text": ["Wien", "Oslo"], "lang": ["de", "nb"]}
    if writer == "pandas":
        pd.DataFrame(columns).to_parquet(tmp_path / "d", partition_cols=["lang"])
    else:
        pl.DataFrame(columns).write_parquet(tmp_path / "d", partition_by="lang")
    write_lines(tmp_path / "d" / "_temporary" / "0" / "lang=de" / "part.parquet", [])
    for pattern in ("d", "d/lang=*", "d/**/*.parquet", "d/*"):
        documents = read_documents([str(tmp_path / pattern)])
        assert [(document.id, document.lang) for document in documents] == [("a", "de"), ("b", "nb")]


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(5, 7, name="id"), pd.Index(["5", "6"], name="id"), pd.Index(["5", "6"])]
)
def test_a_pandas_index_is_the_id(tmp_path, index):
    pd.DataFrame({"name": ["Oslo", "Rome"]}, index).to_parquet(tmp_path / "kb.parquet")
    assert [entity.id for entity in read_entities([str(tmp_path)])] == ["5", "6"]


def test_dates_that_python_lacks_and_a_file_name_that_is_not_utf8(linked, tmp_path, places):
    dates = pa.array([-719528, 2**31 - 1], pa.int32()).cast(pa.date32())
    (folder := tmp_path / "in").mkdir()
    pq.write_table(
        pa.table({"id": ["a", "b"], "mention": [places[0]["name"]] * 2, "day": dates, "since": dates}),
        folder / "d.parquet",
    )
    (folder / os.fsdecode(b"caf\xe9.csv")).write_text(f"mention\n{places[1]['name']}\n")
    links, _ = linked(folder, "--keep", "day")
    assert [(link["doc_id"], link["entity_id"]) for link in links] == [
        ("a", "P0"),
        ("b", "P0"),
        ("caf\\xe9.csv:2", "P1"),
    ]
    assert links[0]["day"] == "0000-01-01" and "Nothing new" in linked(folder, "--keep", "day")[1]


def test_kept_columns_have_distinct_names():
    assert link_schema(["lang", "document_lang"]).names[-2:] == ["document_document_lang", "document_lang"]


def test_a_negative_id_is_exported_as_it_is(cli, linked, tmp_path):
    (tmp_path / "d.csv").write_text("id,mention\n-5,-1+1\n")
    linked(tmp_path / "d.csv")
    cli("export", tmp_path / "links", "--out", tmp_path / "out.csv")
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert (row["doc_id"], row["mention"]) == ("-5", "'-1+1")


def read_in_a_fresh_process(file):
    """How many documents it read, or its error; and its peak memory in MiB."""
    script = """
import sys
from mel_ray import MelRayError
from mel_ray.io.readers import read_documents
try:
    print(sum(1 for _ in read_documents(sys.argv[1:])))
except MelRayError as error:
    print(error)
print(int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) >> 10)
"""
    outcome, peak = subprocess.check_output([sys.executable, "-c", script, file], text=True).splitlines()
    return outcome, int(peak)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_small_files_of_huge_records_take_little_memory(tmp_path):
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * 96, pa.int32()), ["x" * 9_000_000])
    pq.write_table(
        pa.table({"id": list(range(96)), "text": texts}), tmp_path / "d.parquet", compression="zstd", store_schema=False
    )
    outcome, peak = read_in_a_fresh_process(tmp_path / "d.parquet")
    assert outcome == "96" and peak < 600

    (tmp_path / "d.csv.gz").write_bytes(gzip.compress(b"id,text\n1,") + gzip.compress(b"x" * (1 << 24)) * 64)
    outcome, peak = read_in_a_fresh_process(tmp_path / "d.csv.gz")
    assert "line 2: it is over the limit of 32 MiB" in outcome and peak < 600
