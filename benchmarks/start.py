"""How long a small job takes: python -m benchmarks.start"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import typer

from benchmarks.commands import MEL_RAY
from mel_ray.model.hub import model_files
from recipes.workspace import ENCODERS, markdown

_EXAMPLES = Path(__file__).parents[1] / "examples"
_ONLY_LOADING = """
import sys, torch
from transformers import AutoModel, AutoTokenizer
tokenizer, model = AutoTokenizer.from_pretrained(sys.argv[1]), AutoModel.from_pretrained(sys.argv[1])
with torch.no_grad():
    model(**tokenizer("Marie Curie was born in Warsaw.", return_tensors="pt"))
"""


def _seconds(*command) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def _round(model: str) -> tuple[float, float, float]:
    link = [*MEL_RAY, "link", _EXAMPLES / "documents.jsonl", "--kb", _EXAMPLES / "entities.jsonl", "--model", model]
    with tempfile.TemporaryDirectory() as out:
        return (
            _seconds(sys.executable, "-c", _ONLY_LOADING, model_files(model)),
            _seconds(*link, "--out", f"{out}/here"),
            _seconds(*link, "--out", f"{out}/on-ray", "--workers", "1"),
        )


def main(rounds: int = 3) -> None:
    rows = []
    for name in ("minilm", "labse"):
        script, here, on_ray = map(median, zip(*(_round(ENCODERS[name]) for _ in range(rounds)), strict=True))
        rows.append([name, script, here, here / script, on_ray])
    print(markdown(["seconds", "only loading the model", "the example", "ratio", "with --workers 1"], rows))


if __name__ == "__main__":
    typer.run(main)
