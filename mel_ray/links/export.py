"""Links as one file: every row, or counts by entity."""

import csv
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from mel_ray.io.sheets import FORMS, form_of, write_sheet
from mel_ray.links.reading import read_links, schema_of
from mel_ray.records.fields import NIL
from mel_ray.storage.location import Location

Row = dict[str, Any]
_BY_ENTITY = pa.schema(
    {"entity_id": pa.string(), "entity_name": pa.string(), "mentions": pa.int64(), "documents": pa.int64()}
)


def at_least(row: Row, min_confidence: float) -> Row:
    if row["entity_id"] != NIL and row["confidence"] < min_confidence:
        return row | {"entity_id": NIL, "entity_name": None, "confidence": row["nil_score"]}
    return row


def _rows(links: Location, min_confidence: float) -> Iterator[Row]:
    batches = read_links(links, "confidence", "nil_score")
    return (at_least(row, min_confidence) for batch in batches for row in batch.to_pylist())


def export_links(links: Location, out: Location, min_confidence: float) -> int:
    rows = _rows(links, min_confidence)
    if form_of(out, (*FORMS, "tab")) != "tab":
        schema = schema_of(links)
        return write_sheet(out, schema, ([row.get(name) for name in schema.names] for row in rows))
    count = 0
    with out.writing() as path, path.open("w", encoding="utf-8", newline="") as file:
        answers = csv.writer(file, delimiter="\t", lineterminator="\n")
        for count, row in enumerate(rows, 1):  # noqa: B007
            answers.writerow([row["doc_id"], row["entity_id"], f"{row['confidence']:.4f}"])
    return count


def export_counts(links: Location, out: Location, min_confidence: float) -> int:
    """The most mentioned first. A document's rows stand together, so an entity need remember only its latest."""
    form_of(out)
    mentions: Counter[str] = Counter()
    documents: Counter[str] = Counter()
    latest: dict[str, tuple[str, str | None]] = {}
    for row in _rows(links, min_confidence):
        if (entity := row["entity_id"]) != NIL:
            mentions[entity] += 1
            documents[entity] += entity not in latest or latest[entity][0] != row["doc_id"]
            latest[entity] = row["doc_id"], row.get("entity_name")
    ranked = sorted(mentions, key=lambda entity: (-mentions[entity], entity))
    return write_sheet(out, _BY_ENTITY, ([one, latest[one][1], mentions[one], documents[one]] for one in ranked))
