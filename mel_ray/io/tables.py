"""CSV and TSV files as spreadsheets save them. Every cell stays text."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice
from typing import IO, Any

from mel_ray.errors import MelRayError
from mel_ray.io.raw import MAX_RECORD_BYTES, ReadOptions, Record
from mel_ray.records.documents import OWN_CELLS, row_mention
from mel_ray.records.fields import header_key, rename_fields
from mel_ray.settings import DOCUMENT_FIELDS, ENTITY_FIELDS
from mel_ray.storage.location import Location

_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_FAULT = "\0fault"
_POINT_OR_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _is_table(rows: list[list[str]]) -> bool:
    return (
        len(rows) > 1
        and len(rows[0]) > 1
        and all(rows[0])
        and all(len(row) == len(rows[0]) and any(row) for row in rows)
    )


def _holds_rows(cell: str, column: int, columns: int) -> bool:
    """Many programs write tab files without quoting, and then two stray quotes enclose whole rows."""
    if "\t" not in cell or "\n\t" in cell:
        return False
    tabs = [line.count("\t") for line in cell.split("\n")]
    return tabs == [columns - 1 - column, *[columns - 1] * (len(tabs) - 2), column]


def _find_header(
    file: Location, lines: list[str], choices: Sequence[Sequence[str]], options: ReadOptions
) -> tuple[int, str]:
    """The first line that has the required columns, and the delimiter under which it has them."""
    choices = [[options.columns.get(ours, ours) for ours in columns] for columns in choices]
    known = {*DOCUMENT_FIELDS, *ENTITY_FIELDS, *map(header_key, options.columns.values())}
    for number, line in enumerate(lines):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            cells = _cells(line, delimiter)
            names = {header_key(cell.strip(" \"'")) for cell in cells}
            if any(names.issuperset(map(header_key, columns)) for columns in choices):
                if len(names & known) == 1 and _is_table(
                    [*(_cells(above, delimiter) for above in lines[:number]), cells]
                ):
                    raise MelRayError(
                        f"{file}, line {number + 1} could be the header, or a row under the header in line 1. "
                        "Delete the lines above it, or name your own columns with --column FIELD=YOURS."
                    )
                # Under a header of one column, the whole line is the cell, commas included.
                return number, delimiter if len(cells) > 1 else "\x1f"
    if any("\0" in line for line in lines):
        raise UnicodeError("it has zero bytes, as UTF-16 does")
    wanted = " or ".join(" and ".join(map(repr, columns)) for columns in choices)
    first = next(line for line in lines if line.strip()).strip()[:200]
    raise MelRayError(
        f"{file} has no header with {wanted}; its first line is {first!r}. "
        "Name your own columns with --column FIELD=YOURS (--kb-column for a --kb)."
    )


def _rows(
    file: Location, text: IO[str], choices: Sequence[Sequence[str]], options: ReadOptions
) -> Iterator[tuple[int, dict[str, Any]]]:
    head = list(islice(text, _TITLE_LINES))
    if not "".join(head).strip():
        return
    csv.field_size_limit(MAX_RECORD_BYTES)
    skipped, delimiter = _find_header(file, head, choices, options)
    reader = csv.reader(
        chain(head[skipped:], text), delimiter=delimiter, strict=True, skipinitialspace=f"{delimiter} " in head[skipped]
    )
    line = skipped + 1
    try:
        header = _check_header(file, next(reader), options)
        line = skipped + reader.line_num + 1
        for cells in reader:
            if "".join(cells).strip() and [header_key(cell) for cell in cells] != header:
                row = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
                if "".join(cells[len(header) :]).strip():
                    row[_FAULT] = (
                        f"it has {len(cells)} cells under {len(header)} headers; quote cells that hold {delimiter!r}"
                    )
                if delimiter == "\t" and any(_holds_rows(cell, n, len(header)) for n, cell in enumerate(cells)):
                    row[_FAULT] = (
                        "a cell starts with a quote that closes in a later row; quote the cell, and double its quotes"
                    )
                # Semicolons come from countries where the comma is the decimal point, but not only from those.
                number = row.get(header_key(options.columns.get("popularity", "popularity")), "").strip()
                if delimiter == ";" and _POINT_OR_THOUSANDS.fullmatch(number):
                    row[_FAULT] = f"the popularity {number} could be thousands or a fraction; write it without grouping"
                yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise MelRayError(
            f"{file}, line {line}: {error}. A cell that starts with a quote must end with one, "
            "and quotes inside it are doubled."
        ) from None


def _check_header(file: Location, cells: list[str], options: ReadOptions) -> list[str]:
    header = [header_key(cell.strip(' "')) for cell in cells]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise MelRayError(f"{file} has two columns named {repeated[0]!r}. Rename one.")
    if missing := [name for name in options.columns.values() if header_key(name) not in header]:
        raise MelRayError(f"{file} has no column {missing[0]!r}; it has {', '.join(map(repr, cells))}.")
    return header


def _record(file: Location, line: int, row: dict[str, Any]) -> Record:
    fault = row.pop(_FAULT, "")
    record = Record.of(file, line, row)
    return record._replace(fault=fault) if fault else record


def entity_rows(file: Location, text: IO[str], options: ReadOptions) -> Iterator[Record]:
    for line, row in _rows(file, text, [("id", "name")], options):
        yield _record(file, line, row)


def document_rows(file: Location, text: IO[str], options: ReadOptions) -> Iterator[Record]:
    """Neighbouring rows with one id and text are one document. Without an id column, the line is the id."""

    def document_of(numbered: tuple[int, dict[str, Any]]) -> Any:
        fields = rename_fields(numbered[1], options.columns)
        joinable = fields.get("id") and fields.get("text") and row_mention(fields) and _FAULT not in fields
        return (fields["id"], fields["text"]) if joinable else numbered[0]

    for _, group in groupby(_rows(file, text, [("text",), ("mention",)], options), document_of):
        (line, row), *others = group
        if "id" not in options.columns:
            row.setdefault("id", f"{file.found_as or file.name}:{line}")
        if others:
            rows = [rename_fields(cells, options.columns) for cells in (row, *(other for _, other in others))]
            row["mentions"] = [
                (row_mention(cells) or {})
                | {OWN_CELLS: {key: cell for key, cell in cells.items() if cell != rows[0][key]}}
                for cells in rows
            ]
        yield _record(file, line, row)
