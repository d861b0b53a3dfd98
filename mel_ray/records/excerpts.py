"""A line of a review: one mention with a little of its text, and where it stands in its document."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from mel_ray.records.cells import unguarded
from mel_ray.records.fields import NIL, as_text

_OFFSET = re.compile(r"\d+([.,]0+)?")
IGNORE = "IGNORE"
"""As an `entity`: this is no mention."""


def is_review(columns: Collection[str]) -> bool:
    return all(column in columns for column in ("doc_id", "suggestion", "repeats"))


def is_excerpt(fields: Mapping[str, Any]) -> bool:
    """A column named Start may hold dates."""
    located = "doc_id" in fields and "mention" in fields and bool(_OFFSET.fullmatch(str(fields.get("start")).strip()))
    return located and "id" not in fields and "text" not in fields


def typed_cell(fields: Mapping[str, Any], column: str) -> str:
    return unguarded(as_text(fields.get(column), f"`{column}`")).strip()


def decision(fields: Mapping[str, Any]) -> str:
    """An id, NIL or IGNORE; empty if nobody decided."""
    entity = typed_cell(fields, "entity")
    return entity.upper() if entity in (NIL.lower(), IGNORE.lower()) else entity
