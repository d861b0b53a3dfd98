"""Wikidata's JSON dump, as published: an array with one entity a line."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from mel_ray.errors import MelRayError
from mel_ray.importers.dumps import CHUNK_MIB, Chunk, CutShortError, Imported, Spool, in_chunks, pack
from mel_ray.io.files import DECOMPRESSION_ERRORS, open_bytes
from mel_ray.io.raw import MAX_RECORD_BYTES
from mel_ray.io.writers import write_records
from mel_ray.process import without_gc
from mel_ray.progress import Meter
from mel_ray.records.entities import Entity
from mel_ray.storage.location import Location

_INSTANCE_OF, _SUBCLASS_OF = "P31", "P279"
_WIKI_PAGES = frozenset({
    "Q4167410", "Q22808320", "Q15623926",  # disambiguation and set index pages
    "Q4167836", "Q15647814", "Q15407973", "Q59542487", "Q24046192", "Q20010800",  # categories
    "Q13406463",  # lists
    "Q11266439", "Q15184295", "Q14204246", "Q4663903", "Q17362920",  # templates, modules, projects, portals, duplicates
})  # fmt: skip
# Class, gender, given and family name, language spoken, and Wikimedia's own bookkeeping relate nothing.
_UNRELATED = frozenset({_INSTANCE_OF, "P21", "P735", "P734", "P1412", "P910", "P1343", "P1424", "P5008", "P6104"})
_MAX_RELATED = 100
_DAY_PRECISION = 11
_ALL_LANGUAGES = "mul"
_ID, _ID_BYTES = re.compile(rb'^\{(?:"type": ?"\w+", ?)?"id": ?"(\w+)"'), 64
# The Wikipedias that are not named after their labels' language code.
_WIKI_OF_LANGUAGE = {
    "nb": "no", "be-tarask": "be-x-old", "bho": "bh", "gsw": "als", "lzh": "zh-classical", "nan": "zh-min-nan",
    "rup": "roa-rup", "sgs": "bat-smg", "vro": "fiu-vro", "yue": "zh-yue", "pt-br": "pt", "en-gb": "en", "de-ch": "de",
    "zh-hans": "zh", "zh-hant": "zh", "zh-cn": "zh", "zh-tw": "zh",
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Filter:
    languages: Sequence[str] = ()
    types: Sequence[str] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    """Each further column with the property that fills it."""


@dataclass
class Converted:
    number: int
    fault: str
    entities: bytes = b""
    class_names: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    named_items: set[str] = field(default_factory=set)
    """Those that are values of the kept properties."""


def entity_lines(dump: Location) -> Iterator[bytes]:
    with open_bytes(dump) as stream:
        try:
            opening = stream.readline(1 << 10).removeprefix(b"\xef\xbb\xbf").strip()
        except DECOMPRESSION_ERRORS as error:
            raise MelRayError(f"Cannot read {dump}: {error}. Check that it is what its name says.") from None
        if opening != b"[":
            raise MelRayError(
                f"{dump} is not a Wikidata JSON dump: its first line must be '[', and is {opening[:40]!r}."
            )
        try:
            for line in iter(partial(stream.readline, MAX_RECORD_BYTES), b""):
                if line.strip() == b"]":
                    return
                if line.strip():
                    yield line.strip().removesuffix(b",")
        except DECOMPRESSION_ERRORS as error:
            raise CutShortError(error) from None
    raise CutShortError("it has no closing ']'")


def _values(statements: list[dict[str, Any]]) -> Iterator[Any]:
    for statement in sorted(statements, key=lambda statement: statement.get("rank") != "preferred"):
        if statement.get("rank") != "deprecated" and "datavalue" in statement["mainsnak"]:
            yield statement["mainsnak"]["datavalue"]["value"]


def _items(statements: list[dict[str, Any]]) -> Iterator[str]:
    for value in _values(statements):
        if isinstance(value, dict) and value.get("entity-type") == "item":
            yield value.get("id") or f"Q{value['numeric-id']}"


def _literals(statements: list[dict[str, Any]]) -> Iterator[str]:
    """Texts, quantities without their unit, and dates. One that is not known to the day is a year."""
    for value in _values(statements):
        if isinstance(value, str):
            yield value
        elif "time" in value:
            day = value["time"].removeprefix("+").partition("T")[0]
            yield day if value["precision"] >= _DAY_PRECISION else str(int(day.rsplit("-", 2)[0]))
        elif literal := value.get("amount", "").removeprefix("+") or value.get("text"):
            yield literal


def _terms(item: dict[str, Any], key: str) -> dict[str, Any]:
    return item.get(key) or {}  # Older dumps write an empty mapping as [].


def to_entity(item: dict[str, Any], languages: Sequence[str]) -> Entity | None:
    """None if it has no name in the wanted languages."""

    def wanted(lang: str) -> bool:
        return not languages or lang == _ALL_LANGUAGES or lang in languages or lang.partition("-")[0] in languages

    names = {lang: [label["value"]] for lang, label in _terms(item, "labels").items() if wanted(lang)}
    labelled = list(names)
    for lang, aliases in _terms(item, "aliases").items():
        if wanted(lang):
            names.setdefault(lang, []).extend(alias["value"] for alias in aliases)
    if not labelled:
        return None
    first, *others = languages or ["en"]
    lang = next(lang for lang in (first, _ALL_LANGUAGES, *others, *labelled) if lang in labelled)
    descriptions, claims, sitelinks = (_terms(item, key) for key in ("descriptions", "claims", "sitelinks"))
    described = next((descriptions[code]["value"] for code in (first, lang, *others, "en") if code in descriptions), "")
    related = (target for key, statements in claims.items() if key not in _UNRELATED for target in _items(statements))
    name, *aliases = dict.fromkeys([*names[lang], *names.get(_ALL_LANGUAGES, ())])
    wikis = {f"{_WIKI_OF_LANGUAGE.get(code, code).replace('-', '_')}wiki" for code in languages}
    return Entity(
        id=item["id"],
        name=name,
        aliases=aliases,
        names={other: texts for other, texts in names.items() if other not in (lang, _ALL_LANGUAGES)},
        description=described,
        types=list(dict.fromkeys(_items(claims.get(_INSTANCE_OF, [])))),
        related=list(dict.fromkeys(related))[:_MAX_RELATED],
        popularity=len(sitelinks),
        sitelinks={wiki: link["title"] for wiki, link in sitelinks.items() if not languages or wiki in wikis},
    )


@without_gc()
def convert(chunk: Chunk, wanted: Filter) -> Converted:
    converted, entities = Converted(chunk.number, chunk.fault), []
    for position, line in enumerate(chunk.items, 1):
        try:
            item = json.loads(line)
            entity = to_entity(item, wanted.languages) if item["type"] == "item" else None
        except (ValueError, LookupError, TypeError, AttributeError):
            converted.counts["damaged lines"] += not (chunk.fault and position == len(chunk.items))
            continue
        if entity and _SUBCLASS_OF in _terms(item, "claims"):
            converted.class_names[entity.id] = entity.name
        if (
            entity
            and _WIKI_PAGES.isdisjoint(entity.types)
            and (not wanted.types or set(wanted.types) & set(entity.types))
        ):
            for column, key in wanted.properties.items():
                items = list(_items(statements := _terms(item, "claims").get(key, [])))
                converted.named_items.update(items)
                entity.further |= {column: values} if (values := [*items, *_literals(statements)]) else {}
            entities.append(entity.fields())
        else:
            converted.counts["left out"] += 1
    converted.entities = pack(entities)
    return converted


def names_of(chunk: Chunk, ids: Container[str], languages: Sequence[str]) -> dict[str, str]:
    """Parses only the lines that start with one of the ids."""
    names = {}
    for line in chunk.items:
        if (found := _ID.search(line, 0, _ID_BYTES)) is None or found[1].decode() in ids:
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                if (item := json.loads(line))["id"] in ids and (entity := to_entity(item, languages)):
                    names[entity.id] = entity.name
    return names


def read_chunks(dump: Location) -> Iterator[Chunk]:
    return in_chunks(entity_lines(dump), len)


def write_entities(
    converted: Iterable[Converted],
    out: Location,
    columns: Collection[str],
    look_up: Callable[[set[str]], dict[str, str]],
) -> Imported:
    """`look_up` gives the names of the items that are values in the further `columns`."""
    named_items: set[str] = set()
    spool, class_names, fault, meter = Spool(out), {}, "", Meter("MiB of the dump read")
    counts: Counter[str] = Counter()
    for done in converted:
        spool.add(done.number, done.entities)
        class_names.update(done.class_names)
        named_items.update(done.named_items)
        counts.update(done.counts)
        fault = fault or done.fault
        meter.add(CHUNK_MIB)

    names = look_up(named_items) if named_items else {}

    def named(fields: dict[str, Any]) -> dict[str, Any]:
        fields |= {key: [names.get(value, value) for value in fields[key]] for key in columns if key in fields}
        return fields | (
            {"types": [class_names.get(kind, kind) for kind in fields["types"]]} if "types" in fields else {}
        )

    written = write_records(
        out, "entities", map(named, spool), [pa.field(key, pa.list_(pa.string())) for key in columns]
    )
    if not fault and counts["damaged lines"]:
        fault = f"{counts['damaged lines']:,} of its lines are not whole entities"
    return Imported(counts={"entities": written, **+counts}, fault=fault)
