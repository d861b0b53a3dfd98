"""A wiki's pages-articles XML dump: articles become documents, and their links labelled mentions."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from xml.etree import ElementTree

from mel_ray.data.entities import Entity
from mel_ray.data.hashes import lottery
from mel_ray.data.readers import DECOMPRESSION_ERRORS, open_bytes, read_entities
from mel_ray.data.records import NIL
from mel_ray.data.storage import Location
from mel_ray.data.writers import write_records
from mel_ray.errors import MelRayError
from mel_ray.importers.dumps import Chunk, Convert, CutShortError, Imported, Spool, in_chunks, pack
from mel_ray.importers.wikitext import page_title, to_prose
from mel_ray.progress import Meter

_READ_BYTES = 1 << 16
_MOST_REDIRECTS = 5
_DESCRIPTION_CHARACTERS = 300
_MOST_RELATED = 30
_HELD_OUT_SHARE = 0.1
_SECTION_REDIRECT = re.compile(r"[^\[]*\[\[[^\]]*#")


class Site(NamedTuple):
    name: str
    lang: str
    namespaces: frozenset[str]


class Page(NamedTuple):
    title: str
    redirect: str | None
    wikitext: str


def _elements(dump: Location) -> Iterator[tuple[ElementTree.Element, ElementTree.Element]]:
    """The root with each of its children, as that ends."""
    parser: Any = ElementTree.XMLPullParser(("start", "end"))
    root: Any = None
    try:
        with open_bytes(dump) as stream:
            # One read of the file at a time, so that all that precedes a cut gets through.
            while block := stream.read1(_READ_BYTES):  # type: ignore[attr-defined]
                parser.feed(block)
                for event, element in parser.read_events():
                    root = element if root is None else root
                    if event == "end" and element.tag.rpartition("}")[2] in ("siteinfo", "page"):
                        yield root, element
                        root.remove(element)
        parser.close()
    except (*DECOMPRESSION_ERRORS, ElementTree.ParseError) as error:
        raise CutShortError(error) from None


def read_site(dump: Location) -> Site:
    try:
        root, info = next(_elements(dump))
    except (CutShortError, StopIteration) as error:
        raise MelRayError(f"{dump} is not a MediaWiki XML dump ({str(error) or 'it has no <siteinfo>'}).") from None
    lang = root.get("{http://www.w3.org/XML/1998/namespace}lang", "")
    namespaces = frozenset(one.text.casefold() for one in info.iterfind("{*}namespaces/{*}namespace") if one.text)
    return Site(info.findtext("{*}dbname") or f"{lang}wiki", lang, namespaces)


def _pages(dump: Location) -> Iterator[Page]:
    for _, page in _elements(dump):
        if page.findtext("{*}ns") == "0":
            redirect, texts = page.find("{*}redirect"), page.findall("{*}revision/{*}text")
            target = None if redirect is None else redirect.get("title", "")
            yield Page(page.findtext("{*}title", ""), target, (texts[-1].text or "") if texts else "")


@dataclass
class Titles:
    """What each title in the dump is."""

    articles: set[str] = field(default_factory=set)
    disambiguations: set[str] = field(default_factory=set)
    redirects: dict[str, str] = field(default_factory=dict)
    of_sections: set[str] = field(default_factory=set)

    def update(self, other: "Titles") -> None:
        for name, held in vars(self).items():
            held.update(getattr(other, name))

    def follow(self, title: str) -> Iterator[str]:
        for _ in range(_MOST_REDIRECTS):
            yield title
            if (title := self.redirects.get(title, "")) == "":
                return

    def entity(self, title: str, ids: dict[str, str]) -> str | None:
        """A link to a disambiguation page names no one entity, so it gets no label."""
        for step in self.follow(title):
            if step in ids or step in self.disambiguations:
                return ids.get(step)
        return NIL


def _convert(chunk: Chunk, site: Site) -> tuple[Chunk, bytes, Titles]:
    titles, articles = Titles(), []
    for page in chunk.items:
        title = page_title(page.title)
        if page.redirect is not None:
            titles.redirects[title] = page_title(page.redirect)
            if _SECTION_REDIRECT.match(page.wikitext):
                titles.of_sections.add(title)
        elif (prose := to_prose(page.wikitext, site.namespaces)).is_disambiguation or title.endswith(
            "(disambiguation)"
        ):
            titles.disambiguations.add(title)
        else:
            titles.articles.add(title)
            articles.append((title, prose.text, prose.links))
    return Chunk(chunk.number, [], chunk.fault), pack(articles), titles


def _ids_by_title(kb: Sequence[str], site: Site) -> dict[str, str]:
    ids = {page_title(one.sitelinks[site.name]): one.id for one in read_entities(kb) if site.name in one.sitelinks}
    if not ids:
        raise MelRayError(
            f"No entity of --kb has a sitelink for {site.name!r}, so every link would be NIL. "
            "Import a knowledge base with sitelinks, or use --kb-out."
        )
    return ids


def _own_entities(
    spool: Spool, titles: Titles, ids: dict[str, str], site: Site, held: Container[str]
) -> Iterator[Entity]:
    """The links of `held` articles are test labels, so no entity learns of them."""
    aliases = defaultdict(list)
    for redirect in sorted(titles.redirects.keys() - titles.of_sections):
        aliases[titles.entity(redirect, ids)].append(redirect)
    usable = (links for title, _, links in spool if title not in held)
    inlinks = Counter(entity for links in usable for entity in {titles.entity(link[2], ids) for link in links})
    for title, text, links in spool:
        own = ids[title]
        related = dict.fromkeys(filter(None, (titles.entity(link[2], ids) for link in links if title not in held)))
        yield Entity(
            id=own,
            name=title,
            aliases=aliases[own],
            description=text.partition("\n")[0][:_DESCRIPTION_CHARACTERS],
            related=[one for one in related if one not in (NIL, own)][:_MOST_RELATED],
            popularity=inlinks[own],
            sitelinks={site.name: title},
        )


def import_wikipedia(
    convert: Convert,
    dump: Location,
    out: Location,
    *,
    kb: Sequence[str],
    kb_out: Location | None,
    held_out: Location | None,
) -> Imported:
    site = read_site(dump)
    ids = _ids_by_title(kb, site) if kb else {}
    spool, titles, fault, meter = Spool(out), Titles(), "", Meter("articles read")
    for chunk, packed, found in convert(
        lambda: in_chunks(_pages(dump), lambda page: len(page.wikitext) + 200), partial(_convert, site=site)
    ):
        spool.add(chunk.number, packed)
        titles.update(found)
        fault = fault or chunk.fault
        meter.add(len(found.articles))
    counts: Counter[str] = Counter()
    held = {title for title in titles.articles if held_out is not None and lottery(title, 1) < _HELD_OUT_SHARE}
    if kb_out is not None:
        ids = {title: f"{site.name}:{title}" for title in titles.articles}
        entities = (entity.fields() for entity in _own_entities(spool, titles, ids, site, held))
        counts["entities"] = write_records(kb_out, "entities", entities)

    def documents(wanted_held_out: bool) -> Iterator[dict[str, Any]]:
        for title, text, links in spool:
            if text and wanted_held_out == (title in held):
                labelled = ((start, end, titles.entity(target, ids)) for start, end, target in links)
                mentions = [{"start": start, "end": end, "entity": entity} for start, end, entity in labelled if entity]
                counts.update(mentions=len(mentions), NIL=sum(one["entity"] == NIL for one in mentions))
                yield {"id": f"{site.name}:{title}", "lang": site.lang, "text": text, "mentions": mentions}

    written = {"documents": write_records(out, "documents", documents(False))}
    if held_out is not None:
        written["held-out documents"] = write_records(held_out, "documents", documents(True))
    return Imported(counts=written | counts, fault=fault)
