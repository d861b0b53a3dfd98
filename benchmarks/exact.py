"""The default settings against the slow, exact ones, with the fast model: python -m benchmarks.exact DATA"""

from pathlib import Path

import typer

from benchmarks.accuracy import built_index, by_default
from benchmarks.commands import evaluate, mel_ray
from benchmarks.workspace import BENCHMARKS, DEFAULT_WORK, Workspace, markdown
from mel_ray.settings import FAST_MODEL

_FLOAT32 = ("--set", "precision=float32")


def _exactly(space: Workspace, benchmark: str, all_in_float32: bool) -> dict:
    documents, kb = BENCHMARKS[benchmark]
    precision = _FLOAT32 if all_in_float32 or not kb.startswith("wikidata") else ()
    name = "minilm-exact-float32" if precision else "minilm-exact"
    index = built_index(space, kb, name, FAST_MODEL, "--set", "search=exact", *precision)
    links, test = space.work / "accuracy" / f"links-{benchmark}-{name}", space.data / documents / "test"
    mel_ray("link", test, "--index", index, "--out", links, "--set", "context=all", *_FLOAT32)
    return evaluate(links, test)


def main(data: Path, work: Path = DEFAULT_WORK, all_in_float32: bool = False) -> None:
    """Without `all_in_float32`, which takes half an hour more, `wikidata`'s own vectors come from the int8 encoder."""
    space, rows = Workspace(data, work), []
    for benchmark in BENCHMARKS:
        name = f"exact/{benchmark}{'-float32' * all_in_float32}"
        exact = space.result(name, lambda: _exactly(space, benchmark, all_in_float32))  # noqa: B023
        fast, slow = (own["mean_of_languages"]["accuracy"] for own in (by_default(space, benchmark, "minilm"), exact))
        rows.append([benchmark, fast, slow, fast - slow])
    print(markdown(["benchmark", "default", "exact", "difference"], rows))


if __name__ == "__main__":
    typer.run(main)
