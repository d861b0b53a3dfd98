"""Field names and scalar values, as every kind of record reads them."""

import math
from functools import lru_cache
from typing import Any

from mel_ray.errors import BadRecordError

NIL = "NIL"


@lru_cache(4096)
def header_key(name: str) -> str:
    return "_".join(name.casefold().split())


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any, what: str) -> str:
    """A scalar as the text that the user wrote; empty if it is missing."""
    if type(value) is str and value.isascii():  # The usual case needs no check.
        return value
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


def without_float_ending(entity_id: str) -> str:
    """The id that a data frame turned into a float, "90" for "90.0". It may also be an id as it is."""
    whole, _, zeros = entity_id.partition(".")
    return whole if whole.isdecimal() and zeros and not zeros.strip("0") else entity_id
