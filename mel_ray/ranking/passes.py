"""Ranking in two passes: each mention by itself, and then with its document."""

from collections.abc import Container
from typing import Literal, NamedTuple

import numpy as np
import torch

from mel_ray.candidates.batch import Candidates
from mel_ray.candidates.contexts import ContextVectors
from mel_ray.index.sharded import ShardedIndex
from mel_ray.ragged import Flags, Floats, Ints, offsets_of, row_maxima
from mel_ray.ranking.answers import Probabilities
from mel_ray.ranking.features.columns import Features, named
from mel_ray.ranking.features.context import context_features
from mel_ray.ranking.features.groups import RERANK, compute
from mel_ray.ranking.features.open_pairs import OpenPairs
from mel_ray.ranking.ranker import NIL_COLUMN, NO_CHANCE, Network, Ranker, Scores, normalise, reweighted
from mel_ray.ranking.survey import Survey

# Reranking takes each mention's first few pairs, and all with at least this probability.
_MIN_OPEN_PROBABILITY = 5e-4
_ALWAYS_OPEN = 3
_SETTLED = 0.95
_HOPELESS = 0.15
_SHORT_TEXT = 300
_MIN_CONTEXT_CHARACTERS = 3

ContextPolicy = Literal["none", "labelled", "auto", "all"]
"""Whose context is encoded: the `context` setting, or for fitting, the labelled mentions among those of `auto`."""


class FirstPass(NamedTuple):
    features: Features
    log_probabilities: Scores

    @property
    def probability(self) -> Floats:
        return np.exp(self.log_probabilities.pairs.numpy())

    def margins(self, candidates: Candidates) -> Floats:
        """The log of the odds of each mention's best candidate against NIL."""
        pairs, others = self.log_probabilities
        margins: Floats = row_maxima(pairs.numpy(), candidates.offsets, -NO_CHANCE) - others[:, NIL_COLUMN].numpy()
        return margins


class RerankInputs(NamedTuple):
    first: FirstPass
    chosen: Ints
    """The positions of the open pairs."""
    features: Features
    contexts: ContextVectors | None
    adjustments: Floats | float = 0
    """By pair."""

    @property
    def start(self) -> Scores:
        scores = self.first.log_probabilities
        return Scores((scores.pairs + torch.as_tensor(self.adjustments))[self.chosen], scores.others)


def first_pass(candidates: Candidates, features: Features, network: Network) -> FirstPass:
    inputs = network.inputs(features, candidates.mention_index)
    return FirstPass(features, normalise(network(inputs), inputs.mention_index))


def needs_context(candidates: Candidates, probability: Floats, policy: ContextPolicy) -> Flags:
    """The mentions that have context, and a likely candidate whose description it can be compared with."""
    lengths = np.array([len(document.text) for document in candidates.documents])[candidates.document_index]
    mention_lengths = np.array([mention.end - mention.start for mention in candidates.mentions])
    described = candidates.sums(probability * candidates.column("described"))
    if policy == "all":
        wanted = described > _MIN_OPEN_PROBABILITY
    else:
        # A short text costs little more than its mention, and has no other mentions to go by.
        wanted = (described > _HOPELESS) & ((candidates.maxima(probability) < _SETTLED) | (lengths <= _SHORT_TEXT))
    if policy == "labelled":
        wanted &= np.array([bool(mention.entity) for mention in candidates.mentions])
    return wanted & (lengths - mention_lengths >= _MIN_CONTEXT_CHARACTERS) & (policy != "none")


def rerank_inputs(
    candidates: Candidates, index: ShardedIndex, first: FirstPass, groups: Container[str]
) -> RerankInputs:
    contexts = candidates.contexts
    logs, probability = first.log_probabilities.pairs.numpy(), first.probability
    chosen = np.flatnonzero((probability >= _MIN_OPEN_PROBABILITY) | (candidates.ranks(logs) < _ALWAYS_OPEN))
    of_first_pass = Features(
        named("first", {"belief": probability[chosen], "log_belief": np.maximum(logs[chosen], -12) / 6}),
        named("first", {"nil": first.log_probabilities.others[:, NIL_COLUMN].exp().numpy()}),
    )
    of_document = compute(RERANK, OpenPairs(candidates, index, chosen, probability[chosen], contexts), groups)
    return RerankInputs(first, chosen, first.features.of_pairs(chosen) | of_document | of_first_pass, contexts)


def with_contexts(
    candidates: Candidates, index: ShardedIndex, given: RerankInputs, contexts: ContextVectors | None
) -> RerankInputs:
    pairs = OpenPairs(candidates, index, given.chosen, given.first.probability[given.chosen], contexts)
    return given._replace(features=given.features | context_features(pairs), contexts=contexts)


def rerank(candidates: Candidates, ranker: Ranker, given: RerankInputs, survey: Survey) -> Probabilities:
    inputs = ranker.document.inputs(given.features, candidates.mention_index[given.chosen], given.start)
    logits, others = ranker.document(inputs)
    others[:, NIL_COLUMN] += survey.nil_shift
    if survey.entities:
        logits = reweighted(logits, torch.from_numpy(survey.entity_prior(candidates, given.chosen)), inputs)
    final = normalise(Scores(logits, others), inputs.mention_index)
    opened = final.pairs.exp().numpy()
    # A closed pair keeps its tiny first probability, scaled down if need be to stay below the open ones.
    lowest = -row_maxima(-opened, offsets_of(np.bincount(inputs.mention_index, minlength=len(others))))
    pairs = given.first.probability * np.minimum(lowest / _MIN_OPEN_PROBABILITY, 1)[candidates.mention_index]
    pairs[given.chosen] = opened
    nil = np.where(np.diff(candidates.offsets) > 0, final.others[:, NIL_COLUMN].exp().numpy(), np.float32(1))
    return Probabilities(pairs, nil)
