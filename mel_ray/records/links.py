"""The link record."""

from collections.abc import Sequence

import pyarrow as pa

SOURCES = ("exact", "variant", "grams", "words", "spelling", "dense", "context", "prior", "document")
"""What can propose a candidate. A candidate's `sources` has bit `n` set if `SOURCES[n]` did."""
SOURCE_BITS = {name: 1 << position for position, name in enumerate(SOURCES)}

CANDIDATE = pa.struct([("entity_id", pa.string()), ("score", pa.float32()), ("sources", pa.int16())])
LINK_SCHEMA = pa.schema([
    ("doc_id", pa.string()),
    ("start", pa.int64()),
    ("end", pa.int64()),
    ("mention", pa.string()),
    ("lang", pa.string()),
    ("entity_id", pa.string()),
    ("entity_name", pa.string()),
    ("confidence", pa.float32()),
    ("candidates", pa.list_(CANDIDATE)),
    ("nil_score", pa.float32()),
    ("exact_id", pa.string()),
])  # fmt: skip


def kept_name(column: str) -> str:
    """A document's column keeps its name, unless links have one of that name."""
    return f"document_{column}" if column.lower() in LINK_SCHEMA.names else column


def link_schema(keep: Sequence[str]) -> pa.Schema:
    return pa.schema([*LINK_SCHEMA, *(pa.field(kept_name(column), pa.string()) for column in dict.fromkeys(keep))])
