"""Fitting the tagger, and the span scorer to text that the tagger did not see."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mel_ray.detection.detector import Detector
from mel_ray.detection.lattice import span_sums
from mel_ray.detection.tagger import Tagger
from mel_ray.detection.tagger_inputs import TaggerInputs
from mel_ray.detection.weights import SpanScorer
from mel_ray.ragged import Columns, ranges
from mel_ray.training.detector.examples import MarkedText

PIECES_PER_STEP = 2048
_NOISE = 0.12
_TEXTS_PER_STEP, _SPANS_PER_STEP = 16, 1024


def _optimise(network: nn.Module, loss: Callable[[], Tensor], steps: int, learning_rate: float, decay: float) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), learning_rate, weight_decay=decay, fused=True)
    torch.manual_seed(0)
    network.train()
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = learning_rate * min((step + 1) / (0.03 * steps + 1), 1 - step / steps)
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
    network.eval()


def fit_tagger(
    tagger: Tagger,
    texts: Sequence[MarkedText],
    weights: Sequence[float],
    steps: int,
    learning_rate: float,
    decay: float,
) -> None:
    """Each step takes some sentences from each of several texts, which are drawn by their `weights`."""
    rng, allowed = np.random.default_rng(0), [text.allowed_tags() for text in texts]

    def sentences(number: int, position: int) -> tuple[TaggerInputs, Tensor]:
        pieces = texts[number].pieces
        offsets, sizes = pieces.sentence_offsets, np.diff(pieces.sentence_offsets)
        wanted = PIECES_PER_STEP / _TEXTS_PER_STEP / sizes.mean()
        drawn = rng.choice(len(sizes), min(len(sizes), int(wanted + rng.random())), replace=False)
        rows = torch.from_numpy(ranges(offsets[drawn], np.minimum(sizes[drawn], PIECES_PER_STEP)))
        inputs = texts[number].inputs.take(rows)
        return inputs._replace(sentence=inputs.sentence * _TEXTS_PER_STEP + position), allowed[number][rows]

    def loss() -> Tensor:
        drawn = rng.choice(len(texts), _TEXTS_PER_STEP, p=np.divide(weights, sum(weights)))
        inputs, tags = zip(*map(sentences, drawn, range(_TEXTS_PER_STEP)), strict=True)
        logs = tagger(TaggerInputs._make(map(torch.cat, zip(*inputs, strict=True))))
        return -logs.masked_fill(~torch.cat(tags), -torch.inf).logsumexp(1).sum() / PIECES_PER_STEP

    _optimise(tagger, loss, steps, learning_rate, decay)


class ScoredSpans(NamedTuple):
    features: Columns
    marked: Tensor
    weight: float = 1
    """Of all its spans together."""

    @classmethod
    def of(cls, detector: Detector, texts: Iterable[MarkedText]) -> "ScoredSpans | None":
        """The proposed spans, but for those that may be an unmarked name."""
        tables, labels = [], []
        for text in texts:
            if proposed := detector.proposed(text.pieces, text.inputs):
                spans, marked = proposed.spans, text.is_marked(proposed.spans)
                kept = marked | (span_sums(text.unknown, spans.firsts, spans.lasts) == 0)
                tables.append({name: values[kept].astype(np.float16) for name, values in proposed.features.items()})
                labels.append(marked[kept])
        if not sum(map(len, labels)):
            return None
        features = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        return cls(features, torch.from_numpy(np.concatenate(labels)).float())


def fit_scorer(scorer: SpanScorer, sets: Sequence[ScoredSpans], steps: int, learning_rate: float, decay: float) -> None:
    inputs, marked = (
        torch.cat([scorer.inputs(each.features) for each in sets]),
        torch.cat([each.marked for each in sets]),
    )
    chances = np.concatenate([np.full(len(each.marked), each.weight / len(each.marked)) for each in sets])
    draws = iter(np.random.default_rng(0).choice(len(marked), (steps, _SPANS_PER_STEP), p=chances / chances.sum()))

    def loss() -> Tensor:
        rows = next(draws)
        # With noise, no single feature can decide.
        noisy = inputs[rows] + _NOISE * torch.randn(len(rows), inputs.shape[1])
        return functional.binary_cross_entropy_with_logits(scorer(noisy), marked[rows])

    _optimise(scorer, loss, steps, learning_rate, decay)
