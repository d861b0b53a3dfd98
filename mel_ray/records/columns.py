"""Which of a user's columns are read, and as which of our fields."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from mel_ray.records.fields import header_key
from mel_ray.settings import DOCUMENT_FIELDS, ENTITY_FIELDS, JobSettings

Kind = Literal["documents", "entities"]

ALIAS_COLUMNS = ("alias", "synonyms", "synonym", "aka", "alt_names", "alternate_names", "alternative_names")
OFFSET_COLUMNS = {"start": "start_char", "end": "end_char"}
FURTHER = "\0further"
"""Among an entity's fields: all its other columns."""
EXCERPT_COLUMNS = ("doc_id", "before", "after")
_FIELDS = {
    "entities": frozenset({*ENTITY_FIELDS, *ALIAS_COLUMNS, "type"}),
    "documents": frozenset({*DOCUMENT_FIELDS, *OFFSET_COLUMNS.values(), "ents"} - {"entity"}),
}
_NAMES_COLUMN = re.compile(r"names?([._:])(([a-z]{2,3})(?:[-_][a-z]{2,4})?)")
# Indonesian and Sardinian, but hardly ever in a table's header.
_NO_LANGUAGES = ("name_id", "name_src")
_REMEMBERED_HEADERS = 256


@lru_cache(maxsize=4096)
def language_of_names(column: str) -> str | None:
    """ "de" for `name_de`, and None for `name_url`."""
    if not (match := _NAMES_COLUMN.fullmatch(column)) or column in _NO_LANGUAGES:
        return None
    from babel import Locale
    from babel.core import get_global

    code, known = match[3], Locale("en").languages
    return (
        match[2] if code in known or get_global("language_aliases").get(code, "").partition("_")[0] in known else None
    )


def names_file(scope: str, file: str) -> bool:
    """Whether `scope` is a pattern for the end of the file's path, or of a folder's on it."""
    return fnmatchcase(f"/{file}/", f"*/{scope.split('://')[-1].split('./')[-1].strip('/')}/*")


def _for_file(columns: Mapping[str, str], file: str) -> dict[str, str]:
    scoped = sorted((key.rpartition(":"), column) for key, column in columns.items())
    return {field: column for (scope, _, field), column in scoped if not scope or names_file(scope, file)}


class _Selection(NamedTuple):
    """The user's column for each key that is read."""

    fields: dict[str, str]
    further: dict[str, str]


class ColumnUse(NamedTuple):
    used: list[str]
    unused: list[str]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    kind: Kind = "documents"
    encoding: str = "utf-8"
    columns: Mapping[str, str] = field(default_factory=dict)
    """Our field -> the user's column. FILE:FIELD holds for one file or folder."""
    remembered: Mapping[str, str] = field(default_factory=dict)
    """The same, from an earlier job. It holds for the files that have such a column."""
    keep: Sequence[str] = ()
    """The further columns of documents that are read: to copy them, or to compare them with the entities'."""
    labelled: bool = False
    """Whether gold labels are read. Linking never sees them."""

    @classmethod
    def of_kb(cls, settings: JobSettings) -> "ReadOptions":
        return cls(kind="entities", encoding=settings.kb_encoding, columns=settings.kb_columns)

    @cached_property
    def kept_keys(self) -> frozenset[str]:
        return frozenset(map(header_key, self.keep))

    @cached_property
    def _differs_by_file(self) -> bool:
        return any(":" in key for key in (*self.columns, *self.remembered))

    def of_file(self, file: str) -> "ReadOptions":
        if not self._differs_by_file:
            return self
        return replace(self, columns=_for_file(self.columns, file), remembered=_for_file(self.remembered, file))

    def mapping(self, keys: Collection[str]) -> dict[str, str]:
        """For a record with these `header_key`s."""
        remembered = {ours: key for ours, theirs in self.remembered.items() if (key := header_key(theirs)) in keys}
        return remembered | {ours: header_key(theirs) for ours, theirs in self.columns.items()}

    def _is_field(self, key: str) -> bool:
        if self.kind == "entities":
            return key in _FIELDS["entities"] or bool(language_of_names(key))
        return key in _FIELDS["documents"] or (self.labelled and key in ("entity", *EXCERPT_COLUMNS))

    def _selection(self, columns: tuple[str, ...]) -> _Selection:
        by_key = {header_key(column): column for column in columns}
        mapping = self.mapping(by_key)
        taken = {*mapping, *mapping.values()}
        fields = {
            key: column
            for key, column in by_key.items()
            if (key in self.kept_keys and key not in mapping) or (key not in taken and self._is_field(key))
        }
        # Documents may have the column that is read as the id, such as a product code.
        further = {
            key: column
            for key, column in by_key.items()
            if self.kind == "entities" and key not in fields and (key not in taken or key == mapping.get("id"))
        }
        return _Selection(fields | {ours: by_key[key] for ours, key in mapping.items() if key in by_key}, further)

    @cached_property
    def _selections(self) -> dict[tuple[str, ...], _Selection]:
        return {}

    def select(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """The values that the job reads, under our fields' names and the kept columns' keys."""
        if (selection := self._selections.get(columns := tuple(record))) is None:
            selection = self._selection(columns)
            if len(self._selections) < _REMEMBERED_HEADERS:
                self._selections[columns] = selection
        fields = {key: record[column] for key, column in selection.fields.items()}
        if selection.further:
            fields[FURTHER] = {key: record[column] for key, column in selection.further.items()}
        return fields

    def use_of(self, columns: Iterable[str]) -> ColumnUse:
        named = {column: column for column in sorted(columns) if column.strip()}
        used = {column for field, column in self.select(named).items() if field != FURTHER}
        for key in {key.rpartition(":")[0] for key in (*self.columns, *self.remembered)} - {""}:
            used |= set(self.of_file(key).use_of(named).used)
        keys = set(map(header_key, used))
        return ColumnUse(sorted(used), [column for column in named if header_key(column) not in keys])
