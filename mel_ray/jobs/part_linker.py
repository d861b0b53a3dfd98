"""A worker's job for one part: link its documents, or just those that a change since its links were made can affect."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress

import numpy as np
import pyarrow as pa

from mel_ray.jobs.changes import Changes
from mel_ray.linker import Linker
from mel_ray.links.folder import LinkFolder
from mel_ray.links.parts import Maker, Part, read_rows
from mel_ray.links.tasks import Linked, PartRecords, link_part
from mel_ray.ragged import offsets_of, ranges
from mel_ray.ranking.repeats import KnownLinks
from mel_ray.records.documents import Document
from mel_ray.review.overrides import Overrides


@dataclass
class PartLinker:
    linker: Linker
    folder: LinkFolder
    encoded_share: float

    def __post_init__(self) -> None:
        self._known = KnownLinks()
        self._changes_since = cache(partial(Changes, self.linker, encoded_share=self.encoded_share))
        self._changed_overrides = cache(self._overrides_unlike)

    def __call__(self, part: PartRecords) -> tuple[Part, int]:
        """Also gives the number of mentions that it linked."""
        linked = link_part(part, self.folder.read_options, partial(self._again, part) if part.made_by else self._anew)
        return self.folder.commit(part.name, linked), linked.new_mentions

    def _anew(self, documents: Sequence[Document]) -> Linked:
        documents = self.linker.detect(documents)
        links = self.linker.link_documents(documents, known=self._known)
        rows = [len(document.mentions or ()) for document in documents]
        return Linked(links.select(self.folder.columns or links.column_names), rows, len(links))

    def _overrides_unlike(self, fingerprint: str) -> Overrides:
        stored = self.folder.overrides_file(fingerprint)
        return self.linker.overrides.differing_from(Overrides.from_json(stored.read_bytes() if fingerprint else b"[]"))

    def _again(self, part: PartRecords, documents: Sequence[Document]) -> Linked:
        maker, manifest = Maker.of(part.made_by), self.linker.index.version.manifest
        if (since := manifest.updates_at(maker.version)) is None:
            return self._anew(documents)
        old = read_rows(self.folder.place / part.name)
        # Rows cannot be told apart by an id that two documents have.
        affected = {doc_id for doc_id, count in Counter(document.id for document in documents).items() if count > 1}
        if since < manifest.updates:
            affected |= self._changes_since(since).affected(documents, old)
        if (changed := self._changed_overrides(maker.overrides)).decisions:
            affected |= {document.id for document in documents if changed.may_touch(document)}
        redone = np.array([document.id in affected for document in documents], bool)
        new, old_ids = self._anew(list(compress(documents, redone))), old["doc_id"].to_pylist()
        counts, firsts = Counter(old_ids), {doc_id: row for row, doc_id in reversed(list(enumerate(old_ids)))}
        starts, rows = (np.array([known.get(one.id, 0) for one in documents], np.int64) for known in (firsts, counts))
        starts[redone], rows[redone] = len(old) + offsets_of(new.rows)[:-1], new.rows
        links = pa.concat_tables([old.cast(new.links.schema), new.links]).take(ranges(starts, rows))
        return Linked(links, rows.tolist(), new.new_mentions)
