"""Which labelled name of a document each span of its translation stands for.

After McNamee et al., "Cross-Language Entity Linking", who built their collection by projection.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from mel_ray.detection.lattice import Lattice
from mel_ray.detection.pieces import WORD, Pieces
from mel_ray.detection.tagger import Tagger
from mel_ray.detection.tagger_inputs import tagger_inputs
from mel_ray.encoder.encoder import Encoder
from mel_ray.errors import MelRayError
from mel_ray.index.vectors.quantised import Vectors, as_vectors
from mel_ray.names.name_model import NameModel, Spelling
from mel_ray.ragged import Ints
from mel_ray.records.documents import Document, Mention, without_overlaps
from mel_ray.training.projection.sentences import MAX_SENTENCES, Sentences, aligned

_MIN_TAGGED = 0.05
_REACH, _COST_PER_SENTENCE = 2, 0.06
# A given span is known to be a name. Any word of raw text might look like one.
_MIN_SCORE, _MARGIN = {"given": 0.6, "raw": 0.8}, 0.1
_ASSOCIATION_PRIOR = 2


class _Option(NamedTuple):
    """A labelled name near the place that a target span translates."""

    name: Spelling
    entity: str
    distance: int
    """In sentences."""


@dataclass(frozen=True)
class Aligned:
    document: Document
    spans: list[Mention]
    options: list[set[_Option]]

    def written(self) -> list[Spelling]:
        return [Spelling.of(self.document.surface(span)) for span in self.spans]


@dataclass(frozen=True)
class Aligner:
    encoder: Encoder | None
    tagger: Tagger

    def _sentences(self, document: Document) -> tuple[Pieces, Sentences]:
        if (count := (pieces := Pieces([document.text])).first.sum()) > MAX_SENTENCES:
            raise MelRayError(f"{document.id!r} has {count:,} sentences, and the limit is {MAX_SENTENCES:,}. Split it.")
        return pieces, Sentences.of(pieces, self.encoder)

    @torch.inference_mode()
    def _possible_names(self, pieces: Pieces) -> list[Mention]:
        """The tagger's, and every word, since it may not know the language."""
        lattice = Lattice(pieces, self.tagger(tagger_inputs(pieces, self.encoder, self.tagger.config.layers)))
        words = np.flatnonzero((pieces.kinds == WORD) & (pieces.lengths > 2))
        _, starts, ends = pieces.characters(*(np.append(each, words) for each in lattice.likely_spans(_MIN_TAGGED)))
        return sorted(set(map(Mention, starts.tolist(), ends.tolist())))

    def __call__(self, source: Document, targets: Sequence[Document]) -> Iterator[Aligned]:
        _, theirs = self._sentences(source)
        names: list[set[tuple[Spelling, str]]] = [set() for _ in theirs.starts]
        for mention in source.mentions or ():
            names[theirs.holding(np.array(mention.start))].add(
                (Spelling.of(source.surface(mention)), mention.entity or "")
            )
        for target in targets:
            pieces, ours = self._sentences(target)
            spans = (
                target.mentions if target.mentions is not None else self._possible_names(pieces) if pieces.count else []
            )
            near = [
                {
                    _Option(*name, max(first - number, number - last, 0))
                    for number in range(max(first - _REACH, 0), min(last + _REACH + 1, len(names)))
                    for name in names[number]
                }
                for first, last in aligned(ours, theirs).tolist()
            ]
            starts: Ints = np.array([span.start for span in spans], np.int64)
            yield Aligned(target, spans, [near[sentence] for sentence in ours.holding(starts)])


class Projector:
    """A span scores with a name by their spelling, or by how often the corpus has them in aligned sentences."""

    @torch.inference_mode()
    def __init__(self, name_model: NameModel, corpus: Sequence[Aligned]) -> None:
        self._together: Counter[tuple[Spelling, Spelling]] = Counter()
        self._spans: Counter[Spelling] = Counter()
        self._names: Counter[tuple[str, Spelling]] = Counter()
        for each in corpus:
            written = each.written()
            self._spans.update(written)
            for spelling, options in zip(written, each.options, strict=True):
                self._together.update((spelling, name) for name in {one.name for one in options if not one.distance})
            for options in {id(options): options for options in each.options}.values():
                self._names.update({(each.document.language, one.name) for one in options if not one.distance})
        spellings = list({*self._spans, *(one.name for each in corpus for options in each.options for one in options)})
        self._vectors: dict[Spelling, Vectors] = dict(
            zip(spellings, as_vectors(name_model.encode(spellings)), strict=True)
        )

    def _score(self, written: Spelling, language: str, option: _Option) -> float:
        together = self._together[written, option.name]
        # Of the span's occurrences, the share beside the name; lowered where the name is beside everything.
        association = together / (self._spans[written] + _ASSOCIATION_PRIOR)
        association *= min(together / max(self._names[language, option.name], 1), 1) ** 0.2
        spelling = float(self._vectors[written] @ self._vectors[option.name])
        return (
            max(spelling, association) + min(max(spelling, 0), association) / 4 - _COST_PER_SENTENCE * option.distance
        )

    def _labelled(self, each: Aligned) -> Iterator[tuple[float, Mention]]:
        enough = _MIN_SCORE["raw" if each.document.mentions is None else "given"]
        for span, written, options in zip(each.spans, each.written(), each.options, strict=True):
            scored = [(self._score(written, each.document.language, option), option.entity) for option in options]
            best, entity = max(scored, default=(0, ""))
            rival = max((score for score, other in scored if other != entity), default=0)
            if entity and best >= enough and best - rival >= _MARGIN:
                yield best, span._replace(entity=entity)

    def __call__(self, each: Aligned) -> Document:
        """Given spans that it is unsure of stay, without a label."""
        labelled = [mention for _, mention in sorted(self._labelled(each), reverse=True)]
        if each.document.mentions is not None:
            by_span = {mention.span: mention for mention in labelled}
            return replace(each.document, mentions=[by_span.get(span.span, span) for span in each.spans])
        return replace(each.document, mentions=without_overlaps(labelled, each.document.text))
