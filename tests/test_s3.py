"""Every kind of input and output on a real S3 server, on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from mel_ray.storage.location import Location
from mel_ray.storage.remote import file_system
from tests import samples
from tests.s3_store import SECRET, Store, environment_for


@pytest.fixture
def store(monkeypatch, tmp_path):
    for name, value in (environment_for(0) | {"MEL_RAY_CACHE": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    store = Store()
    monkeypatch.setenv("AWS_ENDPOINT_URL", store.environment["AWS_ENDPOINT_URL"])
    file_system.cache_clear()
    yield store
    store.files.delete_dir_contents("bucket")
    store.server.shutdown()


def test_a_small_file_is_one_upload_and_a_large_one_few_reads(store):
    requests, file = [], Location.of("s3://bucket/a")
    store.is_down = lambda request: requests.append(request["REQUEST_METHOD"])
    file.write_bytes(content := b"a line\n" * 400_000)
    assert requests == ["PUT"]
    with file.open_stream() as stream:
        assert b"".join(stream) == content and requests.count("GET") == 1


def test_a_node_keeps_the_downloads_that_are_in_use_and_evicts_the_rest(store):
    folders = {name: Location.of(f"s3://bucket/{name}") for name in ("used", "forgotten", "new")}
    for name, folder in folders.items():
        for number in range(3):
            (folder / f"below/{number}").write_bytes(f"{name} {number}".encode())
    used, forgotten = folders["used"].on_this_node(), folders["forgotten"].on_this_node()
    for copy in (used, forgotten):
        os.utime(copy, (0, 0))
    folders["used"].on_this_node()
    new = folders["new"].on_this_node()
    assert sorted(new.parent.glob("*/")) == sorted([used, new])
    assert [file.read_text() for file in sorted(new.glob("below/*"))] == ["new 0", "new 1", "new 2"]


def test_passing_errors_are_retried_and_lasting_ones_delete_nothing(
    cli, store, tmp_path, places, places_index, monkeypatch
):
    days = [samples.made_up_documents(places, 20, seed=day) for day in range(2)]
    for day, documents in enumerate(days):
        Location.of(f"s3://bucket/day={day}/a.jsonl").write_bytes(
            samples.write_lines(tmp_path / "a", documents).read_bytes()
        )
    command = [
        "link",
        "s3://bucket/day=*",
        "--index",
        places_index,
        "--out",
        out := tmp_path / "links",
        "--set",
        "part_kib=2",
    ]
    cli("link", "s3://bucket/day=0", *command[2:])
    before, failures = samples.rows(out), iter(range(10**6))

    def reads_day_1(request):
        return request["REQUEST_METHOD"] == "GET" and "day=1/" in request["PATH_INFO"]

    store.is_down = reads_day_1
    with monkeypatch.context() as patch:
        patch.setattr("mel_ray.storage.remote.PATIENCE_SECONDS", 0)
        assert "Finished work is kept" in cli(*command, code=1).err and samples.rows(out) == before
    # More than Arrow's own three attempts.
    store.is_down = lambda request: reads_day_1(request) and next(failures) < 5
    cli(*command)
    assert len(samples.rows(out)) == sum(len(record["mentions"]) for documents in days for record in documents)


@pytest.mark.slow
def test_train_index_link_and_evaluate_on_s3(store, tmp_path, tiny_model, places):
    s3 = store.files
    documents = samples.made_up_documents(places, 30)
    samples.write_lines(tmp_path / "in" / "kb.jsonl", places)
    pq.write_table(pa.Table.from_pylist(documents), tmp_path / "in" / "the documents.parquet")
    for folder, name in ((tmp_path / "in", "in"), (tiny_model, "base")):
        fs.copy_files(str(folder), f"bucket/{name}", destination_filesystem=s3)

    def run(command):
        arguments = [word.replace("@", "s3://bucket/") for word in command.split()]
        done = subprocess.run([Path(sys.executable).parent / "mel-ray", *arguments], capture_output=True, text=True)
        assert done.returncode == 0 and SECRET not in done.stdout + done.stderr, done.stderr
        return done.stdout

    run("train @in/*.parquet --kb @in/kb.jsonl --model @base --out @model --steps 2 --workers 1")
    link = "link @in/*.parquet --kb @in/kb.jsonl --model @model --shards 2 --out @links"
    run(link)
    cached = sorted((tmp_path / "cache" / "nodes").glob("*/"))
    assert "Nothing new" in run(link) and sorted((tmp_path / "cache" / "nodes").glob("*/")) == cached
    gold = sorted((one["id"], m["start"], m["end"], m["entity"]) for one in documents for m in one["mentions"])
    found = samples.answers(pq.read_table("bucket/links", filesystem=s3))
    assert [row[:3] for row in found] == [row[:3] for row in gold] and len(set(found) & set(gold)) > 0.85 * len(gold)
    assert "overall" in run("evaluate @links --gold @in/*.parquet")
