"""Training the fast model on `bible`'s English labels, with the real commands: python -m benchmarks.training DATA"""

from pathlib import Path
from statistics import fmean

import typer

from benchmarks.accuracy import by_default, link_and_score
from benchmarks.commands import mel_ray
from benchmarks.critic import UNTRAINED, dense_scores, run
from benchmarks.training_runs import TARGETS
from mel_ray.encoder.folders import load_for_inference
from mel_ray.model.folder import Model
from mel_ray.settings import FAST_MODEL
from recipes.workspace import DEFAULT_WORK, Workspace, markdown


def _train(space: Workspace, model: Path) -> dict:
    bible = space.data / "bible"
    return mel_ray(
        "train", bible / "train", "--kb", space.kb_file("bible"), "--target", bible / "unlabelled",
        "--dev", bible / "dev" / "en.jsonl.gz", "--model", FAST_MODEL, "--workers", 2, "--steps", 200, "--out", model,
    )._asdict()  # fmt: skip


def _row(name: str, languages: dict, measure: str) -> list:
    scores = [languages[lang][measure] for lang in TARGETS]
    return [name, languages["en"][measure], *scores, fmean(scores)]


def main(data: Path, work: Path = DEFAULT_WORK) -> None:
    space, model = Workspace(data, work), work / "training" / "model"
    cost = space.result("training/cost", lambda: _train(space, model))
    dense = space.result(
        "training/dense",
        lambda: dense_scores(space, load_for_inference(Model.named(str(model)).encoder_files(), "auto"))[0],
    )
    linked = space.result("training/linked", lambda: link_and_score(space, "bible", "trained-encoder", model))
    rows = [
        _row("dense recall@1, untrained", run(space, UNTRAINED, 0)["test"], "recall_at_1"),
        _row("dense recall@1, trained", dense["test"], "recall_at_1"),
        _row("linking accuracy, untrained", by_default(space, "bible", "minilm")["languages"], "accuracy"),
        _row("linking accuracy, trained", linked["languages"], "accuracy"),
    ]
    print(markdown(["", "en", *TARGETS, "mean without en"], rows))
    print(f"train: {cost['seconds']:.0f} s, at most {cost['peak_gib']:.1f} GiB")
    print(f"calibration error after train: {linked['overall']['calibration_error']:.3f}")


if __name__ == "__main__":
    typer.run(main)
