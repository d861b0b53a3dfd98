"""Fitting the ranker to labelled mentions, afresh or from weights that it should not stray far from."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mel_ray.candidates.batch import Candidates
from mel_ray.hashes import text_hashes
from mel_ray.linker import Linker
from mel_ray.ragged import Columns, Ints, offsets_of, ranges
from mel_ray.ranking.features.columns import Features, group_of
from mel_ray.ranking.features.directions import direction
from mel_ray.ranking.features.groups import ALL_GROUPS
from mel_ray.ranking.ranker import MISSED_COLUMN, NIL_COLUMN, Inputs, Network, Ranker, Scores, normalise
from mel_ray.records.fields import NIL

_MENTIONS_PER_STEP = 192
_ALWAYS_SAMPLED, _SAMPLED_SHARE = 4, 0.15


@dataclass(frozen=True, kw_only=True)
class TrainingBatch:
    """A batch of labelled documents. Its priors were counted in other documents."""

    linker: Linker
    candidates: Candidates
    weight: float = 1.0
    nil_weight: float = 1.0
    """A further factor for its NIL mentions."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    learning_rate: float
    decay: float
    """Weight decay towards the starting weights (L2-SP), or towards zero for a fresh network."""


class _Labelled(NamedTuple):
    inputs: Inputs
    gold: Tensor
    """By pair."""
    outcomes: Tensor
    """By mention: a column of `Scores.others`, or -1 if the answer is a pair."""
    weights: Tensor


def _select(inputs: Inputs, offsets: Ints, mentions: Ints) -> tuple[Inputs, Tensor]:
    lengths = np.diff(offsets)[mentions]
    pairs = torch.from_numpy(ranges(offsets[mentions], lengths))
    mention_index = torch.from_numpy(np.repeat(np.arange(len(mentions)), lengths))
    start = Scores(inputs.start.pairs[pairs], inputs.start.others[mentions])
    return Inputs(inputs.pairs.index_select(0, pairs).float(), inputs.mentions[mentions], mention_index, start), pairs


def _label(batch: TrainingBatch, inputs: Inputs, chosen: Ints) -> _Labelled:
    candidates = batch.candidates
    labels = [mention.entity or "" for mention in candidates.mentions]
    mention_index = candidates.mention_index[chosen]
    gold = candidates.column("id_hash")[chosen] == text_hashes(labels)[mention_index]
    found = np.bincount(mention_index, gold, len(labels)) > 0
    outcomes = np.where(found, -1, np.where(np.array(labels) == NIL, NIL_COLUMN, MISSED_COLUMN))
    # A name that a document repeats is not that many independent examples.
    _, inverse, repeats = np.unique(
        candidates.surface_terms + candidates.document_index, return_inverse=True, return_counts=True
    )
    weights = batch.weight * repeats[inverse] ** -0.5 * np.where(outcomes == NIL_COLUMN, batch.nil_weight, 1)
    labelled = np.flatnonzero([bool(label) for label in labels])
    kept, pairs = _select(inputs, offsets_of(np.bincount(mention_index, minlength=len(labels))), labelled)
    kept = kept._replace(pairs=kept.pairs.half())
    return _Labelled(kept, *map(torch.from_numpy, (gold[pairs.numpy()], outcomes[labelled], weights[labelled])))


def _sampled(batch: TrainingBatch, network: Network, features: Features, rng: np.random.Generator) -> _Labelled:
    """Sampled softmax: of the candidates that are unlike the mention, a few stand in for all."""
    candidates = batch.candidates
    labels = text_hashes(mention.entity or "" for mention in candidates.mentions)
    sure = candidates.column("id_hash") == labels[candidates.mention_index]
    for values in (candidates.similarity, *map(candidates.name_feature, ("gram_cosine", "name_cosine"))):
        sure |= candidates.ranks(values) < _ALWAYS_SAMPLED
    chosen = np.flatnonzero(sure | candidates.namesakes | (drawn := rng.random(len(sure)) < _SAMPLED_SHARE))
    offsets = torch.from_numpy((drawn & ~sure & ~candidates.namesakes)[chosen] * -np.log(_SAMPLED_SHARE)).float()
    start = Scores(offsets, torch.zeros(len(candidates.mentions), 2))
    return _label(batch, network.inputs(features.of_pairs(chosen), candidates.mention_index[chosen], start), chosen)


def _join(parts: Sequence[_Labelled]) -> _Labelled:
    inputs, *labels = zip(*parts, strict=True)
    firsts = offsets_of([len(part.mentions) for part in inputs])
    joined = Inputs(
        torch.cat([part.pairs for part in inputs]),
        torch.cat([part.mentions for part in inputs]),
        torch.cat([part.mention_index + first for part, first in zip(inputs, firsts, strict=False)]),
        Scores(*map(torch.cat, zip(*(part.start for part in inputs), strict=True))),
    )
    return _Labelled(joined, *map(torch.cat, labels))


def _train(network: Network, parts: Sequence[_Labelled], schedule: Schedule, fresh: bool, seed: int) -> None:
    inputs, gold, outcomes, weights = _join(parts)
    offsets = offsets_of(np.bincount(inputs.mention_index, minlength=len(outcomes)))
    start_weights = [torch.zeros_like(weight) if fresh else weight.detach().clone() for weight in network.parameters()]
    optimiser = torch.optim.Adam(network.parameters(), schedule.learning_rate, fused=True)
    draws = np.random.default_rng(seed).choice(
        len(weights), (schedule.steps, _MENTIONS_PER_STEP), p=(weights / weights.sum()).numpy()
    )
    for step, mentions in enumerate(draws):
        batch, pairs = _select(inputs, offsets, mentions)
        logs, outcome = normalise(network(batch), batch.mention_index), outcomes[mentions]
        loss = -(logs.pairs[gold[pairs]].sum() + logs.others[outcome >= 0, outcome[outcome >= 0]].sum()) / len(mentions)
        optimiser.param_groups[0]["lr"] = schedule.learning_rate * min((step + 1) / 20, 1 - step / schedule.steps)
        optimiser.zero_grad()
        loss.backward()
        for weight, start_weight in zip(network.parameters(), start_weights, strict=True):
            if weight.grad is not None:
                weight.grad.add_(weight.detach() - start_weight, alpha=schedule.decay)
        optimiser.step()
        network.constrain()


def _fresh(features: Features, without: Collection[str]) -> Network:
    def names(columns: Columns) -> list[str]:
        return [name for name in columns if name not in without and group_of(name) not in without]

    pairs = names(features.pairs)
    network = Network(pairs, names(features.mentions), list(map(direction, pairs)))
    network.constrain()
    return network


def fit_ranker(
    batches: Sequence[TrainingBatch],
    schedule: Schedule,
    *,
    start: Ranker | None = None,
    without: Collection[str] = (),
    seed: int = 0,
) -> Ranker:
    """`without` names features, or groups of them, that a fresh ranker does not get."""
    torch.manual_seed(seed)
    groups = start.groups if start else ALL_GROUPS - set(without)

    def first_pass_features(batch: TrainingBatch) -> Features:
        return batch.linker.first_pass_features(batch.candidates, groups)

    local = copy.deepcopy(start.local) if start else _fresh(first_pass_features(batches[0]), without)
    rng = np.random.default_rng(seed)
    parts = [_sampled(batch, local, first_pass_features(batch), rng) for batch in batches]
    _train(local, parts, schedule, start is None, seed)

    document, parts = copy.deepcopy(start.document) if start else None, []
    for batch in batches:
        given = batch.linker.rerank_inputs(batch.candidates, local, groups, "labelled")
        document = document or _fresh(given.features, without)
        inputs = document.inputs(given.features, batch.candidates.mention_index[given.chosen], given.start)
        parts.append(_label(batch, inputs, given.chosen))
    assert document is not None
    _train(document, parts, schedule, start is None, seed)
    nil = sum(float(part.weights[part.outcomes == NIL_COLUMN].sum()) for part in parts)
    return Ranker(local, document, min(max(nil / sum(float(part.weights.sum()) for part in parts), 0.01), 0.99))
