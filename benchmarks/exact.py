"""The default settings against the slow, exact ones, with the fast model: python -m benchmarks.exact DATA"""

from pathlib import Path
from statistics import fmean

import typer

from benchmarks.workspace import BENCHMARKS, DEFAULT_WORK, Workspace, markdown
from mel_ray import Linker
from mel_ray.refit.dev import accuracy_by_language


def _accuracy(space: Workspace, benchmark: str, indexing: dict, linking: dict) -> float:
    name, kb = BENCHMARKS[benchmark]
    linker = Linker.load(str(space.index(kb, "minilm", **indexing).place), **linking)
    return fmean(accuracy_by_language(linker, space.documents(name, "test")).values())


def _compare(space: Workspace, benchmark: str) -> dict:
    # Encoding all of `wikidata` in float32 would take half an hour more, so its own vectors are the int8 encoder's.
    entities = {} if BENCHMARKS[benchmark][1].startswith("wikidata") else {"precision": "float32"}
    exact = entities | {"search": "exact"}, {"precision": "float32", "context": "all"}
    return {"default": _accuracy(space, benchmark, {}, {}), "exact": _accuracy(space, benchmark, *exact)}


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None) -> None:
    space, rows = Workspace(data, work), []
    for benchmark in only or BENCHMARKS:
        scores = space.result(f"exact/{benchmark}", lambda: _compare(space, benchmark))  # noqa: B023
        rows.append([benchmark, *scores.values(), scores["default"] - scores["exact"]])
    print(markdown(["benchmark", "default", "exact", "difference"], rows))


if __name__ == "__main__":
    typer.run(main)
