"""Jobs submitted to a head with no workers, under Ray's own autoscaler."""

import pyarrow as pa
import pytest

from mel_ray import Linker
from tests import samples
from tests.cluster import Cluster, family, kill, title, wait_for, why_not_isolated
from tests.conftest import build_index

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(reason := why_not_isolated()), reason=reason or "")]


def worker_nodes(cluster):
    return [raylet for raylet in cluster.processes("raylet/raylet") if "monitor.py" in title(raylet.parent())]


def test_a_job_starts_its_nodes_and_outlives_one(tmp_path, places):
    kb = samples.write_lines(tmp_path / "kb.jsonl", places)
    documents = samples.made_up_documents(places, 300)
    index, out = build_index(tmp_path, kb, "none"), tmp_path / "links"
    link = ["link", samples.write_lines(tmp_path / "in.jsonl", documents), "--index", index, "--out", out]
    with Cluster(autoscaled=True) as cluster:
        assert "holds 2 such worker(s)" in cluster.run(*link, "--workers", 3, code=1) and not worker_nodes(cluster)
        client = cluster.start(*link, "--no-survey", "--set", "part_kib=1")
        wait_for(lambda: list(out.glob("*.parquet")) or client.poll() is not None, "a first part")
        kill(family(worker_nodes(cluster)[0]))
        log = client.communicate(timeout=600)[0]
    assert client.returncode == 0 and "Waiting for the cluster to start nodes for 2 worker(s)" in log, log
    assert samples.answers(out) == samples.answers(Linker.load(index).link(pa.Table.from_pylist(documents)))
