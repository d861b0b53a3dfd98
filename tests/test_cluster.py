"""Jobs submitted to a real head and a second node."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest
import torch

from mel_ray import Linker
from tests import samples
from tests.cluster import Cluster, family, title, wait_for, why_not_isolated
from tests.conftest import build_index
from tests.faults import Faults

JOBS = Path(__file__).parents[1] / "jobs" / "tiny"
pytestmark = pytest.mark.skipif(bool(reason := why_not_isolated()), reason=reason or "")


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as running:
        yield running


def test_the_tiny_jobs_give_the_embedded_links_with_shards_on_both_nodes(cluster, tmp_path, tiny_model):
    folder = tmp_path / 'it\'s $HOME; "odd" & $(touch x)'
    shutil.copytree(samples.EXAMPLES, folder)
    kb, documents = folder / "entities.jsonl", folder / "documents.jsonl"
    # Enough entities for several workers to have some to encode.
    samples.write_lines(large := folder / "large.jsonl", samples.read_lines(kb) + samples.made_up_places(2100))
    logs = cluster.run(
        "train",
        documents,
        "--config",
        JOBS / "train.yaml",
        "--kb",
        kb,
        "--target",
        documents,
        "--model",
        tiny_model,
        "--out",
        folder / "model",
    )
    logs += cluster.run(
        "index", large, "--config", JOBS / "index.yaml", "--model", folder / "model", "--out", folder / "index"
    )
    job = cluster.run(
        "link",
        documents,
        "--config",
        JOBS / "link.yaml",
        "--index",
        folder / "index",
        "--out",
        folder / "links",
        "--no-wait",
    ).strip()
    wait_for(
        lambda: all(any("ray::ShardServer" in title(one) for one in family(node)) for node in cluster.nodes),
        "shards on both nodes",
    )
    logs += cluster.run("jobs", "logs", job, "--follow")
    assert cluster.run("jobs", "status", job).strip() == "SUCCEEDED" and job in cluster.run("jobs", "list")
    here = Linker.load(build_index(tmp_path, large, folder / "model")).link(
        pa.Table.from_pylist(samples.read_lines(documents))
    )
    assert samples.answers(folder / "links") == samples.answers(here)
    assert cluster.token not in logs + "".join(file.read_text() for file in folder.rglob("*.json"))


def test_what_goes_wrong_is_said_early_and_a_stopped_job_is_no_success(cluster, tmp_path, places_index):
    link = ["link", tmp_path / "gone.jsonl", "--index", places_index, "--out", tmp_path / "links"]
    assert "RAY_AUTH_TOKEN" in cluster.run(*link, code=1, RAY_AUTH_TOKEN="wrong")
    assert f"cannot see {tmp_path}/gone.jsonl" in cluster.run(*link, code=1)
    link[1] = samples.EXAMPLES / "documents.jsonl"
    client = cluster.start(*link)
    job = client.stdout.readline().split()[1].rstrip(".")
    assert cluster.run("jobs", "stop", job).strip() == "STOPPED"
    assert "ended as STOPPED" in client.communicate()[0] and client.returncode == 1


def test_a_few_faults(cluster, tmp_path):
    faults = Faults(cluster, tmp_path, seed=1)
    assert "the same rows in the same run" in faults.run("shard actor")
    assert "the same rows after one rerun" in faults.run("driver")
    assert "named the cause" in faults.run("damaged shard")


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine without a GPU")
def test_a_gpu_that_torch_cannot_use_is_an_error(cluster, tmp_path, tiny_model):
    cluster.add_node("--num-gpus=1", "--num-cpus=2")
    index = build_index(tmp_path, samples.EXAMPLES / "entities.jsonl", tiny_model)
    link = ["link", samples.EXAMPLES / "documents.jsonl", "--index", index, "--out", tmp_path / "links"]
    # Only the new node has room for such a worker.
    log = cluster.run(*link, "--cpus-per-worker", 2, code=1)
    assert "a share of its node's GPUs" in log and "--gpus-per-worker 0" in log
    log = cluster.run("check-gpu", code=1)
    assert "can use no GPU here" in log and "1 of 1 node(s) failed" in log
    cluster.lose_node()
