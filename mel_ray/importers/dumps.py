"""What the two dump importers share: chunks that go to workers, and a spool for what comes back."""

import json
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mel_ray.storage.location import Location

Item = TypeVar("Item")
Result = TypeVar("Result")
CHUNK_MIB = 4


class CutShortError(Exception):
    """The dump ends, or cannot be read, past its last whole record."""


@dataclass(frozen=True)
class Chunk:
    number: int
    items: list[Any]
    fault: str = ""
    """Why the dump ends after these items, if it should not have."""


def in_chunks(items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[Chunk]:
    number, held, total, fault = 0, [], 0, ""
    try:
        for item in items:
            held.append(item)
            if (total := total + size(item)) >= CHUNK_MIB << 20:
                yield Chunk(number, held)
                number, held, total = number + 1, [], 0
    except CutShortError as error:
        fault = str(error)
    yield Chunk(number, held, fault)


def pack(records: list[Any]) -> bytes:
    return zlib.compress(json.dumps(records, ensure_ascii=False).encode(errors="replace"), 1)


class Spool:
    """Converted records wait on disk until the whole dump has been seen, and come back in its order."""

    def __init__(self, beside: Location) -> None:
        folder = Path(beside.parent.path) if beside.is_local else None
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - it has no name, and goes with this object
        self._extents: dict[int, tuple[int, int]] = {}

    def add(self, number: int, packed: bytes) -> None:
        self._extents[number] = (self._file.seek(0, 2), len(packed))
        self._file.write(packed)

    def __iter__(self) -> Iterator[Any]:
        for _, (start, length) in sorted(self._extents.items()):
            self._file.seek(start)
            yield from json.loads(zlib.decompress(self._file.read(length)))


@dataclass(frozen=True, kw_only=True)
class Imported:
    counts: dict[str, int]
    fault: str
