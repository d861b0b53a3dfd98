import bz2
import csv
import gzip
import io
import json
import lzma
import random
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mel_ray.errors import BadRecordError, MelRayError
from mel_ray.io import json_files
from mel_ray.io.files import find_files
from mel_ray.io.raw import parse_records
from mel_ray.io.readers import read_documents, read_entities, read_records
from mel_ray.io.scans import InputFiles
from mel_ray.io.writers import write_records
from mel_ray.records.batches import mention_batches
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import MAX_DOCUMENT_CHARACTERS, parse_document
from mel_ray.records.entities import Entity, parse_entity
from mel_ray.storage.location import Location
from tests.samples import write_lines

CLEAN = [
    Entity(id="007", name="None", aliases=["NA", "Nº 7"], popularity=1200),
    Entity(id="1e3", name="Zürich, Kanton", description='the "canton"'),
]


def entities_of(tmp_path, name, content, **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [replace(entity, further={}) for entity in read_entities([str(tmp_path / name)], ReadOptions(**options))]


def documents_of(tmp_path, name, content, **options):
    (tmp_path / name).write_bytes(content.encode())
    return list(read_documents([str(tmp_path / name)], ReadOptions(**options)))


def test_ids_and_words_that_look_like_other_things_stay_text(tmp_path):
    lines = ['{"id": "007", "name": "None"}', '{"id": 1e3, "name": "NA"}', '{"id": "2020-01-01", "name": "x"}']
    lines += ['{"id": "NA", "name": "null"}', '{"id": 7, "name": 1984}', '{"id": 1.10, "name": "x"}']
    found = entities_of(tmp_path, "kb.jsonl", "\n".join(lines))
    assert [one.id for one in found] == ["007", "1e3", "2020-01-01", "NA", "7", "1.10"]
    assert [one.name for one in found[:2]] == ["None", "NA"]
    assert parse_document({"id": "a", "text": "x", "lang": "nan"}).lang == "nan"


@pytest.mark.parametrize(
    "table",
    [
        'id,name,aliases,description,popularity\n007,None,NA|Nº 7,,1200\n1e3,"Zürich, Kanton",,"the ""canton""",\n',
        '\ufeffMy places;;;;\r\n;;;;\r\nID;Name; Aliases ;DESCRIPTION;Popularity\r\n007;None;"NA; Nº 7";;1 200\r\n'
        ';;;;\r\n1e3;Zürich, Kanton;;"the ""canton""";\r\n\r\n',
        'id\tname\taliases\tdescription\tpopularity\r007\tNone\t["NA", "Nº 7"]\t\t1,200\r1e3\tZürich, Kanton\t\tthe "canton"\r',
        'sep=,\n"id", "name", "aliases", "description", "popularity"\n"007", "None", "NA|Nº 7", "", "1200"\n'
        '"1e3", "Zürich, Kanton", "", "the ""canton""", ""\n',
    ],
)
def test_a_table_as_spreadsheets_save_it_reads_as_the_clean_one(tmp_path, table):
    assert entities_of(tmp_path, "kb.csv", table) == CLEAN


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["kb.csv", "kb.jsonl"])
def test_another_encoding_is_named_and_can_be_given(tmp_path, name, encoding):
    content = ("id,name\n1,Zürich\n" if "csv" in name else '{"id": 1, "name": "Zürich"}\n').encode(encoding)
    with pytest.raises(MelRayError, match="--encoding"):
        entities_of(tmp_path, name, content)
    assert entities_of(tmp_path, name, content, encoding=encoding)[0].name == "Zürich"


def test_own_column_names(tmp_path):
    table = "SKU,Product Name,name_de\nA1,Kettle,Wasserkocher\n"
    with pytest.raises(MelRayError, match=r"no header with 'id' and 'name'.*--column"):
        entities_of(tmp_path, "kb.csv", table)
    (found,) = entities_of(tmp_path, "kb.csv", table, columns={"id": "sku", "name": "Product name"})
    assert found == Entity(id="A1", name="Kettle", names={"de": ["Wasserkocher"]})


@pytest.mark.parametrize("delimiter", ";\t|")
def test_a_comma_in_a_header_is_no_delimiter(tmp_path, delimiter):
    table = "id;name;Area, km2, land, 2020\n1;Oslo;426\n".replace(";", delimiter)
    assert entities_of(tmp_path, "kb.csv", table) == [Entity(id="1", name="Oslo")]


def test_bytes_in_parquet_matter_only_in_a_column_that_is_used(tmp_path):
    pq.write_table(pa.table({"id": ["1"], "name": ["Oslo"], "shape": [b"\x01\xff\xfe"]}), tmp_path / "kb.parquet")
    assert list(read_entities([str(tmp_path / "kb.parquet")])) == [Entity(id="1", name="Oslo")]
    with pytest.raises(MelRayError, match=r"record 1: `name`.*not Unicode"):
        list(read_entities([str(tmp_path / "kb.parquet")], ReadOptions(columns={"name": "shape"})))


def test_a_mistyped_column_is_refused_and_a_rare_one_is_not(tmp_path):
    records = [{"id": number, "name": "Oslo"} for number in range(3000)] + [{"id": "x", "name": "Rome", "About": "old"}]
    files = [Location.of(write_lines(tmp_path / "kb.jsonl", records))]
    InputFiles(files, ReadOptions(kind="entities", columns={"description": "about"})).check_first()
    with pytest.raises(MelRayError, match="no such column as 'abuot', only about, id, name"):
        InputFiles(files, ReadOptions(kind="entities", columns={"description": "abuot"})).check_first()
    with pytest.raises(MelRayError, match="has no `text`"):
        documents_of(tmp_path, "one.jsonl", '{"id": 1, "body": "Oslo"}', columns={"text": "bdy"})


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('id,name\n1,"open\n2,b\n', "line 2.*quote"),
        ("id,name\n1,Paris, Texas\n", "record 2: it has 3 cells"),
        ("id,name,name\n1,a,b\n", "two columns named 'name'"),
        ("id;name;popularity\n1;a;1.200\n", "thousands or a fraction"),
        ("id,name\nNIL,a\n", "'NIL', which is reserved"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, table, cause):
    with pytest.raises(MelRayError, match=cause):
        entities_of(tmp_path, "kb.csv", table)


@pytest.mark.parametrize(
    "cell",
    [
        str(np.array(["NYC", "New York, N.Y.", "O'Hare"])),
        "['NYC'\n 'New York, N.Y.' \"O'Hare\"]",
        str(["NYC", "New York, N.Y.", "O'Hare"]),
        """{"NYC","New York, N.Y.","O'Hare"}""",
        """{NYC,"New York, N.Y.",O'Hare}""",
        """[NYC, "New York, N.Y.", O'Hare]""",
    ],
)
def test_a_list_cell_as_pandas_and_postgres_write_it(tmp_path, cell):
    csv.writer(table := io.StringIO()).writerows([["id", "name", "aliases", "types"], [1, "a", cell, "{}"]])
    assert entities_of(tmp_path, "kb.csv", table.getvalue()) == [
        Entity(id="1", name="a", aliases=["NYC", "New York, N.Y.", "O'Hare"])
    ]


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ('{"a; b",c,NULL}', ["a; b", "c"]),
        (r'{"a \"b\"",c}', ['a "b"', "c"]),
        ("[12 13]", ["12", "13"]),
        ("[1.10, 2]", ["1.10", "2"]),
        ("[a]|[b]", ["[a]", "[b]"]),
    ],
)
def test_the_items_of_a_list_cell_stay_as_written(cell, items):
    assert parse_entity({"id": "1", "name": "a", "related": cell}).related == items


def test_a_cell_that_says_text_is_no_header(tmp_path):
    with pytest.raises(MelRayError, match="line 3 could be the header"):
        documents_of(tmp_path, "posts.csv", "id,kind,body\n1,photo,Rome\n2,text,Oslo\n3,text,Bern\n")
    for table in (
        "Posts, March\nid,text\n1,Oslo\n",
        "Posts,\ntext,source\nOslo,web\n",
        "Posts, May\n\ntext,source\nOslo,web\n",
    ):
        assert [one.text for one in documents_of(tmp_path, "posts.csv", table)] == ["Oslo"]


def test_stray_quotes_in_a_tab_file_do_not_swallow_rows(tmp_path):
    for texts in (
        ['"Rome is big', "Oslo", 'said in Bern"'],
        ['"Weird Al" Yankovic', '"open', "Oslo"],
        ['5" nail', '"a', '"b'],
    ):
        table = "id\ttext\n" + "".join(f"{number}\t{text}\n" for number, text in enumerate(texts))
        assert [document.text for document in documents_of(tmp_path, "d.tsv", table)] == texts
    for text in ("Rome\nOslo", "Dear Sir,\n\tRome\n\tOslo", "a\tb\nc"):
        assert documents_of(tmp_path, "d.tsv", f'id\ttext\n1\t"{text}"\n')[0].text == text


def test_each_row_of_a_document_keeps_its_own_cells(tmp_path):
    text = "Rome" + " " * 300_000 + "Oslo"
    (tmp_path / "d.csv").write_text(f"id,text,mention,Row,day\nd,{text},Oslo,r1,Mon\nd,{text},Rome,r2,Mon\n")
    records = read_records(Location.of(tmp_path / "d.csv"), options := ReadOptions(keep=["Row", "day"]))
    ((_, document),), _ = parse_records(records, lambda fields: parse_document(fields, options.keep), options)
    pieces = [piece for batch in mention_batches([document]) for piece in batch]
    assert {piece.surface(one): piece.kept_for(one) for piece in pieces for one in piece.mentions} == {
        "Oslo": {"Row": "r1", "day": "Mon"},
        "Rome": {"Row": "r2", "day": "Mon"},
    }


def test_files_of_one_name_give_distinct_ids_and_unread_files_are_named(tmp_path, caplog):
    for name in ("en/1.txt", "el/1.txt", "el/2.docx"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("Oslo")
    for inputs in (["en/1.txt", "el/1.txt"], ["en", "el"]):
        assert [one.id for one in read_documents([str(tmp_path / one) for one in inputs])] == ["en/1.txt", "el/1.txt"]
    assert "2.docx" in caplog.text


def test_one_mention_a_row(tmp_path):
    table = (
        "id,text,mention,start,end,entity\na,Rome and Oslo,,0,4,Q1\na,Rome and Oslo,Oslo,,,NIL\nb,,Data engineer,,,\n"
    )
    first, second = documents_of(tmp_path, "rows.csv", table)
    assert [(first.surface(one), one.entity) for one in first.mentions] == [("Rome", "Q1"), ("Oslo", "NIL")]
    assert second.surface(second.mentions[0]) == second.text == "Data engineer"
    (titled,) = documents_of(tmp_path, "titles.csv", "Job\nCook, senior\n", columns={"mention": "job"})
    assert (titled.id, titled.text) == ("titles.csv:2", "Cook, senior")


def test_text_files_keep_their_line_ends_and_are_named_by_their_place(tmp_path):
    for name in ("2020/a.txt", "2021/a.txt", "_notes.txt", ".hidden/b.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"\xef\xbb\xbfOne\r\nTwo")
    found = list(read_documents([str(tmp_path)]))
    assert [(one.id, one.text, one.mentions) for one in found] == [
        (f"{y}/a.txt", "One\r\nTwo", None) for y in (2020, 2021)
    ]


@pytest.mark.parametrize(
    ("span", "cause"),
    [
        ({"start": 5, "end": 2}, "reversed"),
        ({"start": 2, "end": 2}, "empty"),
        ({"start": 2, "end": 99}, "past the end"),
        ({"start": -1, "end": 2}, "starts before"),
        ({"start": "two", "end": 4}, "whole number"),
        ({"start": 3, "end": 8, "text": "Paris"}, "UTF-16"),
        ({"start": 5, "end": 10, "text": "Paris"}, "UTF-8 bytes"),
        ({"start": 2, "end": 6, "text": "Paris"}, "inclusive"),
    ],
)
def test_a_bad_span_is_rejected_with_its_cause(span, cause):
    with pytest.raises(BadRecordError, match=cause):
        parse_document({"id": "a", "text": "😀 Paris is big", "mentions": [span]})


def test_a_bad_line_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_RECORD_BYTES", 200)
    good = b'{"id": "ok", "text": "a\xe2\x80\xa8b"}'
    bad = [b'{"id": "cut', b'{"id": "s", "text": "\\ud83d"}', b'{"id": "b", "text": "\xff"}', b"[1]", b"x" * 999]
    (tmp_path / "d.jsonl").write_bytes(b"\r\n".join(line for one in bad for line in (good, one)))
    records = read_records(Location.of(tmp_path / "d.jsonl"), ReadOptions())
    parsed, rejects = parse_records(records, parse_document, ReadOptions())
    assert [one.text for _, one in parsed] == ["a\u2028b"] * 5
    assert [one.record for one in rejects] == [2, 4, 6, 8, 10]
    for reject, cause in zip(
        rejects, ["not JSON", "lone surrogate", "not UTF-8", "not a JSON object", "limit"], strict=True
    ):
        assert cause in reject.reason


def test_a_text_past_the_limit_is_refused():
    with pytest.raises(BadRecordError, match="the limit is 10,000,000"):
        parse_document({"id": "a", "text": "x" * (MAX_DOCUMENT_CHARACTERS + 1)})


@pytest.mark.parametrize("code", ["EN", "en_GB", "en-US", " en "])
def test_language_codes_are_read_as_the_clean_one(code):
    assert parse_document({"id": "a", "text": "x", "lang": code}).lang == "en"


def test_linking_never_reads_a_label():
    fields = {"id": "a", "text": "Rome", "mentions": [{"start": 0, "end": 4, "entity": "Q1"}]}
    assert parse_document(fields).mentions[0].entity is None


@pytest.mark.parametrize(("ending", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files_and_ones_cut_short(tmp_path, ending, module):
    whole = module.compress("".join(json.dumps({"id": n, "name": "a"}) + "\n" for n in range(500)).encode())
    assert len(entities_of(tmp_path, f"kb.jsonl.{ending}", whole)) == 500
    with pytest.raises(MelRayError, match=r"Cannot read .*whole"):
        entities_of(tmp_path, f"kb.jsonl.{ending}", whole[:-20])


def test_files_folders_and_globs(tmp_path):
    first, second = (write_lines(tmp_path / name, []) for name in ("a [1].jsonl", "sub/b.jsonl"))
    (tmp_path / "README.md").touch()
    both = [Location.of(first), Location.of(second)]
    assert find_files([str(tmp_path)], "documents") == find_files([f"{tmp_path}/**/*.jsonl"], "documents") == both
    assert find_files([str(first), first.as_uri()], "documents") == both[:1]
    for name, cause in (("gone.jsonl", "No file matches"), ("README.md", "Cannot tell the format")):
        with pytest.raises(MelRayError, match=cause):
            find_files([str(tmp_path / name)], "documents")


def test_a_password_in_a_uri_is_refused_and_not_repeated():
    with pytest.raises(MelRayError, match="environment") as refused:
        Location.of("s3://key:hunter2@bucket/kb.jsonl")
    assert "hunter2" not in str(refused.value)


def test_parquet_ids_that_pandas_made_floats(tmp_path):
    pq.write_table(pa.table({"id": [7.0], "name": ["a"]}), tmp_path / "kb.parquet")
    assert next(read_entities([str(tmp_path)])).id == "7"


@pytest.mark.parametrize("seed", range(12))
def test_any_entity_survives_every_format(tmp_path, seed):
    rng = random.Random(seed)

    def text():
        return f"a{''.join(rng.choices('xé😀İ中ع ,;' + chr(9) + chr(10) + chr(34) + chr(39) + chr(92), k=rng.randrange(9)))}z"

    entities = [Entity(id=f"{n}{text()}", name=text(), aliases=[text()], description=text()) for n in range(20)]
    table = io.StringIO()
    writer = csv.writer(table, delimiter=rng.choice(",;\t"), quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
    writer.writerow(["id", "name", "aliases", "description"])
    writer.writerows([one.id, one.name, json.dumps(one.aliases), one.description] for one in entities)
    assert entities_of(tmp_path, "kb.csv", table.getvalue()) == entities
    entities[0].names, entities[0].sitelinks = {"de": [text()]}, {"dewiki": text()}
    for name in ("kb.jsonl", "kb.jsonl.gz", "kb.jsonl.zst", "kb.parquet", "folder"):
        write_records(Location.of(tmp_path / name), "entities", (one.fields() for one in entities))
        assert list(read_entities([str(tmp_path / name)])) == entities
