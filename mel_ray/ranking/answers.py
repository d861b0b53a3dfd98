"""From probabilities to link rows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mel_ray.candidates.batch import Candidates
from mel_ray.ragged import Floats, Ints, offsets_of
from mel_ray.records.fields import NIL
from mel_ray.records.links import CANDIDATE, LINK_SCHEMA


class Probabilities(NamedTuple):
    pairs: Floats
    nil: Floats


def _winners(candidates: Candidates, wins: NDArray[np.bool_]) -> pa.Array:
    """For each mention, the row in `candidates.table` of its winning pair, or null."""
    rows: Ints = np.full(len(candidates.mentions), -1)
    rows[candidates.mention_index[wins]] = candidates.rows[wins]
    return pa.array(rows, mask=rows < 0)


def link_rows(candidates: Candidates, probabilities: Probabilities, top_k: int) -> pa.Table:
    mention_index, table = candidates.mention_index, candidates.table
    rank = candidates.ranks(probabilities.pairs)
    answers = _winners(candidates, (rank == 0) & (probabilities.pairs > probabilities.nil[mention_index]))
    exact = candidates.name_feature("exact") > 0
    by_name = _winners(candidates, exact & (candidates.ranks(exact * (1 + candidates.column("fame"))) == 0))
    shown = np.flatnonzero(rank < top_k)
    shown = shown[np.lexsort((rank[shown], mention_index[shown]))]
    ids = table["id"].combine_chunks().cast(pa.string())
    fields = [ids.take(candidates.rows[shown]), probabilities.pairs[shown], candidates.sources[shown].astype(np.int16)]
    offsets = offsets_of(np.bincount(mention_index[shown], minlength=len(candidates.mentions))).astype(np.int32)
    documents = [candidates.documents[number] for number in candidates.document_index]
    located = list(zip(documents, candidates.mentions, strict=True))
    is_mention = np.array([mention.probability for mention in candidates.mentions], np.float32)
    columns = [
        [document.id for document in documents],
        [document.offset + mention.start for document, mention in located],
        [document.offset + mention.end for document, mention in located],
        [document.surface(mention) for document, mention in located],
        [document.lang for document in documents],
        pc.fill_null(ids.take(answers), NIL),
        table["name"].take(answers).cast(pa.string()),
        np.minimum(np.maximum(candidates.maxima(probabilities.pairs), probabilities.nil), 1) * is_mention,
        pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, fields=list(CANDIDATE))),
        probabilities.nil,
        ids.take(by_name),
        [mention.type or None for mention in candidates.mentions],
        np.zeros(len(located), bool),
    ]
    return pa.table(columns, schema=LINK_SCHEMA)
