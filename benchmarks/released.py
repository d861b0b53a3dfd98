"""`index` and `import wikipedia` beside those of 0.1.0: python -m benchmarks.released DATA [--every N]"""

import subprocess
import tempfile
from itertools import islice
from pathlib import Path

import typer

from benchmarks.commands import mel_ray
from benchmarks.importers import import_rate
from mel_ray.settings import FAST_MODEL
from recipes.workspace import DEFAULT_WORK, Workspace, markdown, write_lines

_RELEASED = "4c9c98a"


def _indexing(kb: Path, precision: str, checkout: Path | None) -> float:
    with tempfile.TemporaryDirectory(dir=kb.parent) as out:
        settings = "--model", FAST_MODEL, "--set", f"precision={precision}"
        return mel_ray("index", kb, "--out", out, *settings, checkout=checkout).seconds


def main(data: Path, work: Path = DEFAULT_WORK, every: int = 1) -> None:
    """It indexes every so-manieth entity of `wikidata`."""
    space = Workspace(data.resolve(), work.resolve())
    (old := space.work / _RELEASED).mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x"], input=subprocess.check_output(["git", "archive", _RELEASED]), cwd=old, check=True)
    entities = islice(space.entities("wikidata"), 0, None, every)
    kb = write_lines(space.work / "kbs" / f"wikidata-every-{every}.jsonl", (one.fields() for one in entities))
    measures = {
        f"index {kb.stem}, float32": lambda checkout: _indexing(kb, "float32", checkout),
        f"index {kb.stem}, by default": lambda checkout: _indexing(kb, "auto", checkout),
        "import wikipedia, for 100 MB": lambda checkout: 100 / import_rate(space, "wikipedia", checkout)["rate"],
    }
    # The first run compiles the kernels.
    small = write_lines(kb.with_stem("few"), (one.fields() for one in islice(space.entities("wikidata"), 100)))
    space.result("released/compiled", lambda: [_indexing(small, "auto", checkout) for checkout in (old, None)])
    rows = []
    for name, measure in measures.items():
        before, now = (space.result(f"released/{name}-{bool(at)}", lambda: measure(at)) for at in (old, None))
        rows.append([name, round(before), round(now), f"{before / now:.1f}"])
    print(markdown(["seconds", "0.1.0", "now", "times as fast"], rows))


if __name__ == "__main__":
    typer.run(main)
