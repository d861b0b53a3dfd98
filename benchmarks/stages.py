"""Where linking's time goes, on one core: python -m benchmarks.stages DATA [--encoder labse] [--kb SET]"""

from pathlib import Path

import typer

from mel_ray import Linker
from mel_ray.process import use_threads
from mel_ray.records.sample import Sample
from recipes.workspace import DEFAULT_WORK, Workspace, markdown


def _measure(space: Workspace, encoder: str, kb: str) -> dict[str, float]:
    """In µs a mention. Another linker takes the survey, so that this one's cache is cold."""
    place, documents = space.index(kb, encoder).place.path, space.documents("wikipedia", "dev")
    survey = Linker.load(place).survey_sample(Sample(documents))
    use_threads(1)
    linker = Linker.load(place)
    mentions = len(linker.link_documents(documents, survey))
    return {stage: 1e6 * seconds / mentions for stage, seconds in linker.timer.seconds.items()}


def main(data: Path, work: Path = DEFAULT_WORK, encoder: str = "minilm", kb: str = "wikidata") -> None:
    space = Workspace(data, work)
    stages = space.result(f"stages/{kb}-{encoder}", lambda: _measure(space, encoder, kb))
    rows = sorted([*stages.items(), ("in all", sum(stages.values()))], key=lambda row: -row[1])
    print(markdown(["stage", "µs a mention"], [(stage, round(spent)) for stage, spent in rows]))


if __name__ == "__main__":
    typer.run(main)
