"""Which linked documents an update of the index can affect, judged far more cheaply than by linking them."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from mel_ray.candidates.surfaces import Surface, surfaces_of
from mel_ray.candidates.values import RARE, values_of
from mel_ray.detection.pieces import Pieces
from mel_ray.detection.proposals import names_in
from mel_ray.detection.stretches import Found, likeliest_mentions
from mel_ray.index.vectors.quantised import Vectors, as_vectors
from mel_ray.linker import Linker
from mel_ray.names import terms
from mel_ray.names.name_model import Spelling
from mel_ray.names.values import value_terms
from mel_ray.ragged import Flags, Ragged
from mel_ray.records.documents import Document, Mention
from mel_ray.records.fields import NIL

_MAX_NEW_NAMES = 50_000
_POSSIBLE, _PLAUSIBLE, _SETTLED = 0.02, 0.1, 0.9
_RARE_WORD = 20
_LIKE_SPELLING, _LIKE_MEANING = 0.75, 0.85


def _any_in_rows(flags: Flags, rows: Ragged) -> Flags:
    return np.bincount(rows.row_index(), flags, len(rows.offsets) - 1) > 0


class Changes:
    def __init__(self, linker: Linker, since: int, encoded_share: float) -> None:
        """`since` is the number of the last update that the links saw. A share of the NILs get an encoder pass."""
        self._linker, self._index, self._since, self._encoded_share = linker, linker.index, since, encoded_share
        self._compared = linker.surveyed.weights.compared if linker.surveyed else {}
        self._is_new = partial(self._index.has_terms_since, update=since)
        self._spellings = self._index.name_vectors_since("spellings", since)

    @cached_property
    def _names(self) -> Vectors:
        return self._index.name_vectors_since("names", self._since)

    def _with_changed_candidate(self, links: pa.Table, least_score: float = _POSSIBLE) -> Flags:
        """One was added, changed or removed, or another entity now answers for it."""
        listed = links["candidates"].combine_chunks()
        possible = listed.flatten().field("score").to_numpy() >= least_score
        ids = pa.concat_arrays(
            [listed.flatten().field("entity_id").filter(possible), links["entity_id"].combine_chunks()]
        )
        rows = np.append(pc.list_parent_indices(listed).to_numpy()[possible], np.arange(len(links)))
        distinct = [entity for entity in pc.unique(ids).to_pylist() if entity != NIL]
        now = self._index.rows_of(self._index.resolve(distinct), ("id", "update")).to_pylist()
        changed = [
            old for old, new in zip(distinct, now, strict=True) if new["id"] != old or new["update"] > self._since
        ]
        hit = pc.is_in(ids, pa.array(changed, pa.string())).to_numpy(zero_copy_only=False)
        return np.bincount(rows, hit, len(links)) > 0

    @torch.inference_mode()
    def _like_a_new_name(self, surfaces: Sequence[Surface], unsettled: Flags, encoded: Flags) -> Flags:
        romans = [surface.roman for surface in surfaces]
        variants, words = terms.variants(romans, of_entities=False), terms.name_words(romans)
        rare = self._is_new(words.values)
        rare[rare] = self._index.count(words.values[rare]) <= _RARE_WORD
        exact = self._is_new(terms.whole_terms([surface.native for surface in surfaces]))
        like = exact | unsettled & (_any_in_rows(self._is_new(variants.values), variants) | _any_in_rows(rare, words))
        if (asked := unsettled & ~like).any():
            written = [Spelling(surface.roman, surface.script) for surface in compress(surfaces, asked)]
            like[asked] = (as_vectors(self._linker.name_model.encode(written)) @ self._spellings.T).max(
                1
            ) >= _LIKE_SPELLING
        if (encoder := self._linker.encoder) is not None and (asked := encoded & ~like).any():
            vectors = as_vectors(encoder.names([surface.text for surface in compress(surfaces, asked)]))
            like[asked] = (vectors @ self._names.T).max(1) >= _LIKE_MEANING
        # A name costs far less to link than its documents do. But a column could lift any candidate.
        if (asked := like & ~exact).any() and not self._compared:
            like[asked] = self._may_mean_a_new_entity([surface.text for surface in compress(surfaces, asked)])
        return like

    def _may_mean_a_new_entity(self, names: Sequence[str]) -> Flags:
        alone = [Document(id=str(n), text=name, mentions=[Mention(0, len(name))]) for n, name in enumerate(names)]
        return self._with_changed_candidate(self._linker.link_documents(alone), _PLAUSIBLE)

    def _with_new_candidate(self, links: pa.Table) -> Flags:
        mentions = links["mention"].combine_chunks().dictionary_encode()
        texts, text_index = mentions.dictionary.to_pylist(), mentions.indices.to_numpy()
        nil = pc.equal(links["entity_id"], NIL).to_numpy()
        unsettled = np.bincount(text_index, nil | (links["confidence"].to_numpy() < _SETTLED), len(texts)) > 0
        frequent = Counter(text_index[nil].tolist()).most_common(round(self._encoded_share * nil.sum()))
        encoded = np.isin(np.arange(len(texts)), [number for number, _ in frequent])
        return self._like_a_new_name(surfaces_of(self._index, texts), unsettled, encoded)[text_index]

    def _new_names_in(self, pieces: Pieces) -> Found:
        found = pieces.characters(*names_in(pieces, self._is_new)[:2])
        return ((number, Mention(start, end)) for number, start, end in np.transpose(found).tolist())

    def _has_new_code(self, document: Document) -> bool:
        cells = (item for own in (document.kept, *document.kept_by_span.values()) for item in own.items())
        found = [
            term
            for column, cell in cells
            if column in self._compared
            for term in value_terms(self._compared[column], values_of(cell))
        ]
        values = np.array(found, np.int64)
        return bool(found) and bool((self._is_new(values) & (self._index.count(values) <= RARE)).any())

    def affected(self, documents: Sequence[Document], links: pa.Table) -> set[str]:
        """The ids of those documents."""
        if len(self._spellings) > _MAX_NEW_NAMES:
            return {document.id for document in documents}
        rows, ids = self._with_changed_candidate(links), set()
        if len(self._spellings):
            rows |= self._with_new_candidate(links) if len(links) else False
            raw = [document for document in documents if document.mentions is None]
            found = likeliest_mentions([document.text for document in raw], self._new_names_in)
            ids = {document.id for document in (*compress(raw, found), *filter(self._has_new_code, documents))}
        return ids | set(links["doc_id"].filter(rows).to_pylist())
