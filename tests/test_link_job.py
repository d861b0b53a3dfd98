"""`mel-ray link` and `index`, in this process and on a real Ray."""

import fcntl
import gc
import gzip
import itertools
import json
import os
import shutil
from contextlib import ExitStack

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mel_ray import Linker
from mel_ray.distributed.resources import GIB, Plan
from mel_ray.io import scans
from mel_ray.jobs import listing, pace
from mel_ray.jobs.threads import in_threads
from mel_ray.links.parts import SURVEY
from mel_ray.process import use_threads
from tests import samples
from tests.samples import answers, made_up_documents, read_lines, rows, write_lines


def stamps(folder):
    return {file.name: file.stat().st_mtime_ns for file in folder.glob("*.parquet")}


@pytest.mark.usefixtures("shared_ray")
def test_index_and_link_agree_with_the_linker_on_both_shard_routes(cli, tmp_path, tiny_model):
    places = samples.made_up_places(2500)
    # Over the size at which entities are read by Ray tasks rather than by the driver.
    kb = write_lines(tmp_path / "kb.jsonl", [place | {"note": "x" * 400} for place in places])
    documents = made_up_documents(places, 120)
    pq.write_table(pa.Table.from_pylist(documents), tmp_path / "documents.parquet")
    shared_search = "--shards", 4, "--set", "search=compressed"
    ran = cli("index", kb, "--out", tmp_path / "index", "--model", tiny_model, *shared_search, "--workers", 2)
    assert "2,500 entities in 4 shard(s), compressed" in ran.out
    table = pa.Table.from_pylist(documents)
    expected = Linker.load(tmp_path / "index").survey(table).link(table)
    for mode, workers in (("mapped", 1), ("actors", 2)):
        out, settings = tmp_path / mode, ["--set", f"shard_mode={mode}", "--set", f"part_kib={4 * workers}"]
        cli(
            "link",
            tmp_path / "documents.parquet",
            "--index",
            tmp_path / "index",
            "--out",
            out,
            "--workers",
            workers,
            *settings,
        )
        assert answers(out) == answers(expected)
    cli(
        "link", tmp_path / "documents.parquet", "--index", tmp_path / "index", "--out", tmp_path / "here", *settings[2:]
    )
    assert stamps(tmp_path / "here").keys() == stamps(out).keys() and answers(tmp_path / "here") == answers(out)
    assert (
        len(pd.read_parquet(out))
        == duckdb.sql(f"select count(*) from '{out}/**/*.parquet'").fetchall()[0][0]
        == len(expected)
    )
    assert (
        json.loads(cli("evaluate", out, "--gold", tmp_path / "documents.parquet", "--json").out)["overall"]["accuracy"]
        > 0.9
    )


def test_reruns_never_double_or_replace_rows(cli, tmp_path, places, places_index):
    corpus, out = tmp_path / "corpus", tmp_path / "corpus" / "links"
    first = write_lines(corpus / "a.jsonl", made_up_documents(places, 100))
    command = ["link", corpus, "--index", places_index, "--out", out, "--set", "part_kib=4"]
    cli(*command)
    before, written = rows(out), stamps(out)
    assert len(written) > 3

    first.touch()
    assert "Nothing new" in cli(*command).out
    first = first.rename(corpus / "moved.jsonl")
    assert "Nothing new" in cli(*command).out
    assert "nil_rate was None and is now 0.5" in cli(*command, "--nil-rate", 0.5, code=1).err
    assert stamps(out) == written

    lost = sorted(written)[1]
    (out / lost).unlink()
    del written[lost]
    more = made_up_documents(places, 5, seed=1)
    write_lines(corpus / "b.jsonl", more)
    cli(*command)
    assert stamps(out).items() > written.items()
    assert [row for row in rows(out) if row["doc_id"].startswith("en-0")] == before
    assert len(rows(out)) == len(before) + sum(len(one["mentions"]) for one in more)

    first.unlink()
    (out / "notes.md").write_text("mine")
    assert "Deleted the links of 1 earlier input(s)" in cli(*command, "--overwrite").out
    (out / "notes.md").unlink()
    assert {row["doc_id"] for row in rows(out)} == {one["id"] for one in more}


def test_bad_and_empty_records_are_counted_and_set_aside(cli, tmp_path, places):
    good = made_up_documents(places, 40)
    odd = [
        {"id": "blank", "text": " "},
        {"id": "none", "text": "x", "mentions": []},
        good[0],
        {"id": "raw", "text": f"We left {places[3]['name']} in 1999."},
    ]
    file = write_lines(
        tmp_path / "in" / "a.jsonl",
        [*good[:20], {"id": "bad", "text": "x", "mentions": [{"start": 1, "end": 0}]}, *odd, *good[20:]],
    )
    (tmp_path / "in" / "empty.jsonl").touch()
    whole = gzip.compress(json.dumps(good[1] | {"id": "late"}).encode())
    (tmp_path / "in" / "b.jsonl.gz").write_bytes(whole[:-9])
    out = tmp_path / "links"
    command = [
        "link",
        tmp_path / "in",
        "--kb",
        write_lines(tmp_path / "kb.jsonl", places),
        "--model",
        "none",
        "--out",
        out,
    ]
    assert "Cannot read" in cli(*command, code=1).err
    assert not out.exists()

    (tmp_path / "in" / "b.jsonl.gz").write_bytes(whole)
    assert "46 read = 43 linked + 2 empty + 1 rejected" in (summary := cli(*command).out)
    assert "1 document id(s) occur twice" in summary
    (reject,) = read_lines(next((out / "_rejects").iterdir()))
    assert (reject["file"], reject["record"]) == (str(file), 21) and "reversed" in reject["reason"]
    assert [row["entity_id"] for row in rows(out) if row["doc_id"] == "raw"] == ["P3"]
    assert sum(row["doc_id"] == good[0]["id"] for row in rows(out)) == 2 * len(good[0]["mentions"])
    assert repr(good[0]["id"]) in cli("evaluate", out, "--gold", write_lines(tmp_path / "gold.jsonl", good), code=1).err
    assert "over the budget of 1%" in cli(*command, "--max-rejected", 0.01, code=1).err


def test_a_spreadsheets_encoding_is_not_forced_on_the_documents(cli, tmp_path):
    (kb := tmp_path / "kb.csv").write_bytes("id,name\nZ,Zürich\nK,Köln\n".encode("cp1252"))
    (trips := tmp_path / "trips.csv").write_bytes(
        "id,text,mention,row\nd,Köln Zürich,Köln,1\nd,Köln Zürich,Zürich,2\n".encode()
    )
    command = ["link", trips, "--kb", kb, "--model", "none", "--keep", "row", "--out", tmp_path / "links"]
    assert "--kb-encoding" in cli(*command, code=1).err
    cli(*command, "--kb-encoding", "cp1252")
    links = pq.read_table(tmp_path / "links", columns=["mention", "entity_id", "row"]).to_pydict()
    assert links == {"mention": ["Köln", "Zürich"], "entity_id": ["K", "Z"], "row": ["1", "2"]}


def test_like_named_tables_that_are_linked_in_turn_keep_their_own_ids(cli, tmp_path, places, places_index):
    links, months = tmp_path / "links", [tmp_path / "jan", tmp_path / "feb"]
    for month, place in zip(months, places, strict=False):
        month.mkdir()
        (month / "m.csv").write_text(f"mention,entity\n{place['name']},{place['id']}\n")
        cli("link", month, "--index", places_index, "--out", links)
    assert sorted(pq.read_table(links)["doc_id"].to_pylist()) == ["feb/m.csv:2", "m.csv:2"]
    scores = json.loads(cli("evaluate", links, "--gold", months[0], "--gold", months[1], "--json").out)["overall"]
    assert (scores["mentions"], scores["accuracy"]) == (2, 1)
    other = shutil.copy(months[0] / "m.csv", tmp_path / "other.csv")
    assert "ids agree" in cli("evaluate", links, "--gold", other, code=1).err
    assert "lies inside" in cli("evaluate", links, "--gold", months[0], "--html", links / "a.html", code=1).err


def test_what_cannot_work_is_refused_before_any_work(cli, tmp_path, places, places_index):
    file, out = write_lines(tmp_path / "a.jsonl", made_up_documents(places, 2)), tmp_path / "links"
    command = ["link", file, "--index", places_index, "--out", out]
    assert "9999 worker(s) x (1 CPUs, 0 GPUs) = 9999 CPUs" in cli(*command, "--workers", 9999, code=1).err
    assert "no such column" in cli(*command, "--keep", "sorce", code=1).err
    assert "holds 'index', not 'links'" in cli(*command[:-1], places_index, code=1).err
    assert (
        "holds other files, such as a.jsonl"
        in cli("link", samples.EXAMPLES / "documents.jsonl", *command[2:-1], tmp_path, code=1).err
    )

    broken = shutil.copytree(places_index, tmp_path / "broken")
    shard = next(broken.glob("shards/*/spellings.faiss"))
    shard.write_bytes(shard.read_bytes()[:50])
    assert f"{shard} is truncated" in cli("link", file, "--index", broken, "--out", out, code=1).err
    assert not out.exists()

    out.mkdir()
    fcntl.flock(handle := os.open(out, os.O_RDONLY), fcntl.LOCK_EX)
    assert "Another job is writing" in cli(*command, code=1).err
    os.close(handle)


@pytest.mark.usefixtures("shared_ray")
def test_an_item_that_kills_its_worker_ends_the_job_and_frees_its_cpu(monkeypatch, request):
    import ray

    from mel_ray.distributed import streams
    from mel_ray.distributed.executor import RayExecutor
    from mel_ray.distributed.runtime import ray_session
    from mel_ray.errors import MelRayError

    monkeypatch.setattr(streams, "RETRIES", 1)
    gc.disable()
    request.addfinalizer(gc.enable)
    executor = RayExecutor(Plan(workers=1, cpus=1, gpus=0, node_memory=GIB), ExitStack())
    with pytest.raises(MelRayError, match="gave up after retrying"), ray_session():
        list(executor.map_with_model([1], lambda: os._exit, calls=1))
    assert list(executor.map([-1], abs)) == [1]
    whole_machine = ray.remote(num_cpus=ray.cluster_resources()["CPU"])(lambda: "ran")
    assert ray.get(whole_machine.remote(), timeout=60) == "ran"


@pytest.mark.usefixtures("shared_ray")
def test_streamed_tables_are_not_cut_into_a_block_for_each_row():
    from mel_ray.distributed.streams import Stream

    sizes = Stream.of([50, 30], Plan(workers=1, cpus=1, gpus=0, node_memory=GIB))
    rows = sizes.in_tasks(lambda size: pa.table({"number": range(size)})).tables(1 << 20)
    assert rows.count() == 80
    assert rows.num_blocks() <= 2


@pytest.mark.parametrize(("memory", "nodes", "expected"), [(32, 1, 5), (32, 2, 10), (4, 2, 2), (float("inf"), 1, 16)])
def test_no_more_shards_are_built_at_once_than_fit_in_memory(memory, nodes, expected):
    plan = Plan(workers=16, cpus=1, gpus=0, node_memory=memory * GIB, nodes=nodes)
    assert (plan.tasks(5 * GIB), plan.tasks()) == (expected, 16)


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.parametrize("files", [1, 3])
def test_workers_list_large_inputs_as_one_process_does(cli, tmp_path, places, places_index, monkeypatch, files):
    for number in range(files):
        documents = made_up_documents(places, 60, seed=number)
        write_lines(tmp_path / "in" / f"{number}.jsonl", [*documents, {"id": "bad"}, documents[0]])
    command = ["link", tmp_path / "in", "--index", places_index, "--workers", 2, "--out"]
    cli(*command, tmp_path / "here")
    monkeypatch.setattr(listing, "_SMALL_BYTES", 1)
    monkeypatch.setattr(listing, "_CHUNK_RECORDS", 7)
    cli(*command, tmp_path / "shared")
    assert stamps(tmp_path / "here").keys() == stamps(tmp_path / "shared").keys()
    assert rows(tmp_path / "here") == rows(tmp_path / "shared")
    assert len({(tmp_path / out / SURVEY).read_text() for out in ("here", "shared")}) == 1


@pytest.mark.usefixtures("shared_ray")
def test_a_job_that_proves_slow_hands_its_rest_to_workers(cli, tmp_path, places, places_index, monkeypatch):
    file = write_lines(tmp_path / "in.jsonl", made_up_documents(places, 100))
    command = ["link", file, "--index", places_index, "--set", "part_kib=4", "--out"]
    assert "worker(s)" not in cli(*command, tmp_path / "here").err
    for name in ("WORKERS_START_SECONDS", "_SECONDS_TO_JUDGE", "_WORTHWHILE_BYTES"):
        monkeypatch.setattr(pace, name, -1e9)
    ran = cli(*command, tmp_path / "handed")
    assert "worker(s)" in ran.err and f"Linked {len(rows(tmp_path / 'here')):,} mentions" in ran.out
    assert stamps(tmp_path / "here").keys() == stamps(tmp_path / "handed").keys()
    assert answers(tmp_path / "here") == answers(tmp_path / "handed")


@pytest.mark.parametrize("by_classifier", [False, True])
def test_threads_index_and_link_as_one_thread_does(cli, tmp_path, tiny_model, monkeypatch, request, by_classifier):
    request.addfinalizer(lambda: use_threads(1))
    monkeypatch.setitem(scans._CHUNK_LIMITS, "entities", (20, 1 << 20))
    kb = write_lines(tmp_path / "kb.jsonl", places := samples.made_up_places(200))
    raw = [{"id": f"raw-{one['id']}", "text": one["text"]} for one in made_up_documents(places, 40, seed=1)]
    file = write_lines(tmp_path / "in.jsonl", raw + made_up_documents(places, 60))
    detector = ["--detector", samples.tiny_encoder(tmp_path / "tagger", ["O", "B-LOC"])] if by_classifier else []
    command = ["link", file, "--kb", kb, "--model", tiny_model, "--no-survey", "--set", "part_kib=1", *detector]
    for threads in (1, 3):
        use_threads(threads)
        cli(*command, "--set", "precision=float32", "--out", tmp_path / str(threads))
    assert len(stamps(tmp_path / "3")) > 6 and stamps(tmp_path / "1").keys() == stamps(tmp_path / "3").keys()
    assert answers(tmp_path / "1") == answers(tmp_path / "3") and gc.isenabled()


def test_an_error_in_a_thread_ends_the_work_without_reading_all():
    items, done = itertools.count(-5), []
    with pytest.raises(ZeroDivisionError):
        done.extend(in_threads(items, lambda: lambda number: 60 // number, 3))
    assert done == [-12, -15, -20, -30, -60] and next(items) <= 6
