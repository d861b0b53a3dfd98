"""Field names and scalar values, as every kind of record reads them."""

import math
from collections.abc import Mapping
from typing import Any

from mel_ray.errors import BadRecordError

NIL = "NIL"


def header_key(name: str) -> str:
    return "_".join(name.casefold().split())


def rename_fields(fields: Mapping[str, Any], columns: Mapping[str, str]) -> dict[str, Any]:
    """The fields under lower-case keys, and also under our names for the user's columns."""
    renamed = {header_key(key): value for key, value in fields.items()}
    mapped = {ours: renamed[key] for ours, theirs in columns.items() if (key := header_key(theirs)) in renamed}
    return {key: value for key, value in renamed.items() if key not in columns} | mapped


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any, what: str) -> str:
    """A scalar as the text that the user wrote; empty if it is missing."""
    if is_missing(value):
        return ""
    if isinstance(value, list | dict):
        raise BadRecordError(f"{what} must be text, not {'a list' if isinstance(value, list) else 'an object'}")
    # Data frames turn a column of whole numbers into floats as soon as one is missing.
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise BadRecordError(f"{what} has a lone surrogate at {error.start}, which is not Unicode text") from None
    return text
