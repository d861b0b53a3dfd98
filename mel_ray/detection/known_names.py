"""What the knowledge base says of a span: whose name it is, and whether it writes that as a name or as a term."""

import re
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from mel_ray.detection.pieces import Pieces
from mel_ray.detection.proposals import Spans
from mel_ray.index.shard import TermQuery
from mel_ray.index.sharded import ShardedIndex
from mel_ray.names.keys import native_key
from mel_ray.ragged import Columns
from mel_ray.records.entities import unqualified

_SAMPLE = 4000
_CLAUSE_END = re.compile(r"[;:!?()\[\]|\"]|(?<=\w{3})\.(?=\s)")


class KnownNames:
    def __init__(self, index: ShardedIndex) -> None:
        self.index = index

    @cached_property
    def _share_of_terms(self) -> float:
        """Of the names of several words, those without a later capital: few among people, most among diseases."""
        sample = np.unique(np.linspace(0, self.index.entities - 1, _SAMPLE, dtype=np.int64))
        later = (unqualified(name).partition(" ")[2] for name in self.index.describe(sample, ["name"])[0].to_pylist())
        cased = [rest.islower() for rest in later if rest.lower() != rest.upper()]
        return round(sum(cased) / (len(cased) + 1), 1)

    def features(self, pieces: Pieces, spans: Spans) -> Columns:
        """Of the most popular entity with the span's name. All are 0 where there is none."""
        terms, inverse = np.unique(spans.terms, return_inverse=True)
        index = self.index
        entities = index.search([TermQuery.of_single_terms(terms, 1)])[0].entities[inverse, 0]
        distinct, rows = np.unique(np.maximum(entities, 0), return_inverse=True)
        table = index.describe(distinct, ("name", "fame", "described"))
        names = list(map(unqualified, table["name"].to_pylist()))
        keys, bounds = list(map(native_key, names)), (pieces.starts[spans.firsts], pieces.ends[spans.lasts])
        known, own_name, same_writing = entities >= 0, *np.zeros((2, len(rows)), bool)
        for span, row, start, end in np.stack([np.arange(len(rows)), rows, *bounds], 1)[known].tolist():
            text = pieces.text[start : end - spans.trimmed[span]]
            # Match keys ignore punctuation, but "long; island" is not Long Island.
            known[span] = all(mark in names[row] for mark in _CLAUSE_END.findall(text))
            own_name[span], same_writing[span] = native_key(text) == keys[row], text == names[row]
        columns = {
            "known": known,
            "trimmed": spans.trimmed / 2,
            "own_name": own_name,
            "same_writing": same_writing,
            "namesakes": np.log1p(index.count(terms))[inverse] / 2,
            "fame": np.minimum(table["fame"].to_numpy(), 5)[rows] / 3,
            "lower_case_name": np.array([name[:1].islower() for name in names])[rows],
            "later_capitals": np.array([any(map(str.isupper, name[1:])) for name in names])[rows],
            "acronym": pc.utf8_is_upper(table["name"]).to_numpy()[rows],
            # The smaller it is, the likelier that its owner cares about each entity.
            "small_kb": np.clip((12 - np.log(index.entities)) / 4, 0, 1),
            "kb_of_terms": self._share_of_terms,
        }
        return {name: known * np.asarray(values) for name, values in columns.items()}
