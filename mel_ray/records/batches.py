"""Documents in batches of bounded size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from mel_ray.records.abbreviations import definitions, is_abbreviation
from mel_ray.records.documents import Document, Mention

_MENTIONS = 1000
_CHARACTERS = 200_000
_CONTEXT_CHARACTERS = 400


def piece_of(document: Document, mentions: Sequence[Mention]) -> Document:
    """With just these mentions and their context."""
    start = max(0, mentions[0].start - _CONTEXT_CHARACTERS)
    text = document.text[start : max(mention.end for mention in mentions) + _CONTEXT_CHARACTERS]
    if len(text) == len(document.text) and mentions == document.mentions:
        return document
    moved = [mention._replace(start=mention.start - start, end=mention.end - start) for mention in mentions]
    return replace(document, text=text, mentions=moved, offset=document.offset + start)


def _pieces(document: Document) -> Iterator[Document]:
    """A long document in pieces that each hold some of its mentions, with their context."""
    mentions = document.mentions or []
    if short := set(filter(is_abbreviation, map(document.surface, mentions))):
        document = replace(document, definitions=definitions(document.text, short))
    first = 0
    for after in range(1, len(mentions) + 1):
        full = after - first == _MENTIONS or mentions[after - 1].start - mentions[first].start > _CHARACTERS
        if full or after == len(mentions):
            yield piece_of(document, mentions[first:after])
            first = after


def mention_batches(documents: Iterable[Document]) -> Iterator[list[Document]]:
    """Leaves out documents without mentions. Where a document is cut depends on that document alone."""
    batch: list[Document] = []
    mentions = characters = 0
    for piece in (piece for document in documents for piece in _pieces(document)):
        batch.append(piece)
        mentions, characters = mentions + len(piece.mentions or ()), characters + len(piece.text)
        if mentions >= _MENTIONS or characters >= _CHARACTERS:
            yield batch
            batch, mentions, characters = [], 0, 0
    if batch:
        yield batch
