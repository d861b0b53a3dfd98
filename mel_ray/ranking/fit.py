"""Fitting the ranker to labelled mentions, afresh or from weights that it should not stray far from."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mel_ray.data.hashes import text_hashes
from mel_ray.data.ragged import Ints, offsets_of, ranges
from mel_ray.data.records import NIL
from mel_ray.index.catalog import Catalog
from mel_ray.ranking.candidates import Candidates
from mel_ray.ranking.local_features import Columns, Features, local_features
from mel_ray.ranking.passes import ReadContexts, second_look
from mel_ray.ranking.ranker import MISSED_COLUMN, NIL_COLUMN, Inputs, Network, Ranker, Scores, normalise

_MENTIONS_A_STEP = 192


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """A batch of labelled documents. Its priors were counted in other documents."""

    candidates: Candidates
    catalog: Catalog
    read: ReadContexts | None
    weight: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    learning_rate: float
    pull: float
    """Towards the starting weights, or towards zero for a fresh network."""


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
    owners = torch.from_numpy(np.repeat(np.arange(len(mentions)), lengths))
    start = Scores(inputs.start.pairs[pairs], inputs.start.others[mentions])
    return Inputs(inputs.pairs.index_select(0, pairs).float(), inputs.mentions[mentions], owners, start), pairs


def _label(lesson: Lesson, inputs: Inputs, chosen: Ints | slice) -> _Labelled:
    candidates = lesson.candidates
    labels = [mention.entity or "" for mention in candidates.mentions]
    owners = candidates.owners[chosen]
    gold = candidates.column("id_hash")[chosen] == text_hashes(labels)[owners]
    found = np.bincount(owners, gold, len(labels)) > 0
    outcomes = np.where(found, -1, np.where(np.array(labels) == NIL, NIL_COLUMN, MISSED_COLUMN))
    # A name that a document repeats is not that many independent examples.
    repeats = np.unique(
        candidates.surface_terms + candidates.mention_documents, return_inverse=True, return_counts=True
    )
    weights = lesson.weight * repeats[2][repeats[1]] ** -0.5
    labelled = np.flatnonzero([bool(label) for label in labels])
    kept, pairs = _select(inputs, offsets_of(np.bincount(owners, minlength=len(labels))), labelled)
    kept = kept._replace(pairs=kept.pairs.half())
    return _Labelled(kept, *map(torch.from_numpy, (gold[pairs.numpy()], outcomes[labelled], weights[labelled])))


def _join(parts: Sequence[_Labelled]) -> _Labelled:
    inputs, *labels = zip(*parts, strict=True)
    firsts = offsets_of([len(one.mentions) for one in inputs])
    joined = Inputs(
        torch.cat([one.pairs for one in inputs]),
        torch.cat([one.mentions for one in inputs]),
        torch.cat([one.owners + first for one, first in zip(inputs, firsts, strict=False)]),
        Scores(*map(torch.cat, zip(*(one.start for one in inputs), strict=True))),
    )
    return _Labelled(joined, *map(torch.cat, labels))


def _train(network: Network, parts: Sequence[_Labelled], schedule: Schedule, fresh: bool, seed: int) -> None:
    inputs, gold, outcomes, weights = _join(parts)
    offsets = offsets_of(np.bincount(inputs.owners, minlength=len(outcomes)))
    anchors = [torch.zeros_like(weight) if fresh else weight.detach().clone() for weight in network.parameters()]
    optimiser = torch.optim.Adam(network.parameters(), schedule.learning_rate, fused=True)
    draws = np.random.default_rng(seed).choice(
        len(weights), (schedule.steps, _MENTIONS_A_STEP), p=(weights / weights.sum()).numpy()
    )
    for step, mentions in enumerate(draws):
        batch, pairs = _select(inputs, offsets, mentions)
        logs, own = normalise(network(batch), batch.owners), outcomes[mentions]
        loss = -(logs.pairs[gold[pairs]].sum() + logs.others[own >= 0, own[own >= 0]].sum()) / len(mentions)
        optimiser.param_groups[0]["lr"] = schedule.learning_rate * min((step + 1) / 20, 1 - step / schedule.steps)
        optimiser.zero_grad()
        loss.backward()
        for weight, anchor in zip(network.parameters(), anchors, strict=True):
            if weight.grad is not None:
                weight.grad.add_(weight.detach() - anchor, alpha=schedule.pull)
        optimiser.step()


def _fresh(features: Features, without: Collection[str]) -> Network:
    def names(columns: Columns) -> list[str]:
        return [name for name in columns if name not in without and name.partition(".")[0] not in without]

    return Network(names(features.pairs), names(features.mentions))


def fit_ranker(
    lessons: Sequence[Lesson],
    schedule: Schedule,
    *,
    start: Ranker | None = None,
    without: Collection[str] = (),
    seed: int = 0,
) -> Ranker:
    """`without` names features, or classes of them, that a fresh ranker does not get."""
    torch.manual_seed(seed)

    def local_of(lesson: Lesson) -> Features:
        return local_features(lesson.candidates)

    local = copy.deepcopy(start.local) if start else _fresh(local_of(lessons[0]), without)
    parts = [_label(one, local.inputs(local_of(one), one.candidates.owners), slice(None)) for one in lessons]
    _train(local, parts, schedule, start is None, seed)

    document, parts = copy.deepcopy(start.document) if start else None, []
    for lesson in lessons:
        _, look = second_look(lesson.candidates, lesson.catalog, local_of(lesson), local, lesson.read, "labelled")
        document = document or _fresh(look.features, without)
        inputs = document.inputs(look.features, lesson.candidates.owners[look.chosen], look.start)
        parts.append(_label(lesson, inputs, look.chosen))
    assert document is not None
    _train(document, parts, schedule, start is None, seed)
    nil = sum(float(part.weights[part.outcomes == NIL_COLUMN].sum()) for part in parts)
    return Ranker(local, document, min(max(nil / sum(float(part.weights.sum()) for part in parts), 0.01), 0.99))
