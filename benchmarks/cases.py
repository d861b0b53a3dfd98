"""Small hard cases by kind, with their spans given: python -m benchmarks.cases CASES"""

import json
from collections import defaultdict
from pathlib import Path

import typer

from mel_ray import Linker
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.readers import read_entities
from mel_ray.model.folder import Model
from mel_ray.settings import LinkOptions
from recipes.workspace import DEFAULT_WORK, ENCODERS, Workspace, markdown


def main(cases: Path, work: Path = DEFAULT_WORK, encoder: str = "labse", show_failures: bool = False) -> None:
    """CASES is a folder with `names.jsonl` and `entities.jsonl`."""
    space = Workspace(cases, work)
    space.kb_file("cases", lambda: read_entities([str(cases / "entities.jsonl")]))
    linker = Linker(Model.named(ENCODERS[encoder]), ShardedIndex.mapped(space.index("cases", encoder)), LinkOptions())
    passed = defaultdict(list)
    for case in map(json.loads, (cases / "names.jsonl").read_bytes().splitlines()):
        if not case["raw"]:
            start = case["text"].index(case["mention"])
            (link,) = linker.link_text(case["text"], case["lang"], [(start, start + len(case["mention"]))]).to_pylist()
            passed[case["kind"]].append(link["entity_id"] == case["expected"])
            if show_failures and not passed[case["kind"]][-1]:
                print(
                    case["kind"], case["text"], case["expected"], link["entity_id"], link["candidates"][:1], sep=" | "
                )
    passed["all"] = [each for of_kind in passed.values() for each in of_kind]
    print(
        markdown(["kind", "cases", "passed"], [[kind, len(own), sum(own) / len(own)] for kind, own in passed.items()])
    )


if __name__ == "__main__":
    typer.run(main)
