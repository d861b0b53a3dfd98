"""What labels gain, with the fast model and the real commands: python -m benchmarks.training DATA"""

import json
from pathlib import Path
from statistics import fmean

import typer

from benchmarks.commands import evaluate, mel_ray
from benchmarks.projection import parallel_file
from mel_ray.settings import FAST_MODEL
from recipes.workspace import DEFAULT_WORK, Workspace, markdown

_SPLITS = ("dev", "test")
_RUNS = {
    "nel, ranker only": ["--ranker-only"],
    "nel, 600 steps": ["--workers", 2, "--steps", 600],
    "bible, projected": ["--ranker-only"],
}


def _projected(space: Workspace, folder: Path) -> Path:
    """The English train split's labels, on the translations."""
    if not (out := folder / "projected.jsonl").exists():
        source = parallel_file(folder / "en.jsonl", space.documents("bible", "train"), ("start", "end", "entity"))
        target = parallel_file(folder / "others.jsonl", space.documents("bible", "unlabelled"), ("start", "end"))
        mel_ray("project", source, "--onto", target, "--out", out, "--model", FAST_MODEL)
    return out


def measure(space: Workspace, run: str) -> dict:
    name, folder = run.partition(",")[0], space.work / "training" / run.replace(", ", "-").replace(" ", "-")
    data, kb, model = space.data / name, space.kb_file(name), folder / "model"
    translations = [_projected(space, folder), "--target", data / "unlabelled"] if name == "bible" else []
    shared = ["--vector-cache", space.work / "vectors"]
    inputs = [data / "train", *translations, "--kb", kb, "--dev", data / "dev" / "en.jsonl.gz"]
    cost = mel_ray("train", *inputs, "--model", FAST_MODEL, "--out", model, *_RUNS[run], *shared)
    mel_ray("index", kb, "--model", model, "--out", folder / "index", *shared)
    measured = {"minutes": cost.seconds / 60, "report": json.loads((model / "_manifest.json").read_text())["report"]}
    for split in _SPLITS:
        mel_ray("link", data / split, "--index", folder / "index", "--out", folder / split)
        languages = evaluate(folder / split, data / split)["languages"]
        measured[split] = {lang: scores["accuracy"] for lang, scores in languages.items()}
    return measured


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None) -> None:
    space, rows = Workspace(data, work), []
    for run in only or _RUNS:
        measured = space.result(f"training/{run}", lambda: measure(space, run))
        for split in _SPLITS:
            others = [accuracy for lang, accuracy in measured[split].items() if lang != "en"]
            rows.append([run, split, measured[split]["en"], fmean(others) if others else "", measured["minutes"]])
    print(markdown(["", "split", "accuracy in English", "mean of the other languages", "minutes of training"], rows))


if __name__ == "__main__":
    typer.run(main)
