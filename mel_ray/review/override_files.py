"""Reading overrides from tables that people filled in."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mel_ray.errors import BadRecordError, MelRayError
from mel_ray.io.files import find_files
from mel_ray.io.raw import decode
from mel_ray.io.readers import read_records
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import whole_number
from mel_ray.records.excerpts import decision, typed_cell
from mel_ray.review.overrides import Decision, Overrides, Scope
from mel_ray.storage.location import Location

_OPTIONS = ReadOptions(labelled=True, keep=("everywhere", "repeats"))
_NO = ("", "no", "n", "false", "0")


def _repeats(fields: Mapping[str, Any]) -> list[tuple[str, int, int]]:
    try:
        return [
            (str(doc_id), int(start), int(end))
            for doc_id, start, end in json.loads(typed_cell(fields, "repeats") or "[]")
        ]
    except (ValueError, TypeError):
        raise BadRecordError("its `repeats` are not as `review` wrote them; restore that cell or empty it") from None


def _scopes(fields: Mapping[str, Any]) -> Iterator[Scope]:
    mention, doc_id, start, end = (typed_cell(fields, column) for column in ("mention", "doc_id", "start", "end"))
    if not mention:
        raise BadRecordError("it has an `entity` but no `mention`")
    if typed_cell(fields, "everywhere").casefold() not in _NO or not (doc_id or start or end):
        yield Scope(mention)
    elif not doc_id:
        raise BadRecordError("it has a `start` or an `end`, but no `doc_id`; give all three, or none")
    elif start or end:
        yield Scope(mention, doc_id, whole_number(start, "start"), whole_number(end, "end"))
        yield from (Scope(mention, *place) for place in _repeats(fields))
    else:
        yield Scope(mention, doc_id)


def _decisions_in(file: Location) -> dict[Scope, Decision]:
    decided: dict[Scope, tuple[str, int]] = {}
    has_column = None
    for record in read_records(file, _OPTIONS):
        try:
            fields = _OPTIONS.select(decode(record))
            has_column = has_column or "entity" in fields
            for scope in _scopes(fields) if (entity := decision(fields)) else ():
                if (earlier := decided.setdefault(scope, (entity, record.number)))[0] != entity:
                    raise BadRecordError(
                        f"it says {entity!r} for {scope.mention!r}, and record {earlier[1]} {earlier[0]!r}; keep one"
                    )
        except BadRecordError as error:
            raise MelRayError(f"{file}, record {record.number}: {error}.") from None
    if has_column is False:
        raise MelRayError(f"{file} has no column 'entity'. An override is a `mention` with an id, NIL or IGNORE.")
    return {scope: Decision(entity) for scope, (entity, _) in decided.items()}


def read_overrides(inputs: Sequence[str]) -> Overrides:
    """A later file beats an earlier one. Rows without an `entity` are passed over."""
    files = [file for name in inputs for file in find_files([name], "documents")]
    return Overrides({scope: own for file in files for scope, own in _decisions_in(file).items()})
