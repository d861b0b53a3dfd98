"""Further columns as evidence, several sources, and tables in memory."""

import csv
import pickle
import random

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import yaml

from mel_ray import Linker, MelRayError, build_index
from mel_ray.names.values import LEVELS, MISSING, agreement
from tests import samples
from tests.samples import rows, write_lines

REGIONS = ["Norland", "Eastmark", "Sudvale", "Westerholt", "Midmoor", "Highfen", "Lowcombe", "Farreach"]


def write_csv(file, records):
    with file.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, records[0])
        writer.writeheader()
        writer.writerows(records)
    return file


@pytest.fixture(scope="module")
def towns():
    """Thirty names, each in four regions."""
    rng = random.Random(0)
    names = [place["name"] for place in samples.made_up_places(30)]
    located = [(name, region) for name in names for region in rng.sample(REGIONS, 4)]
    return [
        {"id": f"T{n}", "name": name, "region": region, "code": f"K{n * 7919 % 9973}", "colour": rng.choice("rgb")}
        for n, (name, region) in enumerate(located)
    ]


@pytest.fixture(scope="module")
def index(tmp_path_factory, towns):
    return build_index(towns, tmp_path_factory.mktemp("towns") / "index", model="none", shards=2)


@pytest.fixture(scope="module")
def orders(towns):
    """One in six names a region in which the table has no such town."""
    rng, known = random.Random(1), {(town["name"], town["region"]): town["id"] for town in towns}
    located = [(town["name"], town["region"] if n % 6 else rng.choice(REGIONS)) for n, town in enumerate(towns)]
    return [
        {
            "mention": name,
            "region": region.upper(),
            "colour": rng.choice("rgb"),
            "gold": known.get((name, region), "NIL"),
        }
        for name, region in located
    ]


def answers(links):
    return links["entity_id"].to_pylist()


def test_a_shared_column_chooses_and_vetoes_and_noise_gets_no_weight(cli, tmp_path, index, orders):
    ran = cli("link", write_csv(tmp_path / "orders.csv", orders), "--index", index, "--out", tmp_path / "links")
    found = sorted(rows(tmp_path / "links"), key=lambda row: int(row["doc_id"].partition(":")[2]))
    assert [row["entity_id"] for row in found] == [order["gold"] for order in orders]
    assert "The column region multiplies" in ran.out and "no weight: colour" in ran.out and "Not used: gold" in ran.out
    for linker in (Linker.load(index), Linker.load(index, survey=tmp_path / "links")):
        assert answers(linker.link(orders)) == [order["gold"] for order in orders]


def test_a_missing_value_says_nothing_and_a_few_rows_are_enough(index, orders):
    linker = Linker.load(index).survey(orders)
    blank, without = (
        linker.link([{"mention": orders[1]["mention"]} | cells]).to_pylist() for cells in ({"region": "N/A"}, {})
    )
    assert blank == without
    assert answers(Linker.load(index).link(orders[:4])) == [order["gold"] for order in orders[:4]]


def test_match_pairs_other_columns_and_a_code_finds_its_entity_under_any_name(cli, tmp_path, index, towns):
    sheet = [
        {"mention": town["name"] if n % 5 else "Head office", "Ref": town["code"].lower()}
        for n, town in enumerate(towns)
    ]
    assert answers(Linker.load(index, match={"Ref": "code"}).link(sheet)) == [town["id"] for town in towns]
    command = ["link", write_csv(tmp_path / "a.csv", sheet), "--index", index, "--out", tmp_path / "links", "--match"]
    assert "no column 'kode'" in cli(*command, "Ref=kode", code=1).err
    assert "no such column as 'Reff'" in cli(*command, "Reff=code", code=1).err
    assert "ref = code" in cli(*command, "Ref=code").out


def test_a_thousand_namesakes_do_not_hide_the_one_that_agrees(tmp_path):
    people = [
        {
            "id": str(n),
            "name": "Wei Zhang",
            "city": REGIONS[n % 8],
            "born": 1900 + n // 8 % 25,
            "desk": f"floor {n // 200}",
        }
        for n in range(1000)
    ]
    linker = Linker.load(build_index(people, tmp_path / "index", model="none", shards=3))
    asked = random.Random(0).sample(people, 20)
    sheet = [
        {key: one[key] for key in ("city", "born", "desk")} | {"mention": "Wei Zhang" if n % 4 else "Wei Zhangg"}
        for n, one in enumerate(asked)
    ]
    assert answers(linker.link(sheet)) == [one["id"] for one in asked]


def test_labels_are_never_evidence(tmp_path, towns):
    linker = Linker.load(build_index([town | {"gold": town["id"]} for town in towns], tmp_path / "index", model="none"))
    sheet = [{"id": town["id"], "mention": town["name"]} for town in towns]
    assert linker.link([row | {"gold": row["id"], "entity": row["id"]} for row in sheet]) == linker.link(sheet)
    with pytest.raises(MelRayError, match="is a label"):
        Linker.load(tmp_path / "index", match={"entity": "id"})


@pytest.mark.parametrize(
    ("ours", "theirs", "level"),
    [
        ("São Paulo", "SAO PAULO", "equal"),
        ("AB-1200", "ab 1200", "equal"),
        ("$1,299.00", "1299", "equal"),
        ("1.299,50 €", "1299.5", "equal"),
        ("1 250,5", "1.2505e+03", "equal"),
        ("１２．５", "12.5", "equal"),
        ("2021-03-04", "4 March 2021", "equal"),
        ("03/04/2021", "2021-04-03T10:00:00", "equal"),
        ("Bavaria", "Bavarai", "nearly equal"),
        ("2021-03-04", "2021", "nearly equal"),
        ("99", "100", "close"),
        ("2020-12-31", "2021-01-20", "close"),
        ("OH", "Ohio", "close"),
        ("AB1200", "AB1201", "different"),
        ("10", "100", "different"),
        ("-5", "5", "different"),
    ],
)
def test_text_numbers_and_dates_compare_as_what_they_are(ours, theirs, level):
    assert LEVELS[agreement((ours,), (theirs,))] == LEVELS[agreement((theirs,), (ours,))] == level
    assert agreement((), (theirs,)) == MISSING


def test_each_source_has_its_columns_and_same_as_answers_with_ours(cli, tmp_path):
    public = [
        {"id": "Q1", "name": "Harbour Authority of Lindau", "aliases": ["Hafenamt Lindau"]},
        {"id": "Q2", "name": "Velmont Foods"},
        {"id": "Q3", "name": "Oslo"},
    ]
    (ours := tmp_path / "clients.csv").write_text("Ref,Client,same_as\nC1,Port client,Q1|OLD7\nC2,Velmont Foods Ltd,\n")
    ran = cli(
        "index", write_lines(tmp_path / "public.jsonl", public), ours, "--model", "none", "--out", index := tmp_path / "index",
        "--column", "clients.csv:id=Ref", "--column", "clients.csv:name=Client",
    )  # fmt: skip
    assert "1 pair(s)" in ran.out and "Not used" not in ran.out
    assert pd.read_csv(index / "_duplicates.csv")[["id", "other_id"]].values.tolist() == [["C2", "Q2"]]
    (link,) = Linker.load(index).link([{"mention": "Hafenamt Lindau"}]).to_pylist()
    assert (link["entity_id"], link["entity_name"]) == ("C1", "Port client") and "Q1" not in str(link["candidates"])

    (sheet := tmp_path / "a.csv").write_text("mention,entity\nPort client,OLD7\nHafenamt Lindau,Q1\nVelmont Foods,C2\n")
    cli("link", sheet, "--index", index, "--out", tmp_path / "links")
    ours.write_text("Ref,Client,same_as\nC2,Velmont Foods Ltd,Q2\n")
    cli("update", index, "--add", ours)
    cli("link", sheet, "--index", index, "--out", tmp_path / "links")
    assert (
        yaml.safe_load(cli("evaluate", tmp_path / "links", "--gold", sheet, "--json").out)["overall"]["accuracy"] == 1
    )
    assert (
        "no input has that name"
        in cli("index", ours, "--out", tmp_path / "x", "--column", "client.csv:id=Ref", code=1).err
    )


def test_frames_lists_and_arrow_tables_link_alike(index, orders):
    linker, sheet = Linker.load(index).survey(orders), [*orders[:8], {"mention": None, "region": None}]
    expected = linker.link(sheet)
    assert expected["doc_id"].to_pylist() == list(map(str, range(8)))
    frame = pd.DataFrame(sheet)
    for table in (
        frame,
        frame.convert_dtypes(),
        pl.DataFrame(sheet),
        pa.Table.from_pylist(sheet),
        {key: frame[key].to_numpy() for key in frame},
    ):
        assert linker.link(table) == expected
    assert pickle.loads(pickle.dumps(linker))(sheet) == expected
    assert linker.link(frame[5:7])["doc_id"].to_pylist() == ["5", "6"]
    with pytest.raises(MelRayError, match="list of dicts"):
        linker.link(["Oslo"])


@pytest.mark.usefixtures("shared_ray")
def test_a_linker_runs_in_map_batches(index, orders):
    import ray

    from mel_ray.distributed.streams import configure_ray_data

    configure_ray_data(1 << 20)
    numbered = [order | {"id": str(number)} for number, order in enumerate(orders)]
    linker = Linker.load(index).survey(numbered)
    links = ray.data.from_items(numbered, override_num_blocks=2).map_batches(linker, batch_size=40).take_all()
    assert {link["doc_id"]: link["entity_id"] for link in links} == {order["id"]: order["gold"] for order in numbered}


def test_a_dry_run_estimates_and_writes_nothing(cli, tmp_path, places):
    documents = samples.made_up_documents(places, 1500)
    files = write_lines(tmp_path / "a.jsonl", documents), write_lines(tmp_path / "kb.jsonl", places)
    shown = cli("link", files[0], "--kb", files[1], "--model", "none", "--out", tmp_path / "links", "--dry-run").out
    estimated = int(shown.partition(" documents and ")[2].partition(" ")[0].replace(",", ""))
    assert estimated == pytest.approx(sum(len(document["mentions"]) for document in documents), rel=0.05)
    assert (
        all(f"# {what}: about" in shown for what in ("Time", "Memory", "Output"))
        and yaml.safe_load(shown)["model"] == "none"
    )
    assert set(tmp_path.iterdir()) == set(files)
