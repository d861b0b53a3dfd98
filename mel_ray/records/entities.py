"""The entity record."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from mel_ray.errors import BadRecordError, MelRayError
from mel_ray.records.cells import cell_items, cell_literal
from mel_ray.records.fields import NIL, as_text, is_missing

_NAMES_COLUMN = re.compile(r"names?[._:]([a-z]{2,3}(?:[-_][a-z]{2,4})?)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:([, '\xa0\u202f])\d{3})(?:\1\d{3})*(?:\.\d+)?")
_QUALIFIER = re.compile(r"(?<=\S)(?: \([^()]*\)| ?（[^（）]*）)$")
_OTHER_NAME = "if your column has another name, use --column {}=YOURS, or --kb-column for a --kb"
MAIN_NAMES = 4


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
        return {key: value for key, value in vars(self).items() if value or value == 0}


def _texts(value: Any, what: str) -> list[str]:
    if isinstance(value, str):
        value = cell_items(value.strip())
    items = value if isinstance(value, list) else [value]
    return [text for item in items if (text := as_text(item, f"each of `{what}`").strip())]


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if isinstance(value, str):
        value = cell_literal(value.strip())
    if is_missing(value) or value == "":
        return {}
    try:
        # Arrow gives a map as a list of pairs.
        return {as_text(key, f"a key of `{what}`"): item for key, item in dict(value).items()}
    except (TypeError, ValueError):
        raise BadRecordError(f'`{what}` must be a mapping, such as {{"de": ...}}') from None


def _popularity(value: Any) -> float | None:
    text = as_text(value, "`popularity`").strip()
    if text.casefold() in ("", "na", "n/a", "#n/a", "nan", "null", "none"):
        return None
    grouped = _THOUSANDS.fullmatch(text)
    try:
        number = float(text.replace(grouped[1], "") if grouped else text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise BadRecordError(f"`popularity` is {text!r}; it must be a plain number, 0 or more")
    return number


def parse_entity(fields: dict[str, Any]) -> Entity:
    entity_id = as_text(fields.get("id"), "`id`").strip()
    if not entity_id:
        raise BadRecordError(f"it has no `id` ({_OTHER_NAME.format('id')})")
    if entity_id == NIL:
        raise MelRayError(f"An entity has the id {NIL!r}, which is reserved for 'no entity'. Give it another id.")
    by_language = _mapping(fields.get("names"), "names")
    by_language |= {column[1]: value for key, value in fields.items() if (column := _NAMES_COLUMN.fullmatch(key))}
    name = as_text(fields.get("name"), "`name`").strip()
    if not name:
        raise BadRecordError(f"{entity_id!r} has no `name` ({_OTHER_NAME.format('name')})")
    sitelinks = _mapping(fields.get("sitelinks"), "sitelinks")
    return Entity(
        id=entity_id,
        name=name,
        aliases=_texts(fields.get("aliases"), "aliases"),
        names={lang: names for lang, value in by_language.items() if (names := _texts(value, "names"))},
        description=as_text(fields.get("description"), "`description`").strip(),
        types=_texts(fields.get("types", fields.get("type")), "types"),
        related=_texts(fields.get("related"), "related"),
        popularity=_popularity(fields.get("popularity")),
        sitelinks={wiki: as_text(title, "a sitelink") for wiki, title in sitelinks.items() if title},
    )
