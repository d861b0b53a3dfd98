"""Rows as one CSV, TSV, Excel, Parquet or JSON Lines file. Text stays text, and never becomes a formula."""

import csv
import json
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, time
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mel_ray.errors import MelRayError
from mel_ray.records.cells import guarded
from mel_ray.records.fields import is_missing
from mel_ray.storage.location import Location

Rows = Iterable[Sequence[Any]]

EXCEL_ROWS, EXCEL_CHARACTERS = 1_048_576, 32_767
_EXCEL_DIGITS = 15
_ROWS_PER_GROUP = 8192
FORMS = ("csv", "tsv", "xlsx", "parquet", "jsonl")


def form_of(out: Location, forms: Sequence[str] = FORMS) -> str:
    if (form := out.name.rpartition(".")[2].lower()) not in forms:
        raise MelRayError(f"Cannot tell the format of {out}. Its name must end in one of .{', .'.join(forms)}.")
    return form


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if is_missing(value) else str(value)


def _delimited(path: Path, schema: pa.Schema, rows: Rows, delimiter: str) -> None:
    # Without a BOM, Excel misreads every name that is not ASCII.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        cells = ([guarded(value) if isinstance(value, str) else _text(value) for value in row] for row in rows)
        csv.writer(file, delimiter=delimiter).writerows(chain([map(guarded, schema.names)], cells))


def _json_lines(path: Path, schema: pa.Schema, rows: Rows) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        for row in rows:
            file.write(json.dumps(dict(zip(schema.names, row, strict=True)), ensure_ascii=False, default=str) + "\n")


def _parquet(path: Path, schema: pa.Schema, rows: Rows) -> None:
    remaining = iter(rows)
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        while group := list(islice(remaining, _ROWS_PER_GROUP)):
            columns = [
                [value if value is None else _text(value) for value in column] if kind == pa.string() else list(column)
                for kind, column in zip(schema.types, zip(*group, strict=True), strict=True)
            ]
            writer.write_table(pa.table(columns, schema=schema))


def _workbook(path: Path, schema: pa.Schema, rows: Rows) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"constant_memory": True, "remove_timezone": True}) as book:
        sheet = book.add_worksheet()
        # With the format @, an id that someone types into an empty cell stays text too.
        as_text, as_day, as_moment = (
            book.add_format({"num_format": shown}) for shown in ("@", "yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss")
        )
        sheet.set_column(0, len(schema) - 1, 18)
        sheet.freeze_panes(1, 0)
        for number, row in enumerate(chain([schema.names], rows)):
            if number == EXCEL_ROWS:
                raise MelRayError(f"A sheet holds only {EXCEL_ROWS:,} rows. Write a .csv or .parquet file.")
            for column, value in enumerate(row):
                if isinstance(value, bool):
                    sheet.write_boolean(number, column, value)
                elif isinstance(value, int | float) and abs(value) < 10**_EXCEL_DIGITS:
                    sheet.write_number(number, column, value)
                elif isinstance(value, date):
                    sheet.write_datetime(number, column, value, as_moment if " " in _text(value) else as_day)
                elif len(text := _text(value)) > EXCEL_CHARACTERS:
                    raise MelRayError(
                        f"Row {number + 1} has {len(text):,} characters under {schema.names[column]!r}, and a cell "
                        f"holds only {EXCEL_CHARACTERS:,}. Write a .csv or .parquet file."
                    )
                elif text:
                    sheet.write_string(number, column, text, as_text)
                else:
                    sheet.write_blank(number, column, None, as_text)


_WRITERS: dict[str, Callable[[Path, pa.Schema, Rows], None]] = {
    "csv": partial(_delimited, delimiter=","),
    "tsv": partial(_delimited, delimiter="\t"),
    "xlsx": _workbook,
    "parquet": _parquet,
    "jsonl": _json_lines,
}


def write_sheet(out: Location, columns: pa.Schema | Sequence[str], rows: Rows) -> int:
    """Columns that are only named are text in Parquet. Returns the number of rows."""
    schema = columns if isinstance(columns, pa.Schema) else pa.schema([(name, pa.string()) for name in columns])
    write, written = _WRITERS[form_of(out)], 0

    def counted() -> Rows:
        nonlocal written
        for written, row in enumerate(rows, 1):  # noqa: B007
            yield row

    with out.writing() as path:
        write(path, schema, counted())
    return written
