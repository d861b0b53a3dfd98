"""Every kind of input and output on a real S3 server, on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs

from tests import samples


@pytest.fixture
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.mark.slow
def test_train_index_link_and_evaluate_on_s3(endpoint, tmp_path, tiny_model, places):
    secret = "not-to-be-logged"
    s3 = fs.S3FileSystem(
        access_key="key", secret_key=secret, region="us-east-1", endpoint_override=endpoint, allow_bucket_creation=True
    )
    s3.create_dir("bucket")
    documents = samples.made_up_documents(places, 30)
    samples.write_lines(tmp_path / "in" / "kb.jsonl", places)
    pq.write_table(pa.Table.from_pylist(documents), tmp_path / "in" / "the documents.parquet")
    for folder, name in ((tmp_path / "in", "in"), (tiny_model, "base")):
        fs.copy_files(str(folder), f"bucket/{name}", destination_filesystem=s3)
    environment = os.environ | {
        "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": secret, "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true", "MEL_RAY_CACHE": str(tmp_path / "cache"),
    }  # fmt: skip

    def run(command):
        arguments = [word.replace("@", "s3://bucket/") for word in command.split()]
        done = subprocess.run(
            [Path(sys.executable).parent / "mel-ray", *arguments], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0 and secret not in done.stdout + done.stderr, done.stderr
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
