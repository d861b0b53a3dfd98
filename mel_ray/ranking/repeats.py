"""Ranking equal documents once. A table's column says the same few things again and again."""

from collections.abc import Callable, Collection, Hashable, Sequence

import numpy as np
import pyarrow as pa

from mel_ray.ragged import offsets_of, ranges
from mel_ray.records.documents import Document
from mel_ray.records.links import LINK_SCHEMA, link_schema

_MAX_CHARACTERS = 1000
_MAX_ROWS = 50_000


def _key(document: Document, compared: Collection[str]) -> Hashable:
    """All that decides its links. One that is unlikely to come again equals no other."""
    if len(document.text) > _MAX_CHARACTERS or document.kept_by_span:
        return object()
    return document.text, document.lang, document.offset, *map(document.kept.get, compared), *(document.mentions or ())


class KnownLinks:
    """Of the latest documents. They hold for one linker with one survey."""

    def __init__(self) -> None:
        self._links = LINK_SCHEMA.empty_table()
        self._first_rows: dict[Hashable, int] = {}

    def of(
        self,
        documents: Sequence[Document],
        rank: Callable[[list[Document]], list[pa.Table]],
        compared: Collection[str],
        keep: Sequence[str],
    ) -> pa.Table:
        """`rank` gives the links of those that are new."""
        if max(len(self._links), len(self._first_rows)) > _MAX_ROWS:
            self._links, self._first_rows = LINK_SCHEMA.empty_table(), {}
        keys = [_key(document, compared) for document in documents]
        new = {key: document for key, document in zip(keys, documents, strict=True) if key not in self._first_rows}
        ranked = rank(list(new.values()))
        starts = len(self._links) + offsets_of([len(document.mentions or ()) for document in new.values()])
        self._first_rows.update(zip(new, starts[:-1].tolist(), strict=True))
        self._links = pa.concat_tables([self._links, *ranked]).combine_chunks()
        firsts = np.array([self._first_rows[key] for key in keys], np.int64)
        counts = np.array([len(document.mentions or ()) for document in documents], np.int64)
        located = [(document, mention) for document in documents for mention in document.mentions or ()]
        columns = [
            [document.id for document, _ in located],
            *self._links.drop_columns("doc_id").take(ranges(firsts, counts)).columns,
            *([document.kept_for(mention).get(name) for document, mention in located] for name in dict.fromkeys(keep)),
        ]
        return pa.table(columns, schema=link_schema(keep))
