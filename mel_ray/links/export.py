"""Links as one JSON Lines, CSV, TSV or TAC answer file."""

import csv
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from mel_ray.errors import MelRayError
from mel_ray.links.reading import link_columns, read_links
from mel_ray.records.fields import NIL
from mel_ray.storage.location import Location

Row = dict[str, Any]
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def _rows(links: Location, min_confidence: float) -> Iterator[Row]:
    for row in (row for batch in read_links(links, "confidence", "nil_score") for row in batch.to_pylist()):
        if row["entity_id"] != NIL and row["confidence"] < min_confidence:
            row |= {"entity_id": NIL, "entity_name": None, "confidence": row["nil_score"]}
        yield row


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run such text as a formula. A plain number may be an id, which must still join.
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def _write(links: Location, min_confidence: float, file: IO[str], form: str) -> int:
    table = csv.writer(file, delimiter="," if form == "csv" else "\t", lineterminator="\n" if form == "tab" else "\r\n")
    count = 0
    for count, row in enumerate(_rows(links, min_confidence), 1):
        if form == "jsonl":
            file.write(json.dumps(row, ensure_ascii=False) + "\n")
        elif form == "tab":
            table.writerow([row["doc_id"], row["entity_id"], f"{row['confidence']:.4f}"])
        else:
            table.writerows([map(_cell, row), map(_cell, row.values())] if count == 1 else [map(_cell, row.values())])
    if not count and form in ("csv", "tsv"):
        table.writerow(map(_cell, link_columns(links)))
    return count


def export_links(links: Location, out: Location, min_confidence: float) -> int:
    form = out.name.rpartition(".")[2].lower()
    if form not in ("jsonl", "csv", "tsv", "tab"):
        raise MelRayError(f"Cannot tell the format of {out}. Its name must end in .jsonl, .csv, .tsv or .tab.")
    # Without a BOM, Excel misreads every name that is not ASCII.
    encoding = "utf-8-sig" if form in ("csv", "tsv") else "utf-8"
    with out.writing() as path, path.open("w", encoding=encoding, newline="") as file:
        return _write(links, min_confidence, file, form)
