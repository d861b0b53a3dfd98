"""Small hard cases by kind: python -m benchmarks.cases CASES"""

import json
from collections import defaultdict
from pathlib import Path

import typer

from mel_ray import Linker
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.readers import read_entities
from mel_ray.model.folder import Model
from mel_ray.records.fields import NIL
from mel_ray.settings import LinkOptions
from recipes.workspace import DEFAULT_WORK, ENCODERS, Workspace, markdown


def main(cases: Path, work: Path = DEFAULT_WORK, encoder: str = "labse", show_failures: bool = False) -> None:
    """CASES is a folder with `names.jsonl` and `entities.jsonl`."""
    space = Workspace(cases, work)
    space.kb_file("cases", lambda: read_entities([str(cases / "entities.jsonl")]))
    linker = Linker(Model.named(ENCODERS[encoder]), ShardedIndex.mapped(space.index("cases", encoder)), LinkOptions())
    passed = defaultdict(list)
    for case in map(json.loads, (cases / "names.jsonl").read_bytes().splitlines()):
        start = case["text"].index(case["mention"])
        end = start + len(case["mention"])
        rows = linker.link_text(case["text"], case["lang"], None if case["raw"] else [(start, end)]).to_pylist()
        linked = {row["entity_id"] for row in rows if row["start"] < end and start < row["end"]} - {NIL}
        for kind in (case["kind"], "all"):
            passed[kind, "raw" if case["raw"] else "spans"].append(right := linked == {case["expected"]} - {NIL})
        if show_failures and not right:
            print(case["kind"], case["raw"], case["text"], [(row["mention"], row["entity_id"]) for row in rows])
    rows = [[*kind, len(own), sum(own) / len(own)] for kind, own in sorted(passed.items())]
    print(markdown(["kind", "given", "cases", "passed"], rows))


if __name__ == "__main__":
    typer.run(main)
