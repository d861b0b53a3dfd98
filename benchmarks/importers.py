"""The importers' rates, on real records repeated under new names: python -m benchmarks.importers DATA"""

import bz2
import gzip
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import typer

from benchmarks.commands import mel_ray
from recipes.workspace import DEFAULT_WORK, Workspace, markdown

_COPIES = {"wikidata": 60, "wikipedia": 12}


def _wikidata(sample: bytes, copies: int) -> Iterator[bytes]:
    items = [line.rstrip(b",") for line in sample.splitlines() if line.startswith(b"{")]
    lines = (
        re.sub(rb'"id":\s*"Q', b'"id":"Q%d0' % (copy + 1), item, count=1) for copy in range(copies) for item in items
    )
    yield b"[\n" + next(lines)
    yield from (b",\n" + line for line in lines)
    yield b"\n]\n"


def _wikipedia(sample: bytes, copies: int) -> Iterator[bytes]:
    start, end = sample.index(b"<page>"), sample.rindex(b"</page>") + len(b"</page>")
    yield sample[:start]
    for copy in range(copies):
        yield re.sub(rb"</(title|id)>", rb"%d</\1>" % copy if copy else rb"</\1>", sample[start:end])
    yield b"\n</mediawiki>\n"


def _write(file: Path, pieces: Iterable[bytes]) -> int:
    with gzip.open(file, "wb", compresslevel=1) as stream:
        return sum(map(stream.write, pieces))


def import_rate(space: Workspace, kind: str, checkout: Path | None = None) -> dict:
    """From the difference between one copy and many, which leaves out the start."""
    folder = space.work / "importers"
    folder.mkdir(parents=True, exist_ok=True)
    sample, name, repeat, options = {
        "wikidata": ("wikidata-100.json.bz2", "dump.json.gz", _wikidata, []),
        "wikipedia": ("enwiki-pages-articles.xml.bz2", "dump.xml.gz", _wikipedia, ["--kb-out", folder / "kb.jsonl"]),
    }[kind]
    content, sizes, costs = bz2.decompress((space.data / "dumps" / sample).read_bytes()), [], []
    for copies in (1, _COPIES[kind]):
        sizes.append(_write(folder / name, repeat(content, copies)) / 1e6)
        costs.append(
            mel_ray(
                "import", kind, folder / name, "--out", folder / "out.jsonl", "--overwrite", *options, checkout=checkout
            )
        )
    rate = (sizes[1] - sizes[0]) / (costs[1].seconds - costs[0].seconds)
    return {"megabytes": sizes[1], "rate": rate, **costs[1]._asdict()}


def main(data: Path, work: Path = DEFAULT_WORK) -> None:
    space = Workspace(data, work)
    rows = [
        [kind, *space.result(f"importers/{kind}", lambda kind=kind: import_rate(space, kind)).values()]
        for kind in _COPIES
    ]
    print(markdown(["dump", "MB of text", "MB a second", "seconds", "peak GiB"], rows))


if __name__ == "__main__":
    typer.run(main)
