"""The entity record."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from mel_ray.errors import BadRecordError, MelRayError
from mel_ray.records.cells import cell_items, cell_literal, cell_number, cell_values
from mel_ray.records.columns import ALIAS_COLUMNS, FURTHER, language_of_names
from mel_ray.records.fields import NIL, as_text, header_key, is_missing

_NULLS = ("NULL", "\\N")
"""How databases write a missing value in a cell."""
_NO_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")
_QUALIFIER = re.compile(r"(?<=\S)(?: \([^()]*\)| ?（[^（）]*）)$")
_OTHER_NAME = "if your column has another name, use --column {}=YOURS, or --kb-column for a --kb"
MAIN_NAMES = 4
MAX_FURTHER_COLUMNS = 200


def unqualified(name: str) -> str:
    """ "Mercury (planet)" as it is mentioned: "Mercury"."""
    return _QUALIFIER.sub("", name)


@dataclass(kw_only=True)
class Entity:
    id: str
    name: str
    aliases: list[str] = field(default_factory=list)
    names: dict[str, list[str]] = field(default_factory=dict)
    description: str = ""
    types: list[str] = field(default_factory=list)
    related: list[str] = field(default_factory=list)
    popularity: float | None = None
    sitelinks: dict[str, str] = field(default_factory=dict)
    same_as: list[str] = field(default_factory=list)
    further: dict[str, list[str]] = field(default_factory=dict)
    """The values of its other columns."""

    def all_names(self) -> list[str]:
        return [self.name, *self.aliases, *(name for names in self.names.values() for name in names)]

    def main_names(self) -> list[str]:
        """The names that get vectors. The others are found by their letters."""
        distinct: dict[str, str] = {}
        for name in map(unqualified, [self.name, *self.aliases]):
            distinct.setdefault(name.casefold(), name)
        return list(distinct.values())[:MAIN_NAMES]

    def text(self) -> str:
        """The encoder's input. The name is part of it, as descriptions are often missing or shared."""
        kinds = f" ({', '.join(self.types[:2])})" if self.types else ""
        return self.name + kinds + (f": {self.description}" if self.description else "")

    def fields(self) -> dict[str, Any]:
        return {
            key: value for key, value in vars(self).items() if (value or value == 0) and key != "further"
        } | self.further


def _texts(value: Any, what: str) -> list[str]:
    if isinstance(value, str):
        value = [] if value.strip() in _NULLS else cell_items(value.strip())
    items = value if isinstance(value, list) else [value]
    return [text for item in items if (text := as_text(item, f"each of `{what}`").strip())]


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if isinstance(value, str):
        value = cell_literal(value.strip())
    if is_missing(value) or value in ("", *_NULLS):
        return {}
    pairs = list(value.items()) if isinstance(value, dict) else value
    # Arrow gives a map as a list of pairs.
    if not isinstance(pairs, list) or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise BadRecordError(f'`{what}` must be a mapping, such as {{"de": ...}}')
    return {as_text(key, f"a key of `{what}`"): item for key, item in pairs}


def _language_and_name(item: Any) -> tuple[Any, Any]:
    """Of one item of a list of names: a text, a pair, or a struct."""
    if isinstance(item, list | tuple) and len(item) == 2:
        return item[0], item[1]
    if not isinstance(item, dict):
        return None, item
    fields = {header_key(key): value for key, value in item.items()}
    language = next((fields.pop(key) for key in ("lang", "language", "locale", "key") if key in fields), None)
    for key in ("name", "names", "value", "text", "label"):
        if key in fields:
            return language, fields[key]
    raise BadRecordError('each of `names` must have a name, such as {"lang": "de", "name": "Wien"}')


def _names(fields: Mapping[str, Any]) -> dict[str, list[str]]:
    value = fields.get("names")
    if isinstance(value, str):
        value = cell_literal(value.strip())
    if isinstance(value, dict):
        given = list(value.items())
    else:
        given = (
            [(lang, [name] if isinstance(name, str) else name) for lang, name in map(_language_and_name, value)]
            if isinstance(value, list)
            else [(None, value)]
        )
    given += [(lang, cell) for column, cell in fields.items() if (lang := language_of_names(column))]
    names: dict[str, list[str]] = {}
    for lang, cell in given:
        if texts := _texts(cell, "names"):
            names.setdefault(as_text(lang, "a language of `names`") or "und", []).extend(texts)
    return names


def _popularity(text: str) -> float | None:
    return number if (number := cell_number(text)) is not None and number >= 0 else None


def has_unreadable_popularity(fields: Mapping[str, Any]) -> bool:
    """Such as a spreadsheet's #DIV/0!. The entity is kept without one."""
    text = as_text(fields.get("popularity"), "`popularity`").strip()
    return text.casefold() not in _NO_NUMBER and _popularity(text) is None


def _further(columns: Mapping[str, Any]) -> dict[str, list[str]]:
    """What cannot be compared is passed over, since nobody asked for these."""
    further = {}
    for column, cell in islice(columns.items(), MAX_FURTHER_COLUMNS):
        with suppress(BadRecordError):
            if as_text(column, "a column") and (values := cell_values(cell)):
                further[column] = values
    return further


def parse_entity(fields: dict[str, Any]) -> Entity:
    entity_id = as_text(fields.get("id"), "`id`").strip()
    if not entity_id:
        raise BadRecordError(f"it has no `id` ({_OTHER_NAME.format('id')})")
    if entity_id == NIL:
        raise MelRayError(f"An entity has the id {NIL!r}, which is reserved for 'no entity'. Give it another id.")
    name = as_text(fields.get("name"), "`name`").strip()
    if not name:
        raise BadRecordError(f"{entity_id!r} has no `name` ({_OTHER_NAME.format('name')})")
    description = as_text(fields.get("description"), "`description`").strip()
    sitelinks = _mapping(fields.get("sitelinks"), "sitelinks")
    return Entity(
        id=entity_id,
        name=name,
        aliases=[alias for key in ("aliases", *ALIAS_COLUMNS) if key in fields for alias in _texts(fields[key], key)],
        names=_names(fields),
        description="" if description in _NULLS else description,
        types=_texts(fields.get("types", fields.get("type")), "types"),
        related=_texts(fields.get("related"), "related"),
        popularity=_popularity(as_text(fields.get("popularity"), "`popularity`").strip()),
        sitelinks={wiki: as_text(title, "a sitelink") for wiki, title in sitelinks.items() if title},
        same_as=[other for other in _texts(fields.get("same_as"), "same_as") if other != entity_id],
        further=_further(fields.get(FURTHER, {})),
    )
