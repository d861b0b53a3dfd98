"""Which columns of the documents are compared with which of the entities'."""

from collections.abc import Collection, Mapping

from mel_ray.errors import MelRayError
from mel_ray.records.columns import OFFSET_COLUMNS
from mel_ray.records.fields import header_key
from mel_ray.settings import DOCUMENT_FIELDS

OWN_FIELDS = ("id", "name", "description", "types")
"""The entities' fields that can be compared as their further columns can."""
# What labelled data calls its answers. Reading them would flatter every score.
_LABELS = ("entity", "also", "candidates", "source_entity", "lemma", "gold")


def compared_columns(
    further: Collection[str] | None, match: Mapping[str, str], columns: Mapping[str, str]
) -> dict[str, str]:
    """Each document column with its entity column. `further` are those that the index has; None if it kept none."""
    mapped = {field: header_key(column) for field, column in columns.items()}
    asked = {header_key(column): header_key(other) for column, other in match.items()}
    for column, other in asked.items():
        if column in (*_LABELS, mapped.get("entity")):
            raise MelRayError(
                f"--match {column}: that column is a label, which linking never reads. Rename it if it is not."
            )
        if other not in (known := [*OWN_FIELDS, *(further or ())]):
            remedy = "Check --match." if further is not None else "To keep further ones, run `index` with --overwrite."
            raise MelRayError(f"The entities have no column {other!r} to compare, only {', '.join(known)}. {remedy}")
    taken = {*DOCUMENT_FIELDS, *OFFSET_COLUMNS.values(), "ents", *_LABELS, *mapped.values()}
    return {column: column for column in ("description", *(further or ())) if column not in taken} | asked
