"""The Parquet parts of a links folder. A part's footer lists its segments, so the list and the rows appear together."""

import json
import re
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mel_ray.errors import MelRayError
from mel_ray.records.fields import NIL
from mel_ray.storage.location import Location, for_each
from mel_ray.storage.manifests import read_json

PART_NAME = re.compile(r"part-[0-9a-f]{16}-[0-9a-f-]{6,}\.parquet")
INPUTS, REJECTS, SURVEY = "_inputs", "_rejects", "_survey.json"
OLD_FOOTERS = f"{INPUTS}/footers.json"
"""For the parts that format version 1 wrote without one."""
COUNTS = ("read", "linked", "empty", "rejected", "mentions", "nil", "doubtful")
DOUBTFUL = 0.6
"""A row with less confidence is counted as doubtful."""
_FOOTER_KEY = b"mel_ray.segments"

Counts = dict[str, int]


class Maker(NamedTuple):
    """The fingerprints of what a part's links were made with, and that may change while the folder lives."""

    version: str
    """Of the index."""
    overrides: str = ""

    @classmethod
    def of(cls, made_by: str) -> "Maker":
        return cls(*made_by.split("+"))

    def __str__(self) -> str:
        return "+".join(filter(None, self))


class Part(NamedTuple):
    name: str
    made_by: str
    """Its `Maker`."""
    segments: dict[str, Counts]
    """By their hashes, in the order of their rows."""


def segment_counts(links: pa.Table, *, linked: int, empty: int, rejected: int) -> Counts:
    nil = pc.sum(pc.equal(links["entity_id"], NIL), min_count=0).as_py()
    doubtful = pc.sum(pc.less(links["confidence"], DOUBTFUL), min_count=0).as_py()
    counts = linked + empty + rejected, linked, empty, rejected, len(links), nil, doubtful
    return dict(zip(COUNTS, counts, strict=True))


def totals_of(parts: Sequence[Part]) -> Counter[str]:
    totals = Counter(dict.fromkeys(COUNTS, 0))
    for counts in (counts for part in parts for counts in part.segments.values()):
        totals.update(counts)
    return totals


def rejects_file(folder: Location, segment: str) -> Location:
    return folder / REJECTS / f"{segment}.jsonl"


def write_part(folder: Location, part: Part, links: pa.Table) -> None:
    footer = {"made_by": part.made_by, "segments": part.segments}
    with (
        (folder / part.name).writing() as path,
        path.open("wb") as sink,
        pq.ParquetWriter(sink, links.schema.remove_metadata(), compression="zstd") as writer,
    ):
        writer.write_table(links)
        writer.add_key_value_metadata({_FOOTER_KEY: json.dumps(footer)})


def read_rows(file: Location) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(file.read_bytes())).read()


def stored_schema(file: Location) -> pa.Schema:
    return _metadata(file).schema.to_arrow_schema().remove_metadata()


def read_footer(file: Location, key: bytes) -> Any:
    """None if it has no such entry."""
    return json.loads((_metadata(file).metadata or {}).get(key, "null"))


def _metadata(file: Location) -> pq.FileMetaData:
    try:
        with file.open_seekable() as stream:
            return pq.read_metadata(stream)
    except (pa.ArrowException, OSError) as error:
        raise MelRayError(f"{file} is damaged ({error}). Delete it and run this command again.") from None


def read_parts(folder: Location) -> list[Part]:
    names = list(filter(PART_NAME.fullmatch, folder.names()))
    footers = for_each(lambda file: read_footer(file, _FOOTER_KEY), [folder / name for name in names])
    old = read_json(folder / OLD_FOOTERS) if not all(footers) and (folder / OLD_FOOTERS).exists() else {}
    return [
        Part(name, **footer or old[name]) for name, footer in zip(names, footers, strict=True) if footer or name in old
    ]


def without_segments(folder: Location, part: Part, dropped: Container[str]) -> Part:
    """Rewrites the part, or deletes it if nothing is left."""
    kept = part._replace(segments={key: counts for key, counts in part.segments.items() if key not in dropped})
    if not kept.segments:
        (folder / part.name).delete()
    elif kept != part:
        mask = [key in kept.segments for key, counts in part.segments.items() for _ in range(counts["mentions"])]
        write_part(folder, kept, read_rows(folder / part.name).filter(pa.array(mask, pa.bool_())))
    return kept
