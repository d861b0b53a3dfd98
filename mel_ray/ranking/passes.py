"""Ranking in two passes: by names, and then with the document, read by the encoder only where there is doubt."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from mel_ray.data.ragged import Floats, Ints, offsets_of, row_maxima, row_sums
from mel_ray.dense.quantised import Vectors
from mel_ray.index.catalog import Catalog
from mel_ray.ranking.candidates import Candidates
from mel_ray.ranking.document_features import document_features
from mel_ray.ranking.local_features import Columns, Features, named
from mel_ray.ranking.ranker import NIL_COLUMN, Network, Ranker, Scores, normalise

_OPEN = 5e-4
_ALWAYS_OPEN = 3
_SETTLED = 0.95
_HOPELESS = 0.15
_SHORT_TEXT = 300
_LEAST_CONTEXT = 3

ReadContexts = Callable[[NDArray[np.bool_]], tuple[Vectors, Vectors]]
"""Gives the context vectors of the wanted mentions."""
Whose = Literal["none", "labelled", "auto", "all"]
"""Whose context is read: the `context` setting, or for fitting, the labelled mentions that `auto` would read."""


class SecondLook(NamedTuple):
    chosen: Ints
    """The pairs that the first pass left open."""
    features: Features
    start: Scores


class Verdict(NamedTuple):
    pairs: Floats
    nil: Floats


def _to_read(candidates: Candidates, belief: Floats, whose: Whose) -> NDArray[np.bool_]:
    """Mentions with context, and a candidate whose text it can be compared with."""
    lengths = np.array([len(document.text) for document in candidates.documents])[candidates.mention_documents]
    has_context = lengths - np.array([one.end - one.start for one in candidates.mentions]) >= _LEAST_CONTEXT
    at_stake = candidates.sums(belief * candidates.column("described"))
    # A short text costs little more than its mention, and has no other mentions to go by.
    in_doubt = (at_stake > _HOPELESS) & ((candidates.maxima(belief) < _SETTLED) | (lengths <= _SHORT_TEXT))
    if whose == "labelled":
        in_doubt &= np.array([bool(one.entity) for one in candidates.mentions])
    wanted: NDArray[np.bool_] = has_context & ((at_stake > _OPEN) if whose == "all" else in_doubt) & (whose != "none")
    return wanted


def _context_cosines(
    candidates: Candidates, catalog: Catalog, chosen: Ints, belief: Floats, read: ReadContexts | None, whose: Whose
) -> Columns:
    owners, count = candidates.owners[chosen], len(candidates.mentions)
    contexts, wanted = candidates.contexts, np.ones(count, bool)
    if contexts is None:
        wanted = _to_read(candidates, belief, whose) & (read is not None)
        contexts = read(wanted) if read is not None and wanted.any() else None
    known = wanted[owners] & (candidates.column("described")[chosen] | (candidates.contexts is not None))
    cosines = np.zeros((len(chosen), 3), np.float32)
    if contexts is not None and known.any():
        queries = (np.cumsum(wanted) - 1)[owners[known]]
        cosines[known] = catalog.context_cosines(candidates.entities[chosen][known], queries, contexts)
    weights = belief[chosen] * known
    offsets, mass = offsets_of(np.bincount(owners, minlength=count)), row_sums(weights, owners, count) + 1e-9
    absolute: Columns = {}
    relative: Columns = {"read": known}
    for name, values in zip(("mention", "passage", "beyond_name"), cosines.T, strict=True):
        leads = (values - (row_sums(weights * values, owners, count) / mass)[owners]) * known
        spread = row_maxima(np.abs(leads), offsets)[owners]
        absolute |= {name: 2 * values, f"{name}_lead": 6 * leads}
        relative[f"{name}_lead"] = leads / (spread + 0.002)
    return named("context_cosine", absolute) | named("context_dense", relative)


def second_look(
    candidates: Candidates,
    catalog: Catalog,
    local: Features,
    network: Network,
    read: ReadContexts | None,
    whose: Whose,
) -> tuple[Scores, SecondLook]:
    """Returns the first pass's log-probabilities too."""
    inputs = network.inputs(local, candidates.owners)
    with torch.no_grad():
        first = normalise(network(inputs), inputs.owners)
    logs = first.pairs.numpy()
    belief = np.exp(logs)
    chosen = np.flatnonzero((belief >= _OPEN) | (candidates.places(logs) < _ALWAYS_OPEN))
    document = document_features(candidates, catalog, chosen, belief[chosen])
    pairs = (
        {name: values[chosen] for name, values in local.pairs.items()}
        | document.pairs
        | _context_cosines(candidates, catalog, chosen, belief, read, whose)
        | named("first", {"belief": belief[chosen], "log_belief": np.maximum(logs[chosen], -12) / 6})
    )
    mentions = local.mentions | document.mentions | named("first", {"nil": first.others[:, NIL_COLUMN].exp().numpy()})
    return first, SecondLook(chosen, Features(pairs, mentions), Scores(first.pairs[chosen], first.others))


@torch.no_grad()
def decide(candidates: Candidates, ranker: Ranker, first: Scores, look: SecondLook, nil_rate: float | None) -> Verdict:
    inputs = ranker.document.inputs(look.features, candidates.owners[look.chosen], look.start)
    logits, others = ranker.document(inputs)
    others[:, NIL_COLUMN] += ranker.nil_shift(nil_rate)
    final = normalise(Scores(logits, others), inputs.owners)
    opened = final.pairs.exp().numpy()
    # A closed pair keeps its tiny first probability, scaled down if need be to stay below the open ones.
    lowest = -row_maxima(-opened, offsets_of(np.bincount(inputs.owners, minlength=len(others))))
    pairs = first.pairs.exp().numpy() * np.minimum(lowest / _OPEN, 1)[candidates.owners]
    pairs[look.chosen] = opened
    nil = np.where(np.diff(candidates.offsets) > 0, final.others[:, NIL_COLUMN].exp().numpy(), np.float32(1))
    return Verdict(pairs, nil)
