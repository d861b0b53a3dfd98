"""The ranker: two small networks that give probabilities over a mention's candidates and NIL."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from mel_ray.ragged import Columns, Ints
from mel_ray.ranking.features.columns import Features, group_of

_WIDTH = 64
NIL_COLUMN, MISSED_COLUMN = 0, 1
NO_CHANCE = 1e4
"""As a difference of logits."""


class Scores(NamedTuple):
    """Logits or log-probabilities: of each pair, and of each mention's two other outcomes.

    Those are NIL, and an entity that no source retrieved. Apart, a missed entity does not inflate NIL.
    """

    pairs: Tensor
    others: Tensor


class Inputs(NamedTuple):
    pairs: Tensor
    mentions: Tensor
    mention_index: Tensor
    start: Scores
    """Logits to which the network adds its own."""


def _log_total(logits_P: Tensor, mention_index_P: Tensor, floor_M: Tensor) -> Tensor:
    top_M = floor_M.detach().scatter_reduce(0, mention_index_P, logits_P.detach(), "amax")
    return (
        top_M + (floor_M - top_M).exp().index_add(0, mention_index_P, (logits_P - top_M[mention_index_P]).exp()).log()
    )


def normalise(scores: Scores, mention_index_P: Tensor) -> Scores:
    total_M = _log_total(scores.pairs, mention_index_P, scores.others.logsumexp(1))
    return Scores(scores.pairs - total_M[mention_index_P], scores.others - total_M[:, None])


def reweighted(logits_P: Tensor, prior_P: Tensor, inputs: Inputs) -> Tensor:
    """Moves probability between a mention's candidates. Their total, and so NIL's share, stays."""
    floor_M = torch.full((len(inputs.mentions),), -NO_CHANCE)
    before_M, after_M = (_log_total(each, inputs.mention_index, floor_M) for each in (logits_P, logits_P + prior_P))
    return logits_P + prior_P + (before_M - after_M)[inputs.mention_index]


def _stack(columns: Columns, names: Sequence[str]) -> Tensor:
    return torch.from_numpy(np.stack([columns[name] for name in names], dtype=np.float32).T)


class _Bends(nn.Module):
    """Increasing, and convex in half of the units and concave in the rest, so that positive weights lose no power.

    After Runje and Shankaranarayana's constrained monotonic networks.
    """

    def forward(self, values_PH: Tensor) -> Tensor:
        signs_H = torch.ones(_WIDTH).index_fill_(0, torch.arange(0, _WIDTH, 2), -1)
        return (values_PH * signs_H).relu() * signs_H


class Network(nn.Module):
    """Takes its features by name, so that a stored ranker outlives the addition of new ones."""

    def __init__(
        self, pair_names: Sequence[str], mention_names: Sequence[str], directions: Sequence[int] | None = None
    ) -> None:
        """With `directions`, a pair's score is monotone in each feature that has 1 or -1 there."""
        super().__init__()
        self.directions = directions
        self.pair_names, self.mention_names = list(pair_names), list(mention_names)
        self.of_pair, self.of_mention = nn.Linear(len(pair_names), _WIDTH), nn.Linear(len(mention_names), _WIDTH)
        activation = nn.SiLU() if directions is None else _Bends()
        self.hidden = nn.Sequential(activation, nn.Linear(_WIDTH, _WIDTH), activation)
        self.score, self.shortcut = nn.Linear(_WIDTH, 1), nn.Linear(len(pair_names), 1, bias=False)
        self.others = nn.Sequential(nn.Linear(_WIDTH + len(mention_names), _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, 2))

    @property
    def groups(self) -> frozenset[str]:
        return frozenset(map(group_of, self.pair_names + self.mention_names))

    @torch.no_grad()
    def constrain(self) -> None:
        """Projects the weights back to the signs that `directions` needs."""
        if self.directions is not None:
            signs_F = torch.tensor(self.directions)
            for layer in (self.of_pair, self.shortcut):
                layer.weight.masked_fill_(layer.weight * signs_F < 0, 0)
            for name in ("hidden.1.weight", "score.weight"):
                self.get_parameter(name).clamp_(min=0)

    def inputs(self, features: Features, mention_index: Ints, start: Scores | None = None) -> Inputs:
        pairs, mentions = _stack(features.pairs, self.pair_names), _stack(features.mentions, self.mention_names)
        start = start or Scores(torch.zeros(len(pairs)), torch.zeros(len(mentions), 2))
        return Inputs(pairs, mentions, torch.from_numpy(mention_index), start)

    def forward(self, inputs: Inputs) -> Scores:
        pairs_PF, mentions_MG, mention_index_P, start = inputs
        hidden_PH = self.hidden(self.of_pair(pairs_PF) + self.of_mention(mentions_MG).index_select(0, mention_index_P))
        logits_P = start.pairs + (self.score(hidden_PH) + 3 * self.shortcut(pairs_PF))[:, 0]
        # NIL's score sees the likeliest candidates' hidden states, so a sole one does not win by default.
        total_M = _log_total(logits_P, mention_index_P, torch.full((len(mentions_MG),), -50.0))
        weighted_PH = hidden_PH * (logits_P - total_M[mention_index_P]).exp()[:, None]
        pooled_MH = torch.zeros(len(mentions_MG), _WIDTH).index_add(0, mention_index_P, weighted_PH)
        return Scores(logits_P, start.others + self.others(torch.cat([pooled_MH, mentions_MG], 1)))


class Ranker(nn.Module):
    def __init__(self, local: Network, document: Network, nil_rate: float, nils_were_labelled: bool = False) -> None:
        super().__init__()
        self.local, self.document = local, document
        """The networks of the first pass and of reranking."""
        self.groups = local.groups | document.groups
        self.nil_rate = nil_rate
        """The share of NILs that its probabilities assume."""
        self.nils_were_labelled = nils_were_labelled
        """Whether that is the share in the user's own labels."""

    @property
    def carries_over(self) -> bool:
        """Whether its probabilities hold on other data well enough to estimate a NIL rate. Version 1's do not."""
        return self.local.directions is not None

    def nil_shift(self, nil_rate: float | None) -> float:
        """What Bayes' rule adds to NIL's logit when the share of NILs is another."""
        if nil_rate is None:
            return 0.0
        if nil_rate == 0:
            return -NO_CHANCE
        return math.log(nil_rate / (1 - nil_rate)) - math.log(self.nil_rate / (1 - self.nil_rate))

    def save(self, file: Path) -> None:
        names = [
            (network.pair_names, network.mention_names, network.directions) for network in (self.local, self.document)
        ]
        about = {"features": names, "nil_rate": self.nil_rate, "nils_were_labelled": self.nils_were_labelled}
        save_file(self.state_dict(), file, {"ranker": json.dumps(about)})

    @classmethod
    def load(cls, file: Path) -> "Ranker":
        with safe_open(file, "pt") as stored:
            about = json.loads(stored.metadata()["ranker"])
        local, document = (Network(*names) for names in about["features"])
        ranker = cls(local, document, about["nil_rate"], about.get("nils_were_labelled", False))
        ranker.load_state_dict(load_file(file))
        return ranker
