"""JSON Lines, one JSON array of objects, or objects that are spread over several lines."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO

import ijson

from mel_ray.errors import MelRayError
from mel_ray.io.raw import ENCODING_ADVICE, MAX_RECORD_BYTES, TOO_LARGE, Origin, Record
from mel_ray.storage.location import Location

_ARRAY = re.compile(r"\s*\[\s*([{\]]|$)")
_START_CHARACTERS = 1 << 12


class _Unparsed:
    """Feeds the parser, and stops it before one record can fill the memory."""

    def __init__(self, file: Location, start: str, text: IO[str]) -> None:
        self._file, self._start, self._text = file, start, text
        self.since_last_record = 0

    def read(self, size: int) -> bytes:
        if not size:
            return b""
        piece, self._start = self._start or self._text.read(size), ""
        self.since_last_record += len(piece)
        if self.since_last_record > MAX_RECORD_BYTES + size:
            raise MelRayError(f"{self._file} has a record that cannot be read: {TOO_LARGE}.")
        return piece.encode(errors="surrogateescape")


def _streamed(file: Location, start: str, text: IO[str], is_array: bool) -> Iterator[Record]:
    origin, unparsed, number = Origin.of(file, "table" if is_array else "records"), _Unparsed(file, start, text), 0
    try:
        for number, item in enumerate(ijson.items(unparsed, "item" if is_array else "", multiple_values=True), 1):
            unparsed.since_last_record = 0
            yield Record.of(origin, number, item)
    except (ijson.JSONError, UnicodeDecodeError) as error:
        cause = str(error).splitlines()[0]
        advice = ENCODING_ADVICE if "UTF" in cause.upper() else "Mend it, or save it as JSON Lines"
        raise MelRayError(f"{file} is not JSON after its record {number} ({cause}). {advice}.") from None


def _lines(file: Location, start: str, text: IO[str]) -> Iterator[Record]:
    origin = Origin.of(file, "records")
    first = start if start.endswith("\n") else start + text.readline(max(MAX_RECORD_BYTES - len(start), 0))
    for number, line in enumerate(chain([first], iter(partial(text.readline, MAX_RECORD_BYTES), "")), 1):
        if len(line) >= MAX_RECORD_BYTES and not line.endswith("\n"):
            while line and not line.endswith("\n"):
                line = text.readline(MAX_RECORD_BYTES)
            yield Record.too_large(origin, number)
        elif line := line.lstrip("\ufeff").strip():
            yield Record(origin, number, line.encode(errors="surrogateescape"))


def json_records(file: Location, text: IO[str]) -> Iterator[Record]:
    start = text.readline(_START_CHARACTERS)
    if (is_array := bool(_ARRAY.match(start))) or start.strip() == "{":
        return _streamed(file, start, text, is_array)
    return _lines(file, start, text)
