"""Jobs submitted to a head with no workers, under Ray's own autoscaler."""

import pyarrow as pa
import pytest

from mel_ray import Linker
from tests import samples
from tests.cluster import Cluster, family, kill, title, wait_for, why_not_isolated
from tests.conftest import build_index

WAITING = "Waiting for the cluster to start nodes"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(reason := why_not_isolated()), reason=reason or "")]


def worker_nodes(cluster):
    return [raylet for raylet in cluster.processes("raylet/raylet") if "monitor.py" in title(raylet.parent())]


def test_each_job_starts_its_nodes_and_link_outlives_one(tmp_path, tiny_model):
    places = samples.made_up_places(2100)  # Fewer would be encoded on the head.
    kb, documents = samples.write_lines(tmp_path / "kb.jsonl", places), samples.made_up_documents(places, 300)
    labels = samples.write_lines(tmp_path / "labels.jsonl", documents[:30])
    model, index, out = (tmp_path / name for name in ("model", "index", "links"))
    train = ["train", labels, "--kb", kb, "--model", tiny_model, "--out", model, "--steps", 2]
    link = ["link", samples.write_lines(tmp_path / "in.jsonl", documents), "--index", index, "--out", out]
    with Cluster(autoscaled=True) as cluster:
        assert "holds 2 such worker(s)" in cluster.run(*train, "--workers", 3, code=1) and not worker_nodes(cluster)
        for job in (train, ["index", kb, "--model", model, "--out", index]):
            assert WAITING in cluster.run(*job)
            wait_for(lambda: not worker_nodes(cluster), "idle nodes to stop")
        client = cluster.start(*link, "--no-survey", "--set", "part_kib=1")
        wait_for(lambda: list(out.glob("*.parquet")) or client.poll() is not None, "a first part")
        kill(family(worker_nodes(cluster)[0]))
        log = client.communicate(timeout=600)[0]
    assert client.returncode == 0 and f"{WAITING} for 2 worker(s)" in log, log
    here = Linker.load(build_index(tmp_path / "here", kb, model)).link(pa.Table.from_pylist(documents))
    assert samples.answers(out) == samples.answers(here)
