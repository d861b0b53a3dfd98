"""The link record."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

SOURCES = ("exact", "variant", "grams", "words", "spelling", "dense", "context", "prior", "document", "field")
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
    ("mention_type", pa.string()),
    ("overridden", pa.bool_()),
])  # fmt: skip


def link_schema(keep: Sequence[str]) -> pa.Schema:
    """A kept column gets the prefix "document_" until its name is free. SQL engines ignore case, so this does too."""
    wanted = list(dict.fromkeys(keep))
    taken, names = set(LINK_SCHEMA.names), {}
    # Those that can keep their own name come first.
    for column in sorted(wanted, key=lambda column: column.lower() in LINK_SCHEMA.names):
        names[column] = column
        while names[column].lower() in taken:
            names[column] = f"document_{names[column]}"
        taken.add(names[column].lower())
    return pa.schema([*LINK_SCHEMA, *(pa.field(names[column], pa.string()) for column in wanted)])


def are_links(columns: Iterable[str]) -> bool:
    """Whether a table with these columns is one that mel-ray wrote."""
    return {"entity_id", "confidence", "nil_score"}.issubset(columns)
