"""Documents with marked names, as the tagger and the span scorer learn from them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mel_ray.detection.pieces import Pieces
from mel_ray.detection.proposals import Spans
from mel_ray.detection.tagger import ALONE, BEGIN, END, INSIDE, TAGS, TYPES
from mel_ray.detection.tagger_inputs import TaggerInputs, tagger_inputs
from mel_ray.encoder.encoder import Encoder
from mel_ray.ragged import Flags, Ints, ranges
from mel_ray.records.documents import Document
from mel_ray.records.types import type_class

_CHARACTERS_AT_ONCE = 50_000
_CLASSES = [type_class(name) for name in TYPES]


def _type_column(label: str) -> int:
    """-1 for a mention without a type. One of the user's own counts as the last, MISC."""
    if not label:
        return -1
    return _CLASSES.index(type_class(label)) if type_class(label) in _CLASSES else len(TYPES) - 1


class MarkedSpans(NamedTuple):
    firsts: Ints
    lasts: Ints
    types: Ints


@dataclass
class MarkedText:
    pieces: Pieces
    inputs: TaggerInputs
    marked: MarkedSpans
    unknown: Flags
    """The pieces that may be in a name which nobody marked."""

    @classmethod
    @torch.no_grad()
    def of(cls, documents: Sequence[Document], encoder: Encoder | None, layers: int) -> "MarkedText":
        pieces = Pieces([document.text for document in documents])
        rows = [
            (number, mention.start, mention.end, _type_column(mention.type))
            for number, document in enumerate(documents)
            for mention in document.mentions or ()
        ]
        *bounds, types = np.array(rows, np.int64).reshape(-1, 4).T
        firsts, lasts = pieces.covering(*bounds)
        marked = MarkedSpans(*(column[firsts <= lasts] for column in (firsts, lasts, types)))
        inputs = tagger_inputs(pieces, encoder, layers)
        compact = inputs._replace(shapes=inputs.shapes.half(), states=inputs.states.half())
        return cls(pieces, compact, marked, np.zeros(pieces.count, bool))

    def covered(self, firsts: Ints, lasts: Ints) -> Flags:
        flags = np.zeros(self.pieces.count, bool)
        flags[ranges(firsts, lasts - firsts + 1)] = True
        return flags

    def is_marked(self, spans: Spans) -> Flags:
        count = self.pieces.count
        return np.isin(spans.firsts * count + spans.lasts, self.marked.firsts * count + self.marked.lasts)

    def allowed_tags(self) -> Tensor:
        """For each piece, the tags that agree with the marks. Of nested mentions, the outer counts."""
        allowed, (firsts, lasts, types) = np.zeros((self.pieces.count, TAGS), bool), self.marked
        allowed[:, 0], allowed[self.unknown] = True, True
        for span in np.argsort(lasts - firsts, kind="stable"):
            first, last = firsts[span], lasts[span]
            positions = [ALONE] if first == last else [BEGIN, *[INSIDE] * (last - first - 1), END]
            tags = np.zeros((len(positions), 4, len(TYPES)), bool)
            tags[np.arange(len(positions)), positions, slice(None) if types[span] < 0 else types[span]] = True
            allowed[first : last + 1, 0], allowed[first : last + 1, 1:] = False, tags.reshape(len(positions), -1)
        return torch.from_numpy(allowed)


def marked_texts(documents: Iterable[Document], encoder: Encoder | None, layers: int) -> Iterator[MarkedText]:
    group, size = [], 0
    for document in filter(lambda document: any(map(str.isalnum, document.text)), documents):
        group.append(document)
        if (size := size + len(document.text)) >= _CHARACTERS_AT_ONCE:
            yield MarkedText.of(group, encoder, layers)
            group, size = [], 0
    if group:
        yield MarkedText.of(group, encoder, layers)
