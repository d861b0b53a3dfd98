"""What `train` gains with no labels, with the fast model: python -m benchmarks.without_labels DATA"""

from pathlib import Path

import typer

from benchmarks.commands import mel_ray
from benchmarks.training_runs import as_record
from benchmarks.unseen import Labels
from mel_ray import Linker
from mel_ray.records.sample import Sample
from mel_ray.settings import FAST_MODEL
from recipes.workspace import DEFAULT_WORK, Workspace, markdown, write_lines

_TARGETS = {"hpo": "train", "skills": "dev", "abt-buy": "train"}


def _scores(space: Workspace, name: str, split: str, index: str) -> dict[str, float]:
    """For `hpo`, of the seven languages that its knowledge base is not in."""
    documents = [document for document in space.documents(name, split) if name != "hpo" or document.lang != "en"]
    (linker := Linker.load(index)).survey_sample(Sample(documents))
    return Labels(space, name, split, documents).of_links(linker.link_documents(documents))


def measure(space: Workspace, name: str, split: str, workers: int) -> list[float]:
    folder, kb = space.work / "without-labels" / name, space.kb_file(name)
    unlabelled = map(as_record, space.documents(name, _TARGETS[name]))
    target, cache = write_lines(folder / "target.jsonl", unlabelled), ["--vector-cache", space.work / "vectors"]
    shared = ["--workers", workers, *cache]
    cost = mel_ray("train", "--kb", kb, "--target", target, "--model", FAST_MODEL, "--out", folder / "model", *shared)
    mel_ray("index", kb, "--model", folder / "model", "--out", folder / "index", *shared)
    before, after = (
        _scores(space, name, split, str(index)) for index in (space.index(name, "minilm").place, folder / "index")
    )
    return [before["first"], after["first"], before["accuracy"], after["accuracy"], cost.seconds / 60]


def main(
    data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None, split: str = "test", workers: int = 2
) -> None:
    space = Workspace(data, work)
    rows = [
        [name, *space.result(f"without-labels/{name}-{split}", lambda: measure(space, name, split, workers))]
        for name in only or _TARGETS
    ]
    print(markdown(["", "first, before", "after", "accuracy, before", "after", "minutes of training"], rows))


if __name__ == "__main__":
    typer.run(main)
