"""The default settings against the slow, exact ones: python -m benchmarks.exact DATA [--encoder minilm]"""

from functools import partial
from pathlib import Path
from statistics import fmean

import typer

from mel_ray import Linker
from mel_ray.index.sharded import ShardedIndex
from mel_ray.model.folder import Model
from mel_ray.settings import LinkOptions
from mel_ray.training.dev import accuracy_by_language
from recipes.workspace import BENCHMARKS, DEFAULT_WORK, ENCODERS, Workspace, markdown


def _accuracy(space: Workspace, encoder: str, benchmark: str, indexing: dict, linking: dict) -> float:
    name, kb = BENCHMARKS[benchmark]
    index = ShardedIndex.mapped(space.index(kb, encoder, **indexing))
    linker = Linker(Model.named(ENCODERS[encoder]), index, LinkOptions(**linking))
    return fmean(accuracy_by_language(linker, space.documents(name, "test")).values())


def _compare(space: Workspace, encoder: str, benchmark: str) -> dict:
    # Encoding all of `wikidata` in float32 would take hours, so its own vectors are the int8 encoder's.
    entities = {} if BENCHMARKS[benchmark][1].startswith("wikidata") else {"precision": "float32"}
    exact = entities | {"search": "exact"}, {"precision": "float32", "context": "all"}
    return {
        "default": _accuracy(space, encoder, benchmark, {}, {}),
        "exact": _accuracy(space, encoder, benchmark, *exact),
    }


def main(data: Path, work: Path = DEFAULT_WORK, encoder: str = "labse", only: list[str] | None = None) -> None:
    space, rows = Workspace(data, work), []
    for benchmark in only or BENCHMARKS:
        scores = space.result(f"exact/{benchmark}-{encoder}", partial(_compare, space, encoder, benchmark))
        rows.append([benchmark, *scores.values(), scores["default"] - scores["exact"]])
    print(markdown(["benchmark", "default", "exact", "difference"], rows))


if __name__ == "__main__":
    typer.run(main)
