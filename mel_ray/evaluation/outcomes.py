"""Gold mentions beside the links that were made for them."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from mel_ray.errors import MelRayError
from mel_ray.records.documents import Document, Mention
from mel_ray.records.fields import NIL

Row = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """A gold mention, a link, or both for one span."""

    document: Document
    mention: Mention | None
    link: Row | None

    @property
    def gold(self) -> str | None:
        return self.mention.entity if self.mention else None

    @property
    def answer(self) -> str | None:
        return self.link["entity_id"] if self.link else None

    @property
    def is_right(self) -> bool:
        return self.gold is not None and self.gold == self.answer

    @property
    def in_kb(self) -> bool:
        return self.gold not in (None, NIL)

    @property
    def is_linked(self) -> bool:
        return self.answer not in (None, NIL)

    @property
    def confidence(self) -> float:
        return float((self.link or {}).get("confidence") or 0)

    @property
    def candidates(self) -> list[Row]:
        return (self.link or {}).get("candidates") or []


def _rows_of(batches: Iterable[pa.RecordBatch], ids: Container[str]) -> Iterator[Row]:
    for batch in batches:
        wanted = [doc_id in ids for doc_id in batch["doc_id"].cast(pa.string()).to_pylist()]
        yield from batch.filter(pa.array(wanted, pa.bool_())).to_pylist()


def join(gold: Iterable[Document], links: Iterable[pa.RecordBatch]) -> list[Outcome]:
    """Links in documents that the gold does not have are left out."""
    documents: dict[str, Document] = {}
    gold = list(gold)
    for document in gold:
        first = documents.setdefault(document.id, document)
        if first is not document and not (first.is_excerpt and document.is_excerpt):
            raise MelRayError(
                f"The gold has two documents with the id {document.id!r}. Give each its own id, and link again."
            )
    rows: dict[tuple[str, int, int], Row] = {}
    for row in _rows_of(links, documents):
        if rows.setdefault((str(row["doc_id"]), row["start"], row["end"]), row) is not row:
            raise MelRayError(
                f"Two linked documents had the id {row['doc_id']!r}. Give each its own id, and link again."
            )
    if documents and not rows:
        raise MelRayError(
            f"No link is in a document of the gold, such as {next(iter(documents))!r}. Check that their ids agree."
        )
    # Of two reviews of one place, the later counts.
    places = {
        (document.id, document.offset + mention.start, document.offset + mention.end): (document, mention)
        for document in gold
        for mention in document.mentions or ()
    }
    outcomes = [Outcome(document, mention, rows.pop(place, None)) for place, (document, mention) in places.items()]
    if not any(outcome.gold for outcome in outcomes):
        raise MelRayError('The gold has no labels. Give mentions an `entity`: an id, or "NIL".')
    whole = {key for key, document in documents.items() if document.mentions is not None and not document.is_excerpt}
    return outcomes + [Outcome(documents[key[0]], None, row) for key, row in rows.items() if key[0] in whole]
