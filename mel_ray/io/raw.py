"""Raw records, and the chunks in which they travel to workers."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, TypeVar

from mel_ray.errors import BadRecordError, MelRayError
from mel_ray.records.fields import rename_fields
from mel_ray.storage.location import Location, is_hidden

MAX_RECORD_BYTES = 32 << 20
ENCODING_ADVICE = (
    "Save it as UTF-8, or name its encoding, such as cp1252 or utf-16, with --encoding (--kb-encoding for a --kb)"
)

Parsed = TypeVar("Parsed")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    encoding: str = "utf-8"
    columns: Mapping[str, str] = field(default_factory=dict)
    """Our field's name -> the user's column."""


class Record(NamedTuple):
    """A JSON object, not yet parsed. `number` is its line, or its row in a Parquet file."""

    file: str
    number: int
    content: bytes
    fault: str = ""

    @classmethod
    def of(cls, file: Location, number: int, fields: Mapping[str, Any]) -> "Record":
        # Bytes that are no text become JSON escapes, and matter only if their field is used.
        content = json.dumps(fields, default=_plain, ensure_ascii=False).encode(errors="backslashreplace")
        return cls(str(file), number, content) if len(content) <= MAX_RECORD_BYTES else cls.too_large(file, number)

    @classmethod
    def too_large(cls, file: Location, number: int) -> "Record":
        return cls(str(file), number, b"", f"it is over the limit of {MAX_RECORD_BYTES >> 20} MiB; split it")


@dataclass(frozen=True, kw_only=True)
class Reject:
    file: str
    record: int
    reason: str
    content: str = ""

    def __str__(self) -> str:
        return f"{self.file}, record {self.record}: {self.reason}"


def _plain(value: Any) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def _decode(record: Record) -> dict[str, Any]:
    if record.fault:
        raise BadRecordError(record.fault)
    try:
        # Fractions stay as written, so that the id 1e3 does not become 1000.0.
        fields = json.loads(record.content.decode(), parse_float=str)
    except UnicodeDecodeError:
        raise BadRecordError(f"it is not UTF-8. {ENCODING_ADVICE}") from None
    except (ValueError, RecursionError) as error:
        raise BadRecordError(f"it is not JSON ({error}); JSON Lines has one whole object a line") from None
    if not isinstance(fields, dict):
        raise BadRecordError("it is not a JSON object; JSON Lines has one whole object a line")
    return fields


def parse_records(
    records: Iterable[Record], parse: Callable[[dict[str, Any]], Parsed], options: ReadOptions
) -> tuple[list[tuple[Record, Parsed]], list[Reject]]:
    parsed, rejects = [], []
    for record in records:
        try:
            parsed.append((record, parse(rename_fields(_decode(record), options.columns))))
        except BadRecordError as error:
            rejects.append(reject(record, str(error)))
    return parsed, rejects


def reject(record: Record, reason: str) -> Reject:
    content = record.content.decode(errors="backslashreplace").strip()
    return Reject(file=record.file, record=record.number, reason=reason, content=content)


def write_rejects(file: Location, rejects: Iterable[Reject]) -> None:
    lines = (json.dumps(asdict(rejected), ensure_ascii=False) + "\n" for rejected in rejects)
    file.write_bytes("".join(lines).encode(errors="backslashreplace"))


def first_reject(folder: Location) -> Reject | None:
    files = [folder / name for name in folder.names() if not is_hidden(name)]
    return Reject(**json.loads(files[0].read_bytes().partition(b"\n")[0])) if files else None


def check_reject_budget(rejected: int, read: int, budget: float, details: str) -> None:
    if rejected > budget * read:
        raise MelRayError(
            f"{rejected:,} of {read:,} records were rejected, which is over the budget of {budget:.0%}. {details} "
            "Mend the records, or raise --max-rejected."
        )


def chunked(records: Iterable[Record], max_records: int, max_bytes: int) -> Iterator[list[Record]]:
    """Cuts at places that depend on the records alone, so that a rerun cuts at the same ones."""
    chunk: list[Record] = []
    size = 0
    for record in records:
        chunk.append(record)
        size += len(record.content)
        if len(chunk) >= max_records or size >= max_bytes:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
