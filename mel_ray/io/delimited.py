"""CSV and TSV files as spreadsheets save them and people type them. Every cell stays text."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import IO

from mel_ray.errors import MelRayError
from mel_ray.io.headers import TITLE_ROWS, checked_header, is_header, no_header
from mel_ray.io.raw import MAX_RECORD_BYTES, TOO_LARGE
from mel_ray.io.tables import Row, Table
from mel_ray.records.columns import ReadOptions
from mel_ray.records.fields import header_key
from mel_ray.storage.location import Location

_DELIMITERS = ",;\t|"
# Under a header of one column, the whole line is the cell, commas included.
_NO_DELIMITER = "\x1f"
_POINT_OR_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class _Lines:
    """A file's lines. Those of the current row can be put back, when its quotes turn out to be stray ones."""

    def __init__(self, file: Location, text: IO[str]) -> None:
        self._file, self._read = file, partial(text.readline, MAX_RECORD_BYTES + 1)
        self._waiting: deque[str] = deque()
        self.of_row: list[str] = []
        self.first_of_row = 1

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if not (line := self._waiting.popleft() if self._waiting else self._read()):
            raise StopIteration
        if len(line) > MAX_RECORD_BYTES:
            raise MelRayError(f"{self._file}, line {self.first_of_row + len(self.of_row)}: {TOO_LARGE}.")
        self.of_row.append(line)
        return line

    def end_row(self, length: int | None = None) -> None:
        """It was `length` lines long, if not all that were read for it."""
        length = len(self.of_row) if length is None else length
        self._waiting.extendleft(reversed(self.of_row[length:]))
        self.first_of_row, self.of_row = self.first_of_row + length, []


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _swallows_rows(cells: list[str], lines: list[str], columns: int) -> bool:
    """Many programs write tab files without quoting, and then two stray quotes enclose whole rows."""
    whole_rows = all(line.count("\t") == columns - 1 for line in lines if line.strip())
    indented = any("\n\t" in cell for cell in cells)
    return (
        len(lines) > 1
        and (len(cells) != columns or (whole_rows and not indented))
        and lines[0].count("\t") == columns - 1
    )


def _rows(file: Location, lines: _Lines, delimiter: str, columns: int, spaced: bool) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)
    while True:
        try:
            if (cells := next(reader, None)) is None:
                return
            as_typed = delimiter == "\t" and _swallows_rows(cells, lines.of_row, columns)
        except csv.Error as error:
            first = lines.of_row[0]
            # As in `"Weird Al" Yankovic`. In a CSV file, a quote that is left open could mean several things.
            closed = first.count('"') % 2 == 0 and first.count(delimiter) == columns - 1
            if not (as_typed := closed or delimiter == "\t"):
                cause = TOO_LARGE if "limit" in str(error) else error
                raise MelRayError(
                    f"{file}, line {lines.first_of_row}: {cause}. A cell that starts with a quote must end with one, "
                    "and quotes inside it are doubled."
                ) from None
        row = Row(lines.first_of_row, lines.of_row[0].rstrip("\r\n").split(delimiter) if as_typed else cells or [])
        lines.end_row(1 if as_typed else None)
        if "".join(row.cells[columns:]).strip():
            row = row._replace(
                fault=f"it has {len(row.cells)} cells under {columns} headers; quote cells that hold {delimiter!r}"
            )
        yield row


def _with_clear_popularity(rows: Iterator[Row], column: int) -> Iterator[Row]:
    """Semicolons come from countries where the comma is the decimal point, but not only from those."""
    for row in rows:
        if _POINT_OR_THOUSANDS.fullmatch(number := "".join(row.cells[column : column + 1]).strip()):
            row = row._replace(
                fault=f"the popularity {number} could be thousands or a fraction; write it without grouping"
            )
        yield row


def _find_header(file: Location, head: list[str], options: ReadOptions) -> tuple[int, str]:
    """The first line that has the required columns, and the delimiter under which it has them."""
    for number, line in enumerate(head):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            if is_header(cells := _cells(line, delimiter), options):
                return number, delimiter if len(cells) > 1 else _NO_DELIMITER
    if any("\0" in line for line in head):
        raise UnicodeError("it has zero bytes, as UTF-16 does")
    raise no_header(file, next(line for line in head if line.strip()), options)


def delimited_table(file: Location, text: IO[str], options: ReadOptions) -> Table | None:
    """None if the file is empty."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    lines = _Lines(file, text)
    head = list(islice(lines, TITLE_ROWS))
    if not any(map(str.strip, head)):
        return None
    skipped, delimiter = _find_header(file, head, options)
    lines.end_row(skipped)
    spaced = f"{delimiter} " in head[skipped]
    cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced))
    lines.end_row()
    header = checked_header(file, [*(_cells(line, delimiter) for line in head[:skipped]), cells], options)
    rows, keys = _rows(file, lines, delimiter, len(header), spaced), list(map(header_key, header))
    if (
        delimiter == ";"
        and options.kind == "entities"
        and (key := options.mapping(keys).get("popularity", "popularity")) in keys
    ):
        rows = _with_clear_popularity(rows, keys.index(key))
    return Table(header, rows)
