"""The default detector: proposed spans, a small learned score, and the best of those that overlap."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from mel_ray.detection.proposals import Spans, Words, propose
from mel_ray.detection.span_features import Columns, span_features
from mel_ray.index.sharded import ShardedIndex
from mel_ray.ragged import Floats
from mel_ray.records.documents import Mention

THRESHOLD = 0.3
_WIDTH = 64
_CHARACTERS_AT_ONCE = 100_000
_OVERLAP = 500


class SpanScorer(nn.Sequential):
    """Takes its features by name, so that stored weights outlive the addition of new ones."""

    def __init__(self, features: Sequence[str]) -> None:
        super().__init__(
            nn.Linear(len(features), _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, 1)
        )
        self.features = list(features)

    def inputs(self, columns: Columns) -> Tensor:
        return torch.from_numpy(np.stack([columns[name] for name in self.features], axis=1, dtype=np.float32))

    def save(self, file: Path) -> None:
        save_file(self.state_dict(), file, {"features": json.dumps(self.features)})

    @classmethod
    def load(cls, file: Path) -> "SpanScorer":
        with safe_open(file, "pt") as stored:
            scorer = cls(json.loads(stored.metadata()["features"]))
        scorer.load_state_dict(load_file(file))
        return scorer


def character_spans(words: Words, spans: Spans) -> list[tuple[int, int, int]]:
    """The text, start and end of each span."""
    text_index = words.text_index[spans.firsts]
    shift = words.folded.original.offsets[text_index]
    bounds = (text_index, words.starts[spans.firsts] - shift, words.ends[spans.lasts] - shift)
    return list(zip(*(column.tolist() for column in bounds), strict=True))


def _stretches(texts: Sequence[str]) -> Iterator[list[tuple[int, int]]]:
    """Groups of (text, start) that bound the memory in use, however long a text is."""
    group, size = [], 0
    for number, text in enumerate(texts):
        for start in range(0, len(text), _CHARACTERS_AT_ONCE):
            group.append((number, start))
            size += min(len(text) - start, _CHARACTERS_AT_ONCE)
            if size >= _CHARACTERS_AT_ONCE:
                yield group
                group, size = [], 0
    if group:
        yield group


class NameDetector:
    def __init__(self, index: ShardedIndex, weights: Path) -> None:
        self._index, self._scorer = index, SpanScorer.load(weights)

    def _scored(self, texts: Sequence[str]) -> Iterator[tuple[float, tuple[int, int, int]]]:
        words = Words(texts)
        if words.count and len((spans := propose(words, self._index)).firsts):
            with torch.no_grad():
                features = self._scorer.inputs(span_features(words, spans, self._index))
                scores: Floats = self._scorer(features)[:, 0].sigmoid().numpy()
            likely = scores >= THRESHOLD
            # Of two likely spans that overlap, the longer is more often the whole name.
            merit = scores * (1 + 0.25 * np.log(words.ends[spans.lasts] - words.starts[spans.firsts]))
            yield from zip(merit[likely].tolist(), character_spans(words, spans.take(likely)), strict=True)

    def __call__(self, texts: Sequence[str]) -> list[list[Mention]]:
        likely = []
        for group in _stretches(texts):
            shifts = [max(0, start - _OVERLAP) for _, start in group]
            cut = [
                texts[n][shift : start + _CHARACTERS_AT_ONCE + _OVERLAP]
                for (n, start), shift in zip(group, shifts, strict=True)
            ]
            for merit, (piece, start, end) in self._scored(cut):
                (number, first), shift = group[piece], shifts[piece]
                if first <= start + shift < first + _CHARACTERS_AT_ONCE:
                    likely.append((-merit, number, start + shift, end + shift))
        taken = [bytearray(len(text)) for text in texts]
        mentions: list[list[Mention]] = [[] for _ in texts]
        for _, number, start, end in sorted(likely):
            if not any(taken[number][start:end]):
                taken[number][start:end] = b"\1" * (end - start)
                mentions[number].append(Mention(start, end))
        return list(map(sorted, mentions))
