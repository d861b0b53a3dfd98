"""The rates of indexing, updating, the default model, raw text and training: python -m benchmarks.rates DATA"""

import re
import shutil
import subprocess
import time
from pathlib import Path

import typer

from benchmarks.commands import MEL_RAY, mel_ray
from benchmarks.speed import indexing, linking, wikidata_index
from mel_ray import Linker
from mel_ray.settings import FAST_MODEL, Recipe
from recipes.workspace import DEFAULT_WORK, ENCODERS, Workspace, write_lines

_STEPS = 40


def _updating(space: Workspace) -> dict:
    """Adds a hundred of `bible`'s people to a copy of the index, and links their names."""
    copy = space.work / "rates" / "updated"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(wikidata_index(space), copy)
    people = {f"{one.name} of {one.id}": one for one in list(space.entities("bible"))[:100]}
    added = write_lines(copy.with_suffix(".jsonl"), (one.fields() | {"name": name} for name, one in people.items()))
    cost, linker = mel_ray("update", copy, "--add", added), Linker.load(copy)
    found = [
        linker.link_text(name, spans=[(0, len(name))])["entity_id"][0].as_py() == one.id for name, one in people.items()
    ]
    return cost._asdict() | {"linked": sum(found)}


def _raw_text(space: Workspace) -> dict:
    documents = [one for split in ("dev", "test") for one in space.documents("wikipedia", split)]
    raw = write_lines(space.work / "rates" / "raw.jsonl", ({"id": one.id, "text": one.text} for one in documents))
    cost = mel_ray("link", raw, "--index", wikidata_index(space), "--out", raw.with_suffix(""), "--overwrite")
    characters = sum(len(one.text) for one in documents)
    return cost._asdict() | {"documents": len(documents), "characters": characters}


def _training(space: Workspace) -> dict:
    """Between the first and the last progress line of its steps. The stages around them are cut short."""
    bible, model = space.data / "bible", space.work / "rates" / "model"
    shutil.rmtree(model, ignore_errors=True)
    command = [
        *MEL_RAY, "train", bible / "train", "--kb", space.kb_file("bible"), "--target", bible / "unlabelled",
        "--model", FAST_MODEL, "--out", model, "--steps", str(_STEPS),
        "--set", "ranker_mentions=500", "--set", "learn_spellings=false",
    ]  # fmt: skip
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        lines = (re.search(rf"(\d+) of {_STEPS} steps", line) for line in process.stderr)
        (first, started), *_, (last, ended) = [(int(found[1]), time.perf_counter()) for found in lines if found]
    assert process.returncode == 0
    return {"pairs a second": (last - first) * Recipe().batch_size / (ended - started), "steps": last - first}


def main(data: Path, work: Path = DEFAULT_WORK) -> None:
    space = Workspace(data, work)
    for name, measure in (("update", _updating), ("raw text", _raw_text), ("training", _training)):
        print(f"{name}:", space.result(f"rates/{name}", lambda: measure(space)))
    entities = sum(1 for _ in space.entities("wikidata"))
    for encoder in ENCODERS:
        cost = indexing(space, encoder)
        print(f"index, {encoder}:", cost | {"entities a second": entities / cost["seconds"]})
    print("link, labse:", space.result("rates/link-labse", lambda: linking(space, "labse")))


if __name__ == "__main__":
    typer.run(main)
