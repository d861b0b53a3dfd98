"""Where linking's time goes, with the fast model on one core: python -m benchmarks.stages DATA"""

from pathlib import Path

import typer

from benchmarks.speed import wikidata_index
from mel_ray import Linker
from mel_ray.process import use_threads
from recipes.workspace import DEFAULT_WORK, Workspace, markdown


def _measure(space: Workspace) -> dict:
    use_threads(1)
    linker = Linker.load(wikidata_index(space))
    linker.link_text("The Danube flows through Vienna.", spans=[(4, 10)])
    linker.timer.seconds.clear()
    links = linker.link_documents([*space.documents("wikipedia", "dev"), *space.documents("wikipedia", "test")])
    return {"mentions": len(links), "stages": linker.timer.seconds}


def main(data: Path, work: Path = DEFAULT_WORK) -> None:
    space = Workspace(data, work)
    result = space.result("stages", lambda: _measure(space))
    mentions, stages = result["mentions"], result["stages"]
    rows = [[name, round(1e6 * spent / mentions), spent / sum(stages.values())] for name, spent in stages.items()]
    print(markdown([f"{mentions:,} mentions", "µs a mention", "share"], sorted(rows, key=lambda row: -row[1])))


if __name__ == "__main__":
    typer.run(main)
