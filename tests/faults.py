"""Breaks jobs on a two-node cluster at seeded moments: python -m tests.faults --count 40 --seed 0

Each job must end, after at most one rerun, with the undisturbed job's result or with an error that names the cause.
"""

import random
import shutil
import tempfile
import time
from functools import cached_property, partial
from pathlib import Path

import pyarrow.parquet as pq
import torch
import typer
from safetensors.torch import load_file

from tests import samples
from tests.cluster import S3_PORT, Cluster, kill, wait_for, why_not_isolated
from tests.conftest import build_index

FAULTS = (
    "link worker",
    "driver",
    "shard actor",
    "node",
    "full disk",
    "damaged shard",
    "S3 errors",
    "train worker",
    "train driver",
)
_VICTIMS = {
    "link worker": "ray::MapWorker",
    "shard actor": "ray::ShardServer",
    "driver": "mel_ray submitted",
    "train driver": "mel_ray submitted",
    "train worker": "ray::RayTrainWorker",
}


class Faults:
    def __init__(self, cluster, folder, seed):
        self.cluster, self.folder, self.rng, self._runs = cluster, folder, random.Random(seed), 0
        places = samples.made_up_places(400)
        self.documents = samples.write_lines(folder / "documents.jsonl", samples.made_up_documents(places, 2500))
        self.labelled = samples.write_lines(folder / "labelled.jsonl", samples.made_up_documents(places, 40))
        self.index = build_index(folder, places, shards=2)

    def _out(self):
        self._runs += 1
        return self.folder / f"out-{self._runs}"

    def _link(self, out, index=None, mode="mapped"):
        settings = ["--set", "part_kib=8", "--set", f"shard_mode={mode}"]
        return ["link", self.documents, "--index", index or self.index, "--out", out, *settings]

    def _train(self, out):
        settings = ["--steps", 90, "--set", "checkpoint_every=15", "--workers", 2]
        return [
            "train",
            self.labelled,
            "--kb",
            self.folder / "entities.jsonl",
            "--model",
            self._encoder,
            "--out",
            out,
            *settings,
        ]

    @cached_property
    def _encoder(self):
        return samples.tiny_encoder(self.folder / "encoder")

    @cached_property
    def undisturbed_links(self):
        import pyarrow as pa

        from mel_ray import Linker

        documents = pa.Table.from_pylist(samples.read_lines(self.documents))
        return samples.answers(Linker.load(self.index).survey(documents).link(documents))

    @cached_property
    def _undisturbed_weights(self):
        self.cluster.run(*self._train(out := self._out()))
        return load_file(next(out.rglob("model.safetensors")))

    def _finish(self, client, command):
        output = client.communicate(timeout=600)[0]
        assert "Traceback" not in output, output
        if client.returncode:
            self.cluster.run(*command)
        return "after one rerun" if client.returncode else "in the same run"

    def _strike(self, fault):
        if fault == "node":
            self.cluster.lose_node()
            self.cluster.add_node()
        else:
            victims = self.cluster.processes(_VICTIMS[fault])
            kill(victims if fault.endswith("driver") else [self.rng.choice(victims)])
            assert victims

    def _during_link(self, fault):
        out, parts = self._out(), self.rng.randint(1, 40)
        command = self._link(out, mode="actors" if fault in ("shard actor", "node") else "mapped")
        client = self.cluster.start(*command)
        wait_for(lambda: len(list(out.glob("*.parquet"))) >= parts or client.poll() is not None, "parts")
        assert not (out / "_manifest.json").exists() and client.poll() is None, client.communicate()[0]
        self._strike(fault)
        assert 0 < len(pq.read_table(out)) <= len(self.undisturbed_links)
        ended = self._finish(client, command)
        assert samples.answers(out) == self.undisturbed_links
        return f"killed after {parts} parts; the same rows {ended}"

    def _during_training(self, fault):
        expected, out, delay = self._undisturbed_weights, self._out(), self.rng.uniform(0, 2)
        client = self.cluster.start(*self._train(out))
        wait_for(lambda: list(out.glob("_runs/*/encoder/checkpoint_2*")), "a checkpoint")
        time.sleep(delay)
        self._strike(fault)
        ended = self._finish(client, self._train(out))
        torch.testing.assert_close(load_file(next(out.rglob("model.safetensors"))), expected)
        return f"killed {delay:.1f} s after a checkpoint; the same weights {ended}"

    def _on_a_full_disk(self):
        disk, kib = self._out(), self.rng.randrange(40, 300)
        disk.mkdir()
        self.cluster.shell("mount", "-t", "tmpfs", "-o", f"size={kib}k", "tmpfs", disk)
        output = self.cluster.run(*self._link(disk / "links"), code=1)
        assert "No space left on device" in output and "Traceback" not in output, output
        self.cluster.shell("mount", "-o", "remount,size=64m", disk)
        self.cluster.run(*self._link(disk / "links"))
        self.cluster.shell("cp", "-r", disk / "links", copy := self._out())
        assert samples.answers(copy) == self.undisturbed_links
        return f"full at {kib} KiB; named the cause, and the same rows after one rerun"

    def _on_a_failing_store(self):
        (bucket := self._out()).mkdir()
        shutil.copy(self.documents, bucket)
        store = self.cluster.start_module("tests.s3_store", S3_PORT, bucket, self.rng.random())
        try:
            assert store.stdout.readline() == "ready\n"
            command = ["link", f"s3://bucket/{self.documents.name}", *self._link("s3://bucket/links")[2:]]
            ended = self._finish(self.cluster.start(*command), command)
        finally:
            outage = store.communicate()[0].strip()
        assert samples.answers(bucket / "links") == self.undisturbed_links
        return f"a tenth of the requests failed, with {outage}; the same rows {ended}"

    def _with_a_damaged_shard(self):
        index = shutil.copytree(self.index, self._out())
        file, missing = self.rng.choice(sorted(index.glob("shards/*/*"))), self.rng.random() < 0.5
        file.unlink() if missing else file.write_bytes(file.read_bytes()[: self.rng.randrange(100)])
        cause = f"{file} is {'missing' if missing else 'truncated'}"
        assert cause in (output := self.cluster.run(*self._link(self._out(), index), code=1)), output
        return f"named the cause: {cause.rpartition('/')[2]}"

    def run(self, fault):
        others = {
            "train worker": partial(self._during_training, fault),
            "train driver": partial(self._during_training, fault),
            "S3 errors": self._on_a_failing_store,
            "full disk": self._on_a_full_disk,
            "damaged shard": self._with_a_damaged_shard,
        }
        return others[fault]() if fault in others else self._during_link(fault)


def main(count: int = 40, seed: int = 0):
    if reason := why_not_isolated():
        raise SystemExit(f"Cannot run: {reason}")
    with Cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        faults = Faults(cluster, Path(folder), seed)
        for number in range(count):
            fault, started = FAULTS[number % len(FAULTS)], time.monotonic()
            print(f"{number + 1:2} {fault:14} {faults.run(fault)} ({time.monotonic() - started:.0f} s)", flush=True)
    print(f"All {count} faults ended well.")


if __name__ == "__main__":
    typer.run(main)
