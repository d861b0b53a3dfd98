"""Where linking's time goes, and what Ray adds, with the fast model: python -m benchmarks.stages DATA"""

import os
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
import torch
import typer

from benchmarks.commands import mel_ray
from benchmarks.speed import wikidata_index
from benchmarks.workspace import DEFAULT_WORK, Workspace, markdown, write_lines
from mel_ray import Linker, linker
from mel_ray.data.batches import mention_batches
from mel_ray.dense import int8
from mel_ray.dense.encoder import Encoder
from mel_ray.distributed import WORKER_ENVIRONMENT
from mel_ray.distributed.runtime import loading, use_threads
from mel_ray.index.catalog import Catalog
from mel_ray.names.spelling import SpellingModel
from mel_ray.ranking import passes
from mel_ray.ranking.ranker import Network

_SPLITS = ("dev", "test")
_STAGES = {
    "encoder: names": (Encoder, "names"),
    "encoder: context": (Encoder, "mentions"),
    "name model": (SpellingModel, "encode"),
    "search": (Catalog, "search"),
    "name features": (Catalog, "compare"),
    "other features of the first pass": (linker, "local_features"),
    "document features": (passes, "document_features"),
    "the ranker's networks": (Network, "forward"),
}


def _timed(function, spent: Counter, stage: str):
    def timed(*arguments):
        started, result = time.perf_counter(), function(*arguments)
        spent[stage] += time.perf_counter() - started
        return result

    return timed


class _LargeProducts:
    """The machine's int8 rate, sampled between batches: a shared machine's speed drifts by a tenth within minutes."""

    def __init__(self) -> None:
        self._products = {size: int8._Linear([torch.nn.Linear(size, size)]) for size in (512, 1024, 2048)}
        self._rates = defaultdict(list)

    def sample(self) -> None:
        for size, multiply in self._products.items():
            multiply(rows := np.ones((2048, size), np.uint8))
            started = time.perf_counter()
            multiply(rows)
            self._rates[size].append(2 * rows.size * size / (time.perf_counter() - started))

    def rates(self) -> dict[str, float]:
        return {"sustained": max(map(median, self._rates.values())), "best": max(map(max, self._rates.values()))}


def _in_one_process(space: Workspace, index: Path, cores: int) -> dict:
    """The encoder's work is its weights' products alone: tokenising and attention count only as time."""
    use_threads(cores)
    documents = [one for split in _SPLITS for one in space.documents("wikipedia", split)]
    with loading():
        own = Linker.load(index)
    own.link_text("The Danube flows through Vienna.", spans=[(4, 10)])
    spent, tokens, transformer = Counter(), [], own.encoder.transformer
    for stage, (holder, name) in _STAGES.items():
        setattr(holder, name, _timed(getattr(holder, name), spent, stage))
    transformer.register_forward_pre_hook(
        lambda _, __, given: tokens.append(int(given["attention_mask"].sum())), with_kwargs=True
    )
    products, config, mentions, seconds = _LargeProducts(), transformer.config, 0, 0.0
    for batch in mention_batches(documents):
        started = time.perf_counter()
        mentions += len(own.link_documents(batch))
        seconds += time.perf_counter() - started
        products.sample()
    weights = config.num_hidden_layers * config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size)
    tokens_a_second = sum(tokens) / (spent["encoder: names"] + spent["encoder: context"])
    return {
        "mentions": mentions,
        "seconds": seconds,
        "stages": spent | Counter({"the rest": seconds - spent.total()}),
        "tokens": tokens_a_second,
        "encoder": 2 * weights * tokens_a_second,
    } | products.rates()


def _measure(space: Workspace, index: Path, cores: int) -> dict:
    """Starting is the time of the same command on one mention."""
    os.sched_setaffinity(0, range(cores))
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        result = fresh.submit(_in_one_process, space, index, cores).result()
    folder, mention = space.work / "stages", {"id": "1", "text": "Oslo", "mentions": [{"start": 0, "end": 4}]}
    inputs = {
        "start": [write_lines(folder / "one.jsonl", [mention])],
        "whole": [space.data / "wikipedia" / split for split in _SPLITS],
    }
    return result | {
        name: mel_ray("link", *files, "--index", index, "--out", folder / "links", "--overwrite").seconds
        for name, files in inputs.items()
    }


def main(data: Path, work: Path = DEFAULT_WORK) -> None:
    space = Workspace(data, work)
    index = wikidata_index(space)
    os.environ.update(WORKER_ENVIRONMENT)
    runs = {n: space.result(f"stages/cores-{n}", lambda n=n: _measure(space, index, n)) for n in (1, 2)}
    one = runs[1]
    rows = [[name, round(1e6 * own / one["mentions"]), own / one["seconds"]] for name, own in one["stages"].items()]
    print(markdown([f"{one['mentions']:,} mentions on one core", "µs a mention", "share"], rows))
    print(f"Encoder: {one['tokens']:.0f} tokens a second, {one['encoder'] / 1e9:.0f} GOPS.")
    for rate in ("sustained", "best"):
        print(f"That is {one['encoder'] / one[rate]:.1%} of a large product's {rate} {one[rate] / 1e9:.0f} GOPS.")
    rows = [
        [cores, own["seconds"], own["whole"], own["start"], (own["whole"] - own["start"]) / own["seconds"] - 1]
        for cores, own in runs.items()
    ]
    print(markdown(["cores", "Linker, s", "link, s", "of which starting", "Ray's cost"], rows))


if __name__ == "__main__":
    typer.run(main)
