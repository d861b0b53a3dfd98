"""The doubtful links of a folder as cases for a person, the most consequential first."""

import heapq
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mel_ray.io.raw import parse_record
from mel_ray.io.readers import read_records
from mel_ray.io.scans import InputFiles
from mel_ray.names.keys import native_key
from mel_ray.records.documents import Document, Mention, parse_document

SURE = 0.9
CONTEXT_CHARACTERS = 150
_RIVAL = 0.1
# So that their list fits in a spreadsheet's cell.
_PLACES_CHARACTERS = 30_000
_MAX_CASES = 500_000

Row = dict[str, Any]
Place = tuple[str, int, int]


@dataclass
class Case:
    """Links with one text, one answer and the same rivals."""

    link: Row
    """The one that is shown."""
    count: int = 0
    expected_errors: float = 0
    places: list[Place] = field(default_factory=list)
    """The first is that of `link`."""
    room: int = _PLACES_CHARACTERS
    before: str = ""
    after: str = ""
    cells: dict[str, str | None] = field(default_factory=dict)

    def add(self, row: Row) -> None:
        self.count, self.expected_errors = self.count + 1, self.expected_errors + 1 - row["confidence"]
        self.room -= len(ascii(place := (row["doc_id"], row["start"], row["end"]))) + 2
        if self.room > 0 or not self.places:
            self.places.append(place)


def _key(row: Row, by_cells: bool) -> Hashable:
    rivals = frozenset(candidate["entity_id"] for candidate in row["candidates"] if candidate["score"] >= _RIVAL)
    # Equal text with other cells is another case. The links hold no cells, but those show in the scores.
    scores = tuple(round(candidate["score"], 3) for candidate in row["candidates"][:3]) if by_cells else ()
    return native_key(row["mention"]), row["entity_id"], rivals, scores


def doubtful_cases(links: Iterable[pa.RecordBatch], limit: int, by_cells: bool) -> tuple[list[Case], int]:
    """Also gives the number of all doubtful links."""
    cases: dict[Hashable, Case] = {}
    total = 0
    for batch in links:
        for row in batch.filter(pc.less(batch["confidence"], SURE)).to_pylist():
            total += 1
            cases.setdefault(_key(row, by_cells), Case(row | {"candidates": row["candidates"][:5]})).add(row)
        if len(cases) > max(_MAX_CASES, 4 * limit):
            cases = dict(heapq.nlargest(len(cases) // 2, cases.items(), key=lambda item: item[1].expected_errors))
    return sorted(cases.values(), key=lambda case: (-case.expected_errors, case.places[0]))[:limit], total


def add_contexts(cases: Iterable[Case], inputs: InputFiles) -> int:
    """Returns for how many cases the inputs no longer hold the text."""
    waiting: dict[str, list[Case]] = {}
    for case in cases:
        waiting.setdefault(case.link["doc_id"], []).append(case)
    options = inputs.options
    for record in (
        record for file in inputs.files if waiting and file.exists() for record in read_records(file, options)
    ):
        document = parse_record(record, lambda fields: parse_document(fields, options.keep), options)
        if isinstance(document, Document) and document.id in waiting:
            if left := [case for case in waiting.pop(document.id) if not _fill(case, document)]:
                waiting[document.id] = left
            elif not waiting:
                break
    return sum(map(len, waiting.values()))


def _fill(case: Case, document: Document) -> bool:
    mention, text = Mention(case.link["start"], case.link["end"]), document.text
    if found := document.surface(mention) == case.link["mention"]:
        case.before = " ".join(text[max(0, mention.start - CONTEXT_CHARACTERS) : mention.start].split())
        case.after = " ".join(text[mention.end : mention.end + CONTEXT_CHARACTERS].split())
        case.cells = document.kept_for(mention)
    return found
