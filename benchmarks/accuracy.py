"""Test accuracy through the real commands: python -m benchmarks.accuracy DATA"""

from pathlib import Path

import typer

from benchmarks.commands import evaluate, mel_ray
from recipes.workspace import BENCHMARKS, DEFAULT_WORK, ENCODERS, Workspace, markdown

TRAINED = ("bible", "wikipedia", "hipe")
_WITH_TARGET_TEXT = ("bible",)


def built_index(space: Workspace, kb: str, name: str, model: str | Path) -> Path:
    index = space.work / "accuracy" / f"index-{kb}-{name}"
    mel_ray("index", space.kb_file(kb), "--out", index, "--model", model, "--vector-cache", space.work / "vectors")
    return index


def link_and_score(space: Workspace, benchmark: str, name: str, model: str | Path) -> dict:
    documents, kb = BENCHMARKS[benchmark]
    links, test = space.work / "accuracy" / f"links-{benchmark}-{name}", space.data / documents / "test"
    mel_ray("link", test, "--index", built_index(space, kb, name, model), "--out", links)
    return evaluate(links, test)


def by_default(space: Workspace, benchmark: str, encoder: str) -> dict:
    return space.result(
        f"accuracy/{benchmark}-{encoder}", lambda: link_and_score(space, benchmark, encoder, ENCODERS[encoder])
    )


def after_training(space: Workspace, benchmark: str) -> dict:
    def measure() -> dict:
        model, kb = space.work / "accuracy" / f"model-{benchmark}", space.kb_file(BENCHMARKS[benchmark][1])
        train, cache = space.data / benchmark / "train", space.work / "vectors"
        target = ["--target", space.data / benchmark / "unlabelled"] if benchmark in _WITH_TARGET_TEXT else []
        cost = mel_ray("train", train, "--kb", kb, "--out", model, "--ranker-only", "--vector-cache", cache, *target)
        return link_and_score(space, benchmark, f"trained-{benchmark}", model) | {"train_seconds": cost.seconds}

    return space.result(f"accuracy/{benchmark}-trained", measure)


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None, train: bool = True) -> None:
    space, rows = Workspace(data, work), []
    for benchmark in only or BENCHMARKS:
        default = by_default(space, benchmark, "labse")
        mean = default["mean_of_languages"]
        row = [benchmark, mean["baselines"]["exact_name"], mean["accuracy"], default["overall"]["calibration_error"]]
        trained = after_training(space, benchmark) if train and benchmark in TRAINED else None
        row += (
            [trained["mean_of_languages"]["accuracy"], trained["overall"]["calibration_error"]] if trained else ["", ""]
        )
        rows.append(row)
        if trained:
            print(
                benchmark,
                "after train:",
                {lang: round(own["accuracy"], 3) for lang, own in trained["languages"].items()},
            )
    print(
        markdown(
            ["benchmark", "exact name", "default", "its calibration error", "after train", "its calibration error"],
            rows,
        )
    )


if __name__ == "__main__":
    typer.run(main)
