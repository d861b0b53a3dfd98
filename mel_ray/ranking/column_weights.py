"""What agreement on each further column is worth, learned without labels.

This is the model of Fellegi and Sunter, "A Theory for Record Linkage", fitted by EM. The ranker's probabilities are
its prior, and its non-matches are the runners-up: a wrong candidate with a like name often shares the brand too.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from mel_ray.candidates.batch import Candidates
from mel_ray.names.values import EQUAL, MISSING
from mel_ray.ragged import Floats, Ints
from mel_ray.ranking.agreement import Agreement, Compared
from mel_ray.ranking.answers import Probabilities
from mel_ray.storage.manifests import Stored

Doubles = NDArray[np.float64]

_ITERATIONS = 30
# Each level's share before any mention is seen, and as how many mentions that counts.
_AMONG_MATCHES = np.array([0.9, 0.04, 0.03, 0.01, 0.01, 0.01])
_AMONG_NON_MATCHES = np.array([0.05, 0.01, 0.02, 0.02, 0.05, 0.85])
_PRIOR_MENTIONS = 8
# The odds that a matching name means an entity which the knowledge base lacks, if it has one of that name or several.
# No data can tell such a namesake from a wrong cell, so these are not learned.
_UNLISTED = np.array([0.12, 0.4])
_MIN_LOG_LIKELIHOOD, _TOO_FEW_TO_TEST = 4.5, 6
_CODE_MATCHES, _CODE_UNIQUE, _CODE_ODDS = 0.7, 0.9, 100
_MIN_CHANCE = 1e-3


class ColumnWeight(Stored):
    entity_column: str
    bits: list[float]
    """For each of `LEVELS`: the log of its odds among matches against non-matches."""
    copied: float
    """The share of matches whose values are equal other than by chance."""
    chance_factor: float
    """The odds that a wrong candidate has a value, against those that any entity has it."""
    identifies: bool
    """It is a code, which finds its entity even under quite another name."""

    def ratios(self, compared: Compared) -> Doubles:
        """To agree on a rare value says more than on a common one."""
        by_level = np.exp2([*self.bits, 0])
        chance = _chance(compared.frequencies, self.chance_factor)
        equal = np.maximum(1 + self.copied * (1 / np.maximum(chance, _MIN_CHANCE) - 1), min(by_level[:2]))
        return np.where(compared.levels == EQUAL, equal, by_level[compared.levels])


class ColumnWeights(Stored):
    columns: dict[str, ColumnWeight] = {}  # noqa: RUF012
    """Those that say something."""
    silent: list[str] = []  # noqa: RUF012

    @property
    def compared(self) -> dict[str, str]:
        return {column: weight.entity_column for column, weight in self.columns.items()}

    def applied(self, candidates: Candidates, probabilities: Probabilities, nil_factor: float) -> Probabilities:
        """`nil_factor` is what a stated NIL rate does to NIL's odds."""
        agreement = Agreement.of(candidates, probabilities, self.compared)
        mention_index, mentions = agreement.mention_index, len(agreement.nil)
        before = agreement.probability.astype(np.float64)
        after = before * _ratios(self.columns, agreement)
        for name, compared in agreement.columns.items():
            if self.columns[name].identifies:
                after = np.maximum(after, _CODE_ODDS * (compared.levels == EQUAL))
        had, has = (np.bincount(mention_index, each, mentions) for each in (before, after))
        # What the candidates lose goes in part to a namesake that the knowledge base lacks.
        nil = agreement.nil + _unlisted(self.columns, agreement) * np.maximum(had - has, 0) * nil_factor
        totals = np.maximum(1 - had - agreement.nil, 0) + has + nil
        pairs = np.zeros(len(probabilities.pairs), np.float32)
        pairs[agreement.pairs] = after / totals[mention_index]
        return Probabilities(pairs, (nil / totals).astype(np.float32))


def _chance(frequencies: Floats, factor: float) -> Doubles:
    return np.divide(frequencies * factor, frequencies * factor + np.maximum(1 - frequencies, 0), dtype=np.float64)


def _ratios(weights: Mapping[str, ColumnWeight], agreement: Agreement) -> Doubles:
    each = (weights[name].ratios(compared) for name, compared in agreement.columns.items() if name in weights)
    return np.prod([np.ones(len(agreement.pairs)), *each], 0)


def _unlisted(weights: Mapping[str, ColumnWeight], agreement: Agreement) -> Doubles:
    """Only a column that matches usually share exactly can veto: two shops' prices differ anyway."""
    copied = max((weight.copied for weight in weights.values()), default=0)
    return _UNLISTED[agreement.has_namesakes.astype(np.int64)] * copied


def _shares(levels: Ints, weights: Doubles, prior: Doubles) -> Doubles:
    counts = np.bincount(levels, weights, MISSING + 1)[:MISSING] + _PRIOR_MENTIONS * prior
    return counts / counts.sum()


def _weight(entity_column: str, compared: Compared, match: Doubles, wrong: Doubles, entities: int) -> ColumnWeight:
    m, u = _shares(compared.levels, match, _AMONG_MATCHES), _shares(compared.levels, wrong, _AMONG_NON_MATCHES)
    # Closer agreement never counts for less.
    ratios, known = isotonic_regression(m / u, weights=u, increasing=False).x, compared.levels != MISSING
    equal, factor = compared.levels == EQUAL, 1.0
    for _ in range(5):
        factor *= (wrong @ equal + 1) / ((wrong * known) @ _chance(compared.frequencies, factor) + 1)
    is_unique = (compared.frequencies[equal] * entities < 1).sum() > _CODE_UNIQUE * equal.sum()
    return ColumnWeight(
        entity_column=entity_column,
        bits=np.log2(ratios).round(2).tolist(),
        copied=round(max(m[EQUAL] - u[EQUAL], 0) / (1 - u[EQUAL]), 4),
        chance_factor=round(max(factor, 1), 3),
        identifies=bool(is_unique and m[EQUAL] >= _CODE_MATCHES),
    )


def _likelihoods(weights: Mapping[str, ColumnWeight], agreement: Agreement) -> tuple[Doubles, Doubles]:
    """Of each pair, and in all of each mention, against columns that say nothing."""
    mention_index, mentions = agreement.mention_index, len(agreement.nil)
    listed, unlisted = np.bincount(mention_index, agreement.probability, mentions), _unlisted(weights, agreement)
    pairs = agreement.probability * _ratios(weights, agreement) / (1 + unlisted[mention_index])
    return pairs, np.maximum(1 - listed / (1 + unlisted), 1e-6) + np.bincount(mention_index, pairs, mentions)


def _fitted(agreement: Agreement, compared: Mapping[str, str], entities: int) -> dict[str, ColumnWeight]:
    """From weights that trust every column: among namesakes, the ranker alone cannot say which are the matches."""
    bits, mention_index = np.log2(_AMONG_MATCHES / _AMONG_NON_MATCHES).tolist(), agreement.mention_index
    trusting = ColumnWeight(entity_column="", bits=bits, copied=0.9, chance_factor=1, identifies=False)
    weights = dict.fromkeys(compared, trusting)
    for _ in range(_ITERATIONS):
        pairs, totals = _likelihoods(weights, agreement)
        match = pairs / totals[mention_index]
        wrong = np.sqrt(agreement.probability) * (1 - match)
        wrong /= np.maximum(np.bincount(mention_index, wrong), 1e-12)[mention_index]
        weights = {name: _weight(compared[name], agreement.columns[name], match, wrong, entities) for name in weights}
    return weights


def _says_something(name: str, weights: Mapping[str, ColumnWeight], agreement: Agreement) -> bool:
    """A likelihood-ratio test, which a handful of mentions is spared."""
    known = len(np.unique(agreement.mention_index[agreement.columns[name].levels != MISSING]))
    others = {other: weight for other, weight in weights.items() if other != name}
    with_it, without = (np.log(_likelihoods(each, agreement)[1]).sum() for each in (weights, others))
    return bool(known) and (known < _TOO_FEW_TO_TEST or with_it - without > min(_MIN_LOG_LIKELIHOOD, known / 20))


def fit_weights(agreement: Agreement, compared: Mapping[str, str], entities: int) -> ColumnWeights:
    weights = _fitted(agreement, {name: compared[name] for name in agreement.columns}, entities)
    # Each is tested alone too, since two columns may say the same.
    telling = {
        name: compared[name]
        for name in weights
        if _says_something(name, weights, agreement) or _says_something(name, {name: weights[name]}, agreement)
    }
    columns = weights if len(telling) == len(weights) else _fitted(agreement, telling, entities)
    return ColumnWeights(columns=columns, silent=sorted(weights.keys() - telling))
