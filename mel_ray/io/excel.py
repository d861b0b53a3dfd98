"""Excel workbooks. Every cell becomes the text that the sheet shows, as far as an id or a name needs."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from itertools import islice
from typing import Any
from xml.etree.ElementTree import ParseError

from mel_ray.errors import MelRayError
from mel_ray.io.headers import TITLE_ROWS, checked_header, is_header, no_header
from mel_ray.io.tables import Row, Table
from mel_ray.records.columns import ReadOptions
from mel_ray.records.fields import as_text
from mel_ray.storage.location import Location

MAX_UNPACKED_BYTES = 2 << 30


def _text(cell: Any) -> str:
    value, shown = cell.value, cell.number_format or ""
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    text = as_text(value, "a cell")
    # The format 000 shows the number 7 as 007.
    return text.zfill(len(shown)) if text.isdecimal() and not shown.strip("0") else text


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs store a wrong size, which would cut the sheet short.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        texts = list(map(_text, cells))
        values = [
            text if text[:1] == "0" and text[1:].isdecimal() else cell.value
            for cell, text in zip(cells, texts, strict=True)
        ]
        yield Row(number, texts, values=values)


def _table(file: Location, sheets: list[Any], options: ReadOptions) -> Table | None:
    heads = [[row.cells for row in islice(_rows(sheet), TITLE_ROWS)] for sheet in sheets]
    found = [
        (sheet, head[: number + 1])
        for sheet, head in zip(sheets, heads, strict=True)
        for number in [n for n, cells in enumerate(head) if is_header(cells, options)][:1]
    ]
    if len(found) > 1:
        titles = " and ".join(repr(sheet.title) for sheet, _ in found)
        raise MelRayError(
            f"{file} has several sheets of {options.kind}: {titles}. Save each as a file, or hide all but one."
        )
    if not found:
        if first := next((cells for head in heads for cells in head if any(cells)), None):
            raise no_header(file, ", ".join(first), options)
        return None
    sheet, head = found[0]
    return Table(checked_header(file, head, options), islice(_rows(sheet), len(head), None))


@contextmanager
def excel_table(file: Location, options: ReadOptions) -> Iterator[Table | None]:
    """The one visible sheet that has a header; None if all are empty."""
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")  # About styles and other things that are not read.
    with file.open_stream() as stream:
        try:
            if sum(member.file_size for member in zipfile.ZipFile(stream).infolist()) > MAX_UNPACKED_BYTES:
                raise MelRayError(f"{file} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, the limit. Save it as CSV.")
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            yield _table(file, [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"], options)
        except (zipfile.BadZipFile, KeyError, ParseError) as error:
            raise MelRayError(
                f"{file} is not an Excel workbook ({error}). Save it as .xlsx, without a password."
            ) from None
