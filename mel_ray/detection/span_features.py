"""What says that a proposed span is a mention, and not a common word or part of a longer name."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from mel_ray.data.ragged import Floats, Ints, Ragged, offsets_of
from mel_ray.detection.proposals import Spans, Words
from mel_ray.index.catalog import Catalog
from mel_ray.index.shard import TermQuery
from mel_ray.names.keys import SCRIPTS
from mel_ray.names.postings import WeightedTerms
from mel_ray.names.terms import EXACT, NAME_WORD, FoldedTexts, hash_spans

Columns = dict[str, NDArray[Any]]
_NEARBY_WORDS = 12


def _mean(values: NDArray[Any], firsts: Ints, lasts: Ints) -> NDArray[Any]:
    running = np.append(0, np.cumsum(values))
    mean: NDArray[Any] = (running[lasts + 1] - running[firsts]) / (lasts - firsts + 1)
    return mean


def _in_document(terms: Ints, owners: Ints, values: NDArray[Any]) -> NDArray[Any]:
    """For each item, the sum of `values` over the items of its document with its term."""
    places = np.unique(terms + owners, return_inverse=True)[1]
    return np.bincount(places, values)[places]


def _entity(spans: Spans, catalog: Catalog) -> Columns:
    """About the best-known entity of that name."""
    terms, places = np.unique(spans.terms, return_inverse=True)
    ones = np.ones(len(terms), np.float32)
    (hits,) = catalog.search([TermQuery(WeightedTerms(Ragged(terms, np.arange(len(terms) + 1)), ones), 0 * ones, 1)])
    known = hits.entities[:, 0] >= 0
    distinct, rows = np.unique(np.maximum(hits.entities[:, 0], 0), return_inverse=True)
    table = catalog.describe(distinct, ("name", "fame", "described")).take(rows)
    names = FoldedTexts.of(table["name"].to_pylist()).texts
    columns = {
        "known": known,
        "namesakes": np.log1p(catalog.count(terms)) / 2,
        "fame": np.minimum(table["fame"].to_numpy(), 5) / 3,
        "described": table["described"].to_numpy(),
        "common_noun": pc.utf8_is_lower(table["name"]).to_numpy(),
        "acronym": pc.utf8_is_upper(table["name"]).to_numpy(),
        "own_name": hash_spans(names.values, names.offsets[:-1], names.offsets[1:], EXACT, True) == terms,
        "small_kb": np.full(len(terms), np.clip((11 - np.log(catalog.entities)) / 3, 0, 1)),
    }
    return {name: (values * known)[places] for name, values in columns.items()}


def _covering(words: Words, spans: Spans, chosen: NDArray[np.bool_]) -> Columns:
    """Whether a chosen span reaches further left or right over the same first or last unit."""
    lengths = (spans.lasts - spans.firsts + 1)[chosen]
    longest = np.zeros(words.count, np.int64)
    for step in range(lengths.max(initial=0)):
        np.maximum.at(longest, spans.firsts[chosen][lengths > step] + step, lengths[lengths > step])
    own = spans.lasts - spans.firsts + 1
    return {"first": longest[spans.firsts] > own, "last": longest[spans.lasts] > own}


def span_features(words: Words, spans: Spans, catalog: Catalog) -> Floats:
    firsts, lasts, folded = spans.firsts, spans.lasts, words.folded
    owners, bounds = words.owners[firsts], offsets_of(np.bincount(words.owners))
    before, after = np.maximum(firsts - 1, 0), np.minimum(lasts + 1, words.count - 1)
    has_before, has_after = firsts > bounds[owners], lasts + 1 < bounds[owners + 1]
    nearby = (
        np.maximum(firsts - _NEARBY_WORDS, bounds[owners]),
        np.minimum(lasts + _NEARBY_WORDS, bounds[owners + 1] - 1),
    )
    stems = folded.words().values
    whole_words = hash_spans(folded.texts.values, folded.units.starts, folded.units.ends, NAME_WORD, False)
    uses = _in_document(whole_words, words.owners, np.ones(words.count))
    sizes = np.diff(bounds)[words.owners]
    by_word = {
        "lower_elsewhere": _in_document(whole_words, words.owners, words.lower) / uses,
        "capital_mid_sentence": _in_document(whole_words, words.owners, words.capital & ~words.after_stop) / uses,
        "frequent_here": np.log1p(300 * (uses - 1) / (sizes + 100)),
        "in_descriptions": np.log1p(1e4 * catalog.count(stems) / (catalog.entities + 1e4)) / 4,
        "in_names": np.log1p(1e4 * catalog.count(whole_words) / (catalog.names + 1e4)) / 4,
        "capital": words.capital,
        "shouted": words.shouted,
        "length": np.minimum(words.lengths, 12) / 6,
        "digits": ~words.has_letters,
    }
    columns = _entity(spans, catalog)
    for name, values in by_word.items():
        columns |= {
            f"{name}_first": values[firsts],
            f"{name}_last": values[lasts],
            f"{name}_before": values[before] * has_before,
            f"{name}_after": values[after] * has_after,
        }
    for name, values in (
        ("stop", words.after_stop),
        ("separator", words.after_separator),
        ("space", words.after_space),
    ):
        inner = _mean(values, firsts, lasts) * (lasts - firsts + 1) > values[firsts] + 0.5
        columns |= {
            f"{name}_before": values[firsts] | ~has_before,
            f"{name}_after": values[after] | ~has_after,
            name: inner,
        }
    for name, chosen in (("match", spans.terms != 0), ("run", spans.runs)):
        columns |= {f"in_longer_{name}_{side}": flags for side, flags in _covering(words, spans, chosen).items()}
    columns |= {
        "run": spans.runs,
        "trimmed": spans.trimmed / 2,
        "units": np.log(lasts - firsts + 1),
        "letters": np.log(words.ends[lasts] - words.starts[firsts]) - 2,
        "capitals": _mean(words.capital, firsts, lasts),
        "capitals_nearby": 2 * _mean(words.capital, *nearby),
        "lower_case_nearby": _mean(words.lower, *nearby),
        "no_capital_nearby": _mean(words.capital, *nearby) == 0,
        "shouted_nearby": _mean(words.shouted, *nearby),
        "unspaced": words.unspaced[firsts],
        "script_goes_on_before": (words.scripts[before] == words.scripts[firsts]) & has_before,
        "script_goes_on_after": (words.scripts[after] == words.scripts[lasts]) & has_after,
        "hiragana": _mean(words.scripts == SCRIPTS.index("HIRAGANA"), firsts, lasts),
        "katakana": _mean(words.scripts == SCRIPTS.index("KATAKANA"), firsts, lasts),
        "caseless": ~words.capital[firsts] & ~words.lower[firsts],
    }
    return np.stack(list(columns.values()), axis=1, dtype=np.float32)
