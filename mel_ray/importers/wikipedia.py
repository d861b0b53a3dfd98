"""A wiki's pages-articles XML dump: articles become documents, and their links labelled mentions."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from xml.etree import ElementTree

from mel_ray.errors import MelRayError
from mel_ray.hashes import hash_fraction
from mel_ray.importers.dumps import Chunk, CutShortError, Imported, Spool, in_chunks, pack
from mel_ray.importers.wikitext import Site, page_title, to_prose
from mel_ray.io.files import DECOMPRESSION_ERRORS, open_bytes
from mel_ray.io.readers import read_entities
from mel_ray.io.writers import write_records
from mel_ray.process import without_gc
from mel_ray.progress import Meter
from mel_ray.records.entities import Entity
from mel_ray.records.fields import NIL
from mel_ray.storage.location import Location

_READ_BYTES = 1 << 16
_MAX_REDIRECTS = 5
_DESCRIPTION_CHARACTERS = 300
_MAX_RELATED = 30
_HELD_OUT_SHARE = 0.1
_PREFIXED = re.compile(r"[^\d:]+:\S")
_SECTION_REDIRECT = re.compile(r"[^\[]*\[\[[^\]]*#")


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
    namespaces = frozenset(
        element.text.casefold() for element in info.iterfind("{*}namespaces/{*}namespace") if element.text
    )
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
        for _ in range(_MAX_REDIRECTS):
            yield title
            if (title := self.redirects.get(title, "")) == "":
                return

    def entity(self, title: str, ids: dict[str, str]) -> str | None:
        """A link to a disambiguation page names no one entity, so it gets no label."""
        for step in self.follow(title):
            if step in ids or step in self.disambiguations:
                return ids.get(step)
        # An unknown "Prefix:Title" is in a namespace or a wiki under a name that the dump does not list.
        return None if _PREFIXED.match(title) else NIL


@without_gc()
def convert(chunk: Chunk, site: Site) -> tuple[Chunk, bytes, Titles]:
    titles, articles = Titles(), []
    for page in chunk.items:
        title = page_title(page.title, site.lang)
        if page.redirect is not None:
            titles.redirects[title] = page_title(page.redirect, site.lang)
            if _SECTION_REDIRECT.match(page.wikitext):
                titles.of_sections.add(title)
        elif (prose := to_prose(page.wikitext, site)).is_disambiguation or title.endswith("(disambiguation)"):
            titles.disambiguations.add(title)
        else:
            titles.articles.add(title)
            articles.append((title, prose.text, prose.links))
    return Chunk(chunk.number, [], chunk.fault), pack(articles), titles


def ids_by_title(kb: Sequence[str], site: Site) -> dict[str, str]:
    ids = {
        page_title(entity.sitelinks[site.name], site.lang): entity.id
        for entity in read_entities(kb)
        if site.name in entity.sitelinks
    }
    if not ids:
        raise MelRayError(
            f"No entity of --kb has a sitelink for {site.name!r}, so every link would be NIL. "
            "Import a knowledge base with sitelinks, or use --kb-out."
        )
    return ids


def _article_entities(
    spool: Spool, titles: Titles, ids: dict[str, str], site: Site, held: Container[str]
) -> Iterator[Entity]:
    """The links of `held` articles are test labels, so no entity learns of them."""
    aliases = defaultdict(list)
    for redirect in sorted(titles.redirects.keys() - titles.of_sections):
        aliases[titles.entity(redirect, ids)].append(redirect)
    usable = (links for title, _, links in spool if title not in held)
    inlinks = Counter(entity for links in usable for entity in {titles.entity(target, ids) for *_, target in links})
    for title, text, links in spool:
        entity_id = ids[title]
        related = dict.fromkeys(filter(None, (titles.entity(target, ids) for *_, target in links if title not in held)))
        yield Entity(
            id=entity_id,
            name=title,
            aliases=aliases[entity_id],
            description=text.partition("\n")[0][:_DESCRIPTION_CHARACTERS],
            related=[other for other in related if other not in (NIL, entity_id)][:_MAX_RELATED],
            popularity=inlinks[entity_id],
            sitelinks={site.name: title},
        )


def read_chunks(dump: Location) -> Iterator[Chunk]:
    return in_chunks(_pages(dump), lambda page: len(page.wikitext) + 200)


def write_documents(
    converted: Iterable[tuple[Chunk, bytes, Titles]],
    site: Site,
    out: Location,
    *,
    ids: dict[str, str],
    kb_out: Location | None,
    held_out: Location | None,
) -> Imported:
    """`ids` are the entities by title, unless the dump's articles are written to `kb_out` as the entities."""
    spool, titles, fault, meter = Spool(out), Titles(), "", Meter("articles read")
    for chunk, packed, found in converted:
        spool.add(chunk.number, packed)
        titles.update(found)
        fault = fault or chunk.fault
        meter.add(len(found.articles))
    counts: Counter[str] = Counter()
    held = {title for title in titles.articles if held_out is not None and hash_fraction(title, 1) < _HELD_OUT_SHARE}
    if kb_out is not None:
        ids = {title: f"{site.name}:{title}" for title in titles.articles}
        entities = (entity.fields() for entity in _article_entities(spool, titles, ids, site, held))
        counts["entities"] = write_records(kb_out, "entities", entities)

    def documents(wanted_held_out: bool) -> Iterator[dict[str, Any]]:
        for title, text, links in spool:
            if text and wanted_held_out == (title in held):
                labelled = ((start, end, titles.entity(target, ids)) for start, end, target in links)
                mentions = [{"start": start, "end": end, "entity": entity} for start, end, entity in labelled if entity]
                counts.update(mentions=len(mentions), NIL=sum(mention["entity"] == NIL for mention in mentions))
                yield {"id": f"{site.name}:{title}", "lang": site.lang, "text": text, "mentions": mentions}

    written = {"documents": write_records(out, "documents", documents(False))}
    if held_out is not None:
        written["held-out documents"] = write_records(held_out, "documents", documents(True))
    return Imported(counts=written | counts, fault=fault)
