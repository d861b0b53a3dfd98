"""Where linking's time goes, and what Ray adds, with the fast model: python -m benchmarks.stages DATA"""

import cProfile
import pstats
import time
from pathlib import Path

import numpy as np
import torch
import typer

from benchmarks.accuracy import built_index
from benchmarks.commands import mel_ray
from benchmarks.workspace import DEFAULT_WORK, Workspace, markdown, write_lines
from mel_ray import Linker
from mel_ray.data.batches import mention_batches
from mel_ray.dense import int8
from mel_ray.dense.encoder import Encoder
from mel_ray.index.catalog import Catalog
from mel_ray.names.spelling import SpellingModel
from mel_ray.ranking.document_features import document_features
from mel_ray.ranking.local_features import local_features
from mel_ray.ranking.ranker import Network
from mel_ray.settings import FAST_MODEL

_SPLITS = ("dev", "test")
_STAGES = {
    "encoder: names": Encoder.names,
    "encoder: context": Encoder.mentions,
    "name model": SpellingModel.encode,
    "search": Catalog.search,
    "name features": Catalog.compare,
    "other features of the first pass": local_features,
    "document features": document_features,
    "the ranker's networks": Network.forward,
}


def _in_one_process(space: Workspace, index: Path) -> dict:
    documents, linker = [one for split in _SPLITS for one in space.documents("wikipedia", split)], Linker.load(index)
    linker.link_documents(space.documents("wikipedia", "train")[:1])
    profile, started = cProfile.Profile(), time.perf_counter()
    profile.runcall(linker.link_documents, documents)
    seconds, spent = time.perf_counter() - started, pstats.Stats(profile).stats
    codes = {name: function.__code__ for name, function in _STAGES.items()}
    stages = {name: spent[code.co_filename, code.co_firstlineno, code.co_name][3] for name, code in codes.items()}
    return {"seconds": seconds, "stages": stages | {"the rest": seconds - sum(stages.values())}}


def _on_ray(space: Workspace, index: Path) -> dict:
    """Starting is the time of the same command on one mention."""
    folder, mention = space.work / "stages", {"id": "1", "text": "Oslo", "mentions": [{"start": 0, "end": 4}]}
    inputs = {
        "start": [write_lines(folder / "one.jsonl", [mention])],
        "whole": [space.data / "wikipedia" / split for split in _SPLITS],
    }
    return {
        name: mel_ray("link", *files, "--index", index, "--out", folder / "links", "--overwrite").seconds
        for name, files in inputs.items()
    }


def _multiply_rate() -> float:
    """Operations a second of the best of some large int8 products."""
    rates = []
    for size in (512, 1024, 2048) * 5:
        multiply, rows = int8._Linear([torch.nn.Linear(size, size)]), np.ones((2048, size), np.uint8)
        multiply(rows)
        started = time.perf_counter()
        multiply(rows)
        rates.append(2 * rows.size * size / (time.perf_counter() - started))
    return max(rates)


def _encoder_rate(space: Workspace, index: Path) -> dict:
    """On one thread, as a worker runs it. Tokenising counts as time, and padding and attention as no work."""
    torch.set_num_threads(1)
    linker, tokens = Linker.load(index), []
    batches = list(mention_batches(space.documents("wikipedia", "dev")[::2]))
    linker.link_documents(batches.pop())
    transformer, profile = linker.encoder.transformer, cProfile.Profile()
    transformer.register_forward_pre_hook(
        lambda _, __, given: tokens.append(given["attention_mask"].sum()), with_kwargs=True
    )
    profile.runcall(linker.link_documents, [document for batch in batches for document in batch])
    spent = pstats.Stats(profile).stats
    seconds = sum(
        own[3]
        for (file, _, name), own in spent.items()
        if file.endswith("encoder.py") and name in ("names", "mentions")
    )
    config = transformer.config
    a_token = (
        2 * config.num_hidden_layers * config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size)
    )
    return {
        "tokens": int(sum(tokens)) / seconds,
        "encoder": a_token * int(sum(tokens)) / seconds,
        "best": _multiply_rate(),
    }


def main(data: Path, work: Path = DEFAULT_WORK) -> None:
    space = Workspace(data, work)
    index = built_index(space, "wikidata", "minilm", FAST_MODEL)
    alone = space.result("stages/alone", lambda: _in_one_process(space, index))
    ray = space.result("stages/ray", lambda: _on_ray(space, index))
    rates = space.result("stages/encoder", lambda: _encoder_rate(space, index))
    print(
        markdown(["stage", "share"], [[name, f"{own / alone['seconds']:.0%}"] for name, own in alone["stages"].items()])
    )
    print(f"Linker: {alone['seconds']:.0f} s. On Ray: {ray['whole']:.0f} s, of which {ray['start']:.0f} s to start.")
    print(
        f"Encoder: {rates['tokens']:.0f} tokens a second, {rates['encoder'] / 1e9:.0f} of the "
        f"{rates['best'] / 1e9:.0f} GOPS of a large product ({rates['encoder'] / rates['best']:.0%})."
    )


if __name__ == "__main__":
    typer.run(main)
