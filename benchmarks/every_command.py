"""Each command on a small input and a large one: python -m benchmarks.every_command DATA [--only NAME]"""

import shutil
import time
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import typer

from benchmarks.commands import mel_ray
from benchmarks.speed import wikidata_index
from mel_ray import Linker
from mel_ray.settings import FAST_MODEL
from recipes.workspace import DEFAULT_WORK, Workspace, markdown, write_lines

# The small input is every so-manieth record of the large one.
_STEPS = {"small": 100, "large": 1}
_ADDED, _ROWS = 10_000, 20_000


def _documents(space: Workspace, file: Path, name: str, split: str, step: int, spans: bool = True) -> Path:
    def fields(one) -> dict:
        mentions = [{"start": own.start, "end": own.end, "entity": own.entity} for own in one.mentions]
        return {"id": one.id, "text": one.text, "lang": one.lang} | ({"mentions": mentions} if spans else {})

    return write_lines(file, map(fields, space.documents(name, split)[::step]))


def _commands(space: Workspace, at: Path, step: int) -> dict[str, list]:
    """In an order in which each finds what it needs."""
    index, links, table = wikidata_index(space), at / "links", at / "table-links"
    of_places, kb = space.index("toponyms", "names").place, space.kb_file("nel")
    articles = _documents(space, at / "articles.jsonl", "hipe", "*", step)
    raw = _documents(space, at / "raw.jsonl", "hipe", "test", step, spans=False)
    labelled = _documents(space, at / "labelled.jsonl", "nel", "train", step)
    places = list(islice(space.entities("toponyms"), 0, 10 * _ROWS, 10 * step))
    rows = [{"mention": one.name, **{column: cells[0] for column, cells in one.further.items()}} for one in places]
    pyarrow.csv.write_csv(pa.Table.from_pylist(rows), sheet := at / "table.csv")
    added = write_lines(at / "added.jsonl", (one.fields() for one in places[: _ADDED // step]))
    if not (copy := at / "index").exists():
        shutil.copytree(index, copy)
    commands = {
        "link, articles": ["link", articles, "--index", index, "--out", links],
        "link, raw text": ["link", raw, "--index", index, "--out", at / "raw-links"],
        "link, a table with columns": ["link", sheet, "--index", of_places, "--out", table],
        "review": ["review", links, "--out", at / "review.html"],
        "export, CSV": ["export", links, "--out", at / "links.csv"],
        "export, Excel": ["export", links, "--out", at / "links.xlsx"],
        "export --join": ["export", table, "--join", "--out", at / "joined.csv"],
        "nil-clusters": ["nil-clusters", links, "--index", index, "--out", at / "new.jsonl"],
        "train --ranker-only": [
            "train",
            labelled,
            "--kb",
            kb,
            "--model",
            FAST_MODEL,
            "--ranker-only",
            "--out",
            at / "model",
        ],
    }
    return {name: [*command, "--overwrite"] for name, command in commands.items()} | {
        "evaluate": ["evaluate", links, "--gold", articles, "--html", at / "report.html", "--overwrite"],
        "update": ["update", copy, "--add", added],
    }


def _one_at_a_time(space: Workspace) -> float:
    linker, documents = Linker.load(wikidata_index(space)), space.documents("skills", "test")[:201]
    seconds = []
    for one in documents:
        started = time.perf_counter()
        linker.link_text(one.text, spans=[one.mentions[0].span])
        seconds.append(time.perf_counter() - started)
    return 1000 * sum(seconds[1:]) / len(seconds[1:])


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None) -> None:
    space, rows = Workspace(data, work), {}
    for size, step in _STEPS.items():
        for name, command in _commands(space, space.work / "commands" / size, step).items():
            if not only or name in only:
                cost = space.result(f"commands/{size}-{name}", lambda: mel_ray(*command)._asdict())
                rows.setdefault(name, []).extend(f"{value:.1f}" for value in cost.values())
    print(
        markdown(["", "small: seconds", "GiB", "large: seconds", "GiB"], [[name, *row] for name, row in rows.items()])
    )
    print(f"Linker.link_text: {space.result('commands/link_text', lambda: _one_at_a_time(space)):.1f} ms a call")


if __name__ == "__main__":
    typer.run(main)
