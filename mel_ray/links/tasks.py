"""The work that is left: which segments go into which part, reading their records, and linking them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from mel_ray.errors import MelRayError, TransportError
from mel_ray.io.raw import Record, Reject, parse_records
from mel_ray.io.readers import read_records
from mel_ray.links.ledger import Input, Segment
from mel_ray.links.listing import Stamp, stamp_of
from mel_ray.links.parts import Counts, segment_counts
from mel_ray.process import without_gc
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import Document, parse_document
from mel_ray.storage.location import Location
from mel_ray.storage.manifests import fingerprint

_WANTED_PARTS, _MIN_PART_BYTES, _MAX_PART_BYTES = 2000, 128 << 10, 8 << 20


class Wanted(NamedTuple):
    file: Location
    stamp: Stamp | None
    segment: Segment

    @classmethod
    def of(cls, known: Input, segment: Segment) -> "Wanted":
        return cls(known.file, known.stamp, segment)


class PartPlan(NamedTuple):
    name: str
    wanted: list[Wanted]
    made_by: str = ""
    """If the part is there already."""

    @property
    def size(self) -> int:
        """Of its records, in bytes. Of a part that is only brought up to date, few are linked."""
        return sum(item.segment.size for item in self.wanted) // (10 if self.made_by else 1)


Task = list[PartPlan]
"""Parts whose records one reader gets in one pass over their files."""


class PartRecords(NamedTuple):
    name: str
    segments: dict[str, list[Record]]
    made_by: str


class Linked(NamedTuple):
    links: pa.Table
    rows: list[int]
    """How many each document has."""
    new_mentions: int


class LinkedPart(NamedTuple):
    links: pa.Table
    counts: dict[str, Counts]
    rejects: dict[str, list[Reject]]
    new_mentions: int


def default_part_bytes(stored_bytes: int) -> int:
    """Small parts share out evenly and lose little in a crash, but a large corpus should not make millions."""
    return min(max(stored_bytes // _WANTED_PARTS, _MIN_PART_BYTES), _MAX_PART_BYTES)


def pack(wanted: Sequence[Wanted], part_bytes: int) -> Iterator[PartPlan]:
    """Small segments share a part. Its name follows from them, so writing it twice changes nothing."""
    groups: list[list[Wanted]] = []
    size = 0
    for item in wanted:
        if not groups or size + item.segment.size > part_bytes:
            groups.append([])
            size = 0
        groups[-1].append(item)
        size += item.segment.size
    for group in groups:
        first, content = group[0], fingerprint([item.segment.hash for item in group])
        yield PartPlan(f"part-{fingerprint(first.file.label)}-{first.segment.start:09d}-{content}.parquet", group)


def tasks_of(plans: Sequence[PartPlan]) -> list[Task]:
    tasks: list[Task] = []
    for plan in plans:
        if not tasks or tasks[-1][-1].wanted[-1].file != plan.wanted[0].file:
            tasks.append([])
        tasks[-1].append(plan)
    return tasks


def read_task(task: Task, options: ReadOptions) -> Iterator[PartRecords]:
    """Leaves out what it read of a file that has changed since it was listed."""
    file, position = None, 0
    records: Iterator[Record] = iter(())
    for plan in task:
        segments = {}
        for item in plan.wanted:
            if item.file != file or item.segment.start < position:
                file, position, records = item.file, 0, read_records(item.file, options)
            try:
                read = list(islice(records, item.segment.start - position, item.segment.end - position))
            except MelRayError as error:
                if isinstance(error, TransportError) or stamp_of(item.file) == item.stamp:
                    raise
            position = item.segment.end
            if stamp_of(item.file) == item.stamp:
                segments[item.segment.hash] = read
        if len(segments) == len(plan.wanted):
            yield PartRecords(plan.name, segments, plan.made_by)


def link_part(
    part: PartRecords,
    options: ReadOptions,
    link: Callable[[Sequence[Document]], Linked],
) -> LinkedPart:
    """Only a bad record is a reject. Any error in linking fails the whole part, which a rerun then redoes."""
    parse = partial(parse_document, keep=options.keep)
    with without_gc():
        parsed = {key: parse_records(records, parse, options) for key, records in part.segments.items()}
    linked = link([document for good, _ in parsed.values() for _, document in good])
    links, mentions = linked.links, iter(linked.rows)
    counts, first_row = {}, 0
    for key, (good, rejects) in parsed.items():
        rows = list(islice(mentions, len(good)))
        empty = rows.count(0)
        counts[key] = segment_counts(
            links.slice(first_row, sum(rows)), linked=len(good) - empty, empty=empty, rejected=len(rejects)
        )
        first_row += sum(rows)
    return LinkedPart(
        links, counts, {key: rejects for key, (_, rejects) in parsed.items() if rejects}, linked.new_mentions
    )
