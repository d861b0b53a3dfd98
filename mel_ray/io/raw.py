"""Raw records, and the chunks in which they travel to workers."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import unquote

from mel_ray.errors import BadRecordError, MelRayError
from mel_ray.records.columns import FURTHER, ReadOptions
from mel_ray.records.documents import MENTION_FIELDS
from mel_ray.records.excerpts import is_excerpt
from mel_ray.storage.location import Location, printable

MAX_RECORD_BYTES = 32 << 20
TOO_LARGE = f"it is over the limit of {MAX_RECORD_BYTES >> 20} MiB; split it"
ENCODING_ADVICE = (
    "Save it as UTF-8, or name its encoding, such as cp1252 or utf-16, with --encoding (--kb-encoding for a --kb)"
)

Parsed = TypeVar("Parsed")


class Origin(NamedTuple):
    """What all records of one file share."""

    file: str
    label: str
    """For the id of a document that has none."""
    layout: Literal["table", "text", "records"]
    partition: Mapping[str, str | None]
    """The columns that are in the file's path, as in `lang=de/`."""

    @classmethod
    def of(cls, file: Location, layout: Literal["table", "text", "records"]) -> "Origin":
        steps = (unquote(step).partition("=") for step in printable(file.parent.path).split("/") if "=" in step)
        partition = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, _, value in steps}
        return cls(printable(file), file.label, layout, partition)


class Record(NamedTuple):
    """A JSON object, not yet parsed. `number` is its line, or its position where there are no lines."""

    origin: Origin
    number: int
    content: bytes
    fault: str = ""

    @classmethod
    def of(cls, origin: Origin, number: int, fields: Any) -> "Record":
        # Bytes that are no text become JSON escapes, and matter only if their field is used.
        content = _ENCODER.encode(fields).encode(errors="backslashreplace")
        return cls(origin, number, content) if len(content) <= MAX_RECORD_BYTES else cls.too_large(origin, number)

    @classmethod
    def too_large(cls, origin: Origin, number: int) -> "Record":
        return cls(origin, number, b"", TOO_LARGE)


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


_ENCODER = json.JSONEncoder(default=_plain, ensure_ascii=False)
# Fractions stay as written, so that the id 1e3 does not become 1000.0.
_EXACT_DECODER = json.JSONDecoder(parse_float=str)


def decode(record: Record, exact_numbers: bool = True) -> dict[str, Any]:
    """The record under the user's own column names."""
    if record.fault:
        raise BadRecordError(record.fault)
    try:
        columns = (_EXACT_DECODER.decode if exact_numbers else json.loads)(record.content.decode())
    except UnicodeDecodeError:
        raise BadRecordError(f"it is not UTF-8. {ENCODING_ADVICE}") from None
    except (ValueError, RecursionError) as error:
        raise BadRecordError(f"it is not JSON ({error}); JSON Lines has one whole object a line") from None
    if not isinstance(columns, dict):
        raise BadRecordError("it is not a JSON object; JSON Lines has one whole object a line")
    return {**record.origin.partition, **columns} if record.origin.partition else columns


def _generated_id(record: Record, fields: Mapping[str, Any], options: ReadOptions) -> dict[str, str]:
    """For a text file, a table's row, and spaCy's output. Any other document must have an id."""
    origin = record.origin
    if (
        options.kind == "entities"
        or "id" in fields
        or "id" in options.columns
        or (options.labelled and is_excerpt(fields))
    ):
        return {}
    if origin.layout == "text":
        return {"id": origin.label}
    is_row = origin.layout == "table" or "mention" in fields or "ents" in fields
    return {"id": f"{origin.label}:{record.number}"} if is_row else {}


def _reject(record: Record, reason: str, fields: dict[str, Any]) -> Reject:
    """With only the fields that the job reads: the others may be private. A record that cannot be split has none."""
    fields.pop(FURTHER, None)
    for key in ("mentions", "ents"):
        if isinstance(fields.get(key), list):
            fields[key] = [
                {name: value for name, value in item.items() if name in MENTION_FIELDS}
                if isinstance(item, dict)
                else item
                for item in fields[key]
            ]
    content = json.dumps(fields, ensure_ascii=False) if fields else ""
    return Reject(file=record.origin.file, record=record.number, reason=reason, content=content)


def parse_record(
    record: Record, parse: Callable[[dict[str, Any]], Parsed], options: ReadOptions, columns: set[str] | None = None
) -> Parsed | Reject:
    """Adds the record's column names to `columns`."""
    fields: dict[str, Any] = {}
    options = options.of_file(record.origin.file)
    try:
        fields = options.select(decoded := decode(record))
        if columns is not None:
            columns.update(decoded)
        return parse(fields | _generated_id(record, fields, options))
    except BadRecordError as error:
        return _reject(record, str(error), fields)


def parse_records(
    records: Iterable[Record],
    parse: Callable[[dict[str, Any]], Parsed],
    options: ReadOptions,
    columns: set[str] | None = None,
) -> tuple[list[tuple[Record, Parsed]], list[Reject]]:
    outcomes = [(record, parse_record(record, parse, options, columns)) for record in records]
    rejects = [outcome for _, outcome in outcomes if isinstance(outcome, Reject)]
    return [(record, outcome) for record, outcome in outcomes if not isinstance(outcome, Reject)], rejects


def write_rejects(file: Location, rejects: Iterable[Reject]) -> None:
    lines = (json.dumps(asdict(rejected), ensure_ascii=False) + "\n" for rejected in rejects)
    file.write_bytes("".join(lines).encode(errors="backslashreplace"))


def first_reject(file: Location) -> Reject:
    return Reject(**json.loads(file.read_bytes().partition(b"\n")[0]))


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
