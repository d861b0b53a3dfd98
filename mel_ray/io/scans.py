"""One pass over input files, a chunk at a time, in any process."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import Protocol, TypeVar

from mel_ray.errors import BadRecordError, MelRayError
from mel_ray.io.files import find_files
from mel_ray.io.raw import Record, chunked, decode
from mel_ray.io.readers import read_records
from mel_ray.records.columns import ReadOptions, names_file
from mel_ray.records.fields import header_key
from mel_ray.storage.location import Location

Result = TypeVar("Result")
_CHUNK_LIMITS = {"entities": (2048, 16 << 20), "documents": (2048, 1 << 20)}
_CHUNKS_TO_FIND_COLUMNS = 50
_MAX_HELD_BYTES = 32 << 20


@dataclass(frozen=True)
class InputFiles:
    files: Sequence[Location]
    options: ReadOptions
    held: list[list[Record]] | None = None
    """All its chunks, if they are in memory."""

    @classmethod
    def find(cls, inputs: Iterable[str], options: ReadOptions) -> "InputFiles":
        return cls(find_files(inputs, options.kind), options)

    def chunks_of(self, file: Location) -> Iterator[list[Record]]:
        return chunked(read_records(file, self.options), *_CHUNK_LIMITS[self.options.kind])

    def chunks(self) -> Iterable[list[Record]]:
        return (chunk for file in self.files for chunk in self.chunks_of(file)) if self.held is None else self.held

    def read_once(self) -> "InputFiles":
        """For a job that makes many passes. Larger inputs stay on disk, where workers share each pass."""
        held, size = [], 0
        for chunk in self.chunks():
            held.append(chunk)
            if (size := size + sum(len(record.content) for record in chunk)) > _MAX_HELD_BYTES:
                return self
        return replace(self, held=held)

    def without_files(self) -> "InputFiles":
        """What a worker needs to read one of them."""
        return replace(self, files=(), held=None)

    def _records(self) -> Iterator[Record]:
        return (record for file in self.files for record in read_records(file, self.options))

    def holds_less_than(self, limit: int) -> bool:
        """In bytes of records, whatever the format and compression. It reads no further than the limit."""
        return all(total < limit for total in accumulate(len(record.content) for record in self._records()))

    def check_first(self) -> None:
        """Reports a wrong header, encoding or column before anything slow starts."""
        for scope in filter(None, (key.rpartition(":")[0] for key in self.options.columns)):
            if not any(names_file(scope, file.path) for file in self.files):
                raise MelRayError(
                    f"Columns are given for {scope!r}, but no input has that name. Check FILE:FIELD=YOURS."
                )
        alike = defaultdict(list)
        for file in self.files:
            alike[tuple(self.options.of_file(file.path).columns.items())].append(file)
        for files in alike.values():
            InputFiles(files, self.options.of_file(files[0].path))._check_columns()

    def _check_columns(self) -> None:
        keys: set[str] = set()
        columns = self.options.columns
        missing = [*columns.values(), *(column for column in self.options.keep if header_key(column) not in columns)]
        for chunk in islice(chunked(self._records(), *_CHUNK_LIMITS[self.options.kind]), _CHUNKS_TO_FIND_COLUMNS):
            for record in chunk:
                with suppress(BadRecordError):
                    keys.update(map(header_key, decode(record)))
                    keys.update(["id"] * (record.origin.layout != "records"))
            if not (missing := [column for column in missing if header_key(column) not in keys]):
                return
        if keys:
            raise MelRayError(
                f"The first records, from {self.files[0]} on, have no such column as {missing[0]!r}, "
                f"only {', '.join(sorted(keys))}. Check --column, --keep and --match."
            )


class Scan(Protocol):
    """Applies `work` to every chunk, on some executor. The results come in any order."""

    def __call__(self, inputs: InputFiles, work: Callable[[list[Record]], Result]) -> Iterator[Result]: ...


def scan_here(inputs: InputFiles, work: Callable[[list[Record]], Result]) -> Iterator[Result]:
    return map(work, inputs.chunks())
