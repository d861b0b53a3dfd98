"""One pass over input files, a chunk at a time, in any process."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import Protocol, TypeVar

from mel_ray.errors import MelRayError
from mel_ray.io.raw import ReadOptions, Record, chunked, parse_records
from mel_ray.io.readers import Kind, read_records
from mel_ray.records.fields import header_key
from mel_ray.storage.location import Location

Result = TypeVar("Result")
_CHUNK_LIMITS = {"entities": (2048, 16 << 20), "documents": (2048, 1 << 20)}
_CHUNKS_TO_FIND_PER_COLUMN = 50


@dataclass(frozen=True)
class InputFiles:
    files: Sequence[Location]
    kind: Kind
    options: ReadOptions

    def chunks_of(self, file: Location) -> Iterator[list[Record]]:
        return chunked(read_records(file, self.kind, self.options), *_CHUNK_LIMITS[self.kind])

    def without_files(self) -> "InputFiles":
        """What a worker needs to read one of them."""
        return replace(self, files=())

    def holds_less_than(self, limit: int) -> bool:
        """In bytes of records, whatever the format and compression. It reads no further than the limit."""
        records = (record for file in self.files for record in read_records(file, self.kind, self.options))
        return all(total < limit for total in accumulate(len(record.content) for record in records))

    def check_first(self, kept: Sequence[str] = ()) -> None:
        """Reports a wrong header, encoding or column before anything slow starts."""
        fields: set[str] = set()
        columns = self.options.columns
        missing = [*columns.values(), *(column for column in kept if header_key(column) not in columns)]
        for chunk in islice(
            (chunk for file in self.files for chunk in self.chunks_of(file)), _CHUNKS_TO_FIND_PER_COLUMN
        ):
            fields.update(name for _, names in parse_records(chunk, list, ReadOptions())[0] for name in names)
            if not (missing := [column for column in missing if header_key(column) not in fields]):
                return
        if fields:
            raise MelRayError(
                f"The first records, from {self.files[0]} on, have no such column as {missing[0]!r}, "
                f"only {', '.join(sorted(fields))}. Check --column and --keep."
            )


class Scan(Protocol):
    """Applies `work` to every chunk, on some executor. The results come in any order."""

    def __call__(self, inputs: InputFiles, work: Callable[[list[Record]], Result]) -> Iterator[Result]: ...


def scan_here(inputs: InputFiles, work: Callable[[list[Record]], Result]) -> Iterator[Result]:
    return (work(chunk) for file in inputs.files for chunk in inputs.chunks_of(file))
