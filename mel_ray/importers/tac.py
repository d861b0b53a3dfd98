"""TAC-KBP's reference knowledge base, queries and answers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from mel_ray.errors import MelRayError
from mel_ray.io.files import DECOMPRESSION_ERRORS, open_bytes
from mel_ray.io.readers import read_lines
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import MAX_DOCUMENT_CHARACTERS
from mel_ray.records.entities import Entity
from mel_ray.records.fields import NIL
from mel_ray.storage.location import Location, is_hidden

_DESCRIPTION_CHARACTERS = 1000
_TAG = re.compile(r"<[^<>]*>")
_SOURCE_ENDING = re.compile(r"(\.(nw|df|ltf|rsd))?\.(sgm|xml|txt)$")
_EDL_SPAN = re.compile(r"(.+):(\d+)-(\d+)")
_UNKNOWN_TYPE = "UKN"


def _elements(file: Location, tag: str) -> Iterator[ElementTree.Element]:
    try:
        with open_bytes(file) as stream:
            for _, element in ElementTree.iterparse(stream):
                if element.tag == tag:
                    yield element
                    element.clear()
    except (*DECOMPRESSION_ERRORS, ElementTree.ParseError) as error:
        raise MelRayError(f"Cannot read {file} as XML: {error}.") from None


def kb_entities(place: Location) -> Iterator[Entity]:
    """`place` is a `kb_part-*.xml` file, or the folder of them."""
    files = (
        [place / name for name in place.file_sizes() if ".xml" in name and not is_hidden(name)]
        if place.is_folder()
        else [place]
    )
    for entity in (entity for file in files for entity in _elements(file, "entity")):
        name, facts = entity.get("name", ""), entity.find("facts")
        text = (entity.findtext("wiki_text") or "").strip().removeprefix(name)
        types = [
            entity.get("type", ""),
            "" if facts is None else facts.get("class", "").removeprefix("Infobox").strip(" _"),
        ]
        yield Entity(
            id=entity.get("id", ""),
            name=name,
            description=" ".join(text.split())[:_DESCRIPTION_CHARACTERS],
            types=[kind for kind in types if kind and kind != _UNKNOWN_TYPE],
            related=list(dict.fromkeys(filter(None, (link.get("entity_id") for link in entity.iter("link"))))),
            sitelinks={"enwiki": title.replace("_", " ")} if (title := entity.get("wiki_title")) else {},
        )


class _Sources:
    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._files = {_SOURCE_ENDING.sub("", name.rpartition("/")[2]): name for name in folder.file_sizes()}

    def text(self, document: str) -> str:
        """Tags become spaces, because TAC's offsets count them."""
        if document not in self._files:
            raise MelRayError(f"{self._folder} has no source document {document!r}. Name their folder with --sources.")
        file = self._folder / self._files[document]
        text = _from_segments(file) if file.name.endswith(".ltf.xml") else file.read_bytes().decode(errors="replace")
        return _TAG.sub(lambda tag: " " * len(tag[0]), text)


def _from_segments(file: Location) -> str:
    """An LTF file holds the source's segments, each with its offset there."""
    text = ""
    for segment in _elements(file, "SEG"):
        if not (start := segment.get("start_char", "")).isdecimal() or int(start) > MAX_DOCUMENT_CHARACTERS:
            raise MelRayError(f"{file} has a segment whose start_char is {start!r}. Check that it is LTF.")
        text = text[: int(start)].ljust(int(start), "\n") + (segment.findtext("ORIGINAL_TEXT") or "")
    return text


def _label(answer: str) -> str:
    return NIL if answer.startswith(NIL) else answer


def _tab_rows(file: Location) -> Iterator[list[str]]:
    return (line.rstrip("\n").split("\t") for line in read_lines(file, ReadOptions()) if "\t" in line)


def _occurrences(name: str, text: str, prefer_words: bool) -> list[tuple[int, int]]:
    """The name "UN" is also in "found", and "US" is not "us"."""
    loose = r"\s+".join(map(re.escape, name.split()))
    word = rf"(?<!\w){loose}(?!\w)"
    patterns = [word, f"(?i){word}", f"(?i){loose}"] if prefer_words else [f"(?i){loose}"]
    return next(filter(None, ([match.span() for match in re.finditer(pattern, text)] for pattern in patterns)), [])


def query_documents(queries: Location, sources: Location, answers: Location | None) -> Iterator[dict[str, Any]]:
    """One document for each query, under the query's id, so that `export` can write an answer file."""
    texts, labels = _Sources(sources), {row[0]: _label(row[1].strip()) for row in _tab_rows(answers)} if answers else {}
    for query in _elements(queries, "query"):
        name, query_id = (query.findtext("name") or "").strip(), query.get("id", "")
        text = texts.text((query.findtext("docid") or "").strip())
        stated = int(begin) if (begin := (query.findtext("beg") or "").strip()).isdigit() else 0
        spans = _occurrences(name, text, prefer_words=not begin)
        # Early years give no offsets, and a name may not stand in its document as it is written in the query.
        text, spans = (text, spans) if spans else (f"{name}\n{text}", [(0, len(name))])
        start, end = min(spans, key=lambda span: abs(span[0] - stated))
        label = labels.get(query_id) or _label((query.findtext("entity") or "").strip())
        yield {
            "id": query_id,
            "text": text,
            "mentions": [{"start": start, "end": end} | ({"entity": label} if label else {})],
        }


def edl_documents(gold: Location, sources: Location) -> Iterator[dict[str, Any]]:
    """From the 2015 gold file, whose rows give `document:first-last` in place of queries."""
    texts = _Sources(sources)
    mentions: defaultdict[str, list[tuple[str, dict[str, Any]]]] = defaultdict(list)
    for number, row in enumerate(_tab_rows(gold), 1):
        if len(row) < 6 or not (span := _EDL_SPAN.fullmatch(row[3])):
            raise MelRayError(
                f"{gold}, row {number}: the fourth column must be document:first-last. Name the query XML instead."
            )
        mentions[span[1]].append(
            (row[2], {"start": int(span[2]), "end": int(span[3]) + 1, "entity": _label(row[4]), "type": row[5]})
        )
    for document, named in mentions.items():
        text = texts.text(document)
        # A few names differ in their markup, but most must stand where the gold says.
        wrong = [name for name, mention in named if text[mention["start"] : mention["end"]].split() != name.split()]
        if 2 * len(wrong) > len(named):
            raise MelRayError(f"In {document}, {wrong[0]!r} is not at the offsets in {gold}. Check --sources.")
        yield {"id": document, "text": text, "mentions": [mention for _, mention in named]}
