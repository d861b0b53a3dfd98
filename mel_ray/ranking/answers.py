"""From probabilities to link rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mel_ray.data.links import CANDIDATE, link_schema
from mel_ray.data.ragged import Ints, offsets_of
from mel_ray.data.records import NIL
from mel_ray.ranking.candidates import Candidates
from mel_ray.ranking.passes import Verdict


def _winners(candidates: Candidates, wins: NDArray[np.bool_]) -> pa.Array:
    """For each mention, the row in `candidates.table` of its winning pair, or null."""
    rows: Ints = np.full(len(candidates.mentions), -1)
    rows[candidates.owners[wins]] = candidates.rows[wins]
    return pa.array(rows, mask=rows < 0)


def link_rows(candidates: Candidates, verdict: Verdict, top_k: int, keep: Sequence[str]) -> pa.Table:
    owners, table = candidates.owners, candidates.table
    places = candidates.places(verdict.pairs)
    answers = _winners(candidates, (places == 0) & (verdict.pairs > verdict.nil[owners]))
    exact = candidates.name_feature("exact") > 0
    by_name = _winners(candidates, exact & (candidates.places(exact * (1 + candidates.column("fame"))) == 0))
    shown = np.flatnonzero(places < top_k)
    shown = shown[np.lexsort((places[shown], owners[shown]))]
    ids = table["id"].combine_chunks().cast(pa.string())
    fields = [ids.take(candidates.rows[shown]), verdict.pairs[shown], candidates.sources[shown].astype(np.int16)]
    offsets = offsets_of(np.bincount(owners[shown], minlength=len(candidates.mentions))).astype(np.int32)
    documents = [candidates.documents[number] for number in candidates.mention_documents]
    located = list(zip(documents, candidates.mentions, strict=True))
    columns = [
        [document.id for document in documents],
        [document.offset + mention.start for document, mention in located],
        [document.offset + mention.end for document, mention in located],
        [document.surface(mention) for document, mention in located],
        [document.lang for document in documents],
        pc.fill_null(ids.take(answers), NIL),
        table["name"].take(answers).cast(pa.string()),
        np.minimum(np.maximum(candidates.maxima(verdict.pairs), verdict.nil), 1),
        pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, fields=list(CANDIDATE))),
        verdict.nil,
        ids.take(by_name),
        *([document.kept_for(mention)[column] for document, mention in located] for column in dict.fromkeys(keep)),
    ]
    return pa.table(columns, schema=link_schema(keep))
