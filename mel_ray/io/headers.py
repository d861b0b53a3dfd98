"""Finding a table's header among title rows, and checking it."""

from collections.abc import Sequence

from mel_ray.errors import MelRayError
from mel_ray.records.columns import ReadOptions
from mel_ray.records.fields import header_key
from mel_ray.settings import DOCUMENT_FIELDS, ENTITY_FIELDS
from mel_ray.storage.location import Location

TITLE_ROWS = 50
_REQUIRED: dict[str, list[tuple[str, ...]]] = {"entities": [("id", "name")], "documents": [("text",), ("mention",)]}

Cells = Sequence[str]


def _keys(cells: Cells) -> list[str]:
    return [header_key(cell.strip(" \"'")) for cell in cells]


def is_header(cells: Cells, options: ReadOptions) -> bool:
    keys = set(_keys(cells))
    mapping = options.mapping(keys)
    return any(keys.issuperset(mapping.get(field, field) for field in fields) for fields in _REQUIRED[options.kind])


def no_header(file: Location, first: str, options: ReadOptions) -> MelRayError:
    choices = ([options.columns.get(field, field) for field in fields] for fields in _REQUIRED[options.kind])
    wanted = " or ".join(" and ".join(map(repr, columns)) for columns in choices)
    return MelRayError(
        f"{file} has no header with {wanted}; its first line is {first.strip()[:200]!r}. "
        "Name your own columns with --column FIELD=YOURS (--kb-column for a --kb)."
    )


def checked_header(file: Location, rows: Sequence[Cells], options: ReadOptions) -> list[str]:
    """The last of `rows` is the header, and the others stand above it."""
    header, keys = [cell.strip(" \"'") for cell in rows[-1]], _keys(rows[-1])
    known = {*DOCUMENT_FIELDS, *ENTITY_FIELDS, *options.mapping(keys).values()}
    like_a_table = (
        len(rows) > 1
        and len(rows[0]) > 1
        and all(rows[0])
        and all(len(row) == len(rows[0]) and any(row) for row in rows)
    )
    if like_a_table and len(known.intersection(keys)) == 1:
        raise MelRayError(
            f"{file}, line {len(rows)} could be the header, or a row under the header in line 1. "
            "Delete the lines above it, or name your own columns with --column FIELD=YOURS."
        )
    if repeated := [key for key in keys if key and keys.count(key) > 1]:
        raise MelRayError(f"{file} has two columns named {repeated[0]!r}. Rename one.")
    if missing := [name for name in options.columns.values() if header_key(name) not in keys]:
        raise MelRayError(f"{file} has no column {missing[0]!r}; it has {', '.join(map(repr, header))}.")
    return header
