"""A bounded sample of a corpus: the documents with the lowest hashes, whatever their order, ids or files."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from mel_ray.hashes import text_hash
from mel_ray.records.batches import piece_of
from mel_ray.records.documents import Document

MENTIONS = 3000
_MENTIONS_PER_DOCUMENT = 100
# About how much raw text holds one mention.
_CHARACTERS_PER_MENTION = 100


def _size(document: Document) -> int:
    return len(document.mentions) if document.mentions else len(document.text) // _CHARACTERS_PER_MENTION + 1


def _beginning(document: Document, key: int) -> Document:
    plain = replace(document, id=str(key))
    if document.mentions is None:
        return replace(plain, text=document.text[: _MENTIONS_PER_DOCUMENT * _CHARACTERS_PER_MENTION])
    return piece_of(plain, [mention._replace(entity=None) for mention in document.mentions[:_MENTIONS_PER_DOCUMENT]])


class Sample:
    """Equal documents are kept once, with their count."""

    def __init__(self, documents: Iterable[Document] = (), compared: Collection[str] = ()) -> None:
        """Of the documents' further columns, it keeps those that are `compared` with the entities'."""
        self._compared = compared
        self._kept: dict[int, Document] = {}
        self._copies: Counter[int] = Counter()
        self._size, self._highest_key = 0, 1 << 63
        for document in documents:
            self.add(document)

    def empty(self) -> "Sample":
        """Another of the same kind."""
        return Sample((), self._compared)

    def add(self, document: Document) -> None:
        if document.mentions == []:
            return
        spans = [(*mention.span, mention.type) for mention in document.mentions or ()]
        cells = self._cells(document.kept) if document.kept else {}
        about = (spans, document.lang, cells) if cells else (spans, document.lang)
        if (key := text_hash(document.text, text_hash(ascii(about)))) in self._kept:
            self._copies[key] += 1
        elif key <= self._highest_key:
            by_span = {span: self._cells(own) for span, own in document.kept_by_span.items()}
            self._keep(key, _beginning(replace(document, kept=cells, kept_by_span=by_span), key), 1)

    def _cells(self, kept: Mapping[str, str | None]) -> dict[str, str | None]:
        return {column: cell for column, cell in sorted(kept.items()) if cell and column in self._compared}

    def merge(self, other: "Sample") -> None:
        self._highest_key = min(self._highest_key, other._highest_key)
        for key, document in other._kept.items():
            self._keep(key, document, other._copies[key])

    def _keep(self, key: int, document: Document, copies: int) -> None:
        self._size += 0 if key in self._kept else _size(document)
        self._kept[key] = document
        self._copies[key] += copies
        if self._size > 2 * MENTIONS:
            self._trim()

    def _trim(self) -> None:
        self._size = 0
        for key in sorted(self._kept):
            if self._size >= MENTIONS or key > self._highest_key:
                del self._kept[key], self._copies[key]
            else:
                self._size += _size(self._kept[key])
                if self._size >= MENTIONS:
                    self._highest_key = key

    @property
    def has_cells(self) -> bool:
        return any(document.kept or any(document.kept_by_span.values()) for document in self._kept.values())

    def may_hold(self, mentions: int) -> bool:
        return self._size >= mentions or any(document.mentions is None for document in self._kept.values())

    def documents(self) -> list[Document]:
        self._trim()
        return [self._kept[key] for key in sorted(self._kept)]

    def copies(self, document_id: str) -> int:
        """How often the corpus holds one of `documents`."""
        return self._copies[int(document_id)]
