"""What says that a proposed span is a mention, and not a common word or part of a longer name."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from mel_ray.detection.proposals import Spans, Words
from mel_ray.index.postings import WeightedTerms
from mel_ray.index.shard import TermQuery
from mel_ray.index.sharded import ShardedIndex
from mel_ray.names.keys import SCRIPTS
from mel_ray.names.terms import EXACT, NAME_WORD, FoldedTexts, hash_spans
from mel_ray.ragged import Ints, Ragged, offsets_of

Columns = dict[str, NDArray[Any]]
_NEARBY_WORDS = 12


def _mean(values: NDArray[Any], firsts: Ints, lasts: Ints) -> NDArray[Any]:
    running = np.append(0, np.cumsum(values))
    mean: NDArray[Any] = (running[lasts + 1] - running[firsts]) / (lasts - firsts + 1)
    return mean


def _in_document(terms: Ints, text_index: Ints, values: NDArray[Any]) -> NDArray[Any]:
    """For each item, the sum of `values` over the items of its document with its term."""
    inverse = np.unique(terms + text_index, return_inverse=True)[1]
    return np.bincount(inverse, values)[inverse]


def _entity(spans: Spans, index: ShardedIndex) -> Columns:
    """Features of the most popular entity with the span's name."""
    terms, inverse = np.unique(spans.terms, return_inverse=True)
    ones = np.ones(len(terms), np.float32)
    (hits,) = index.search([TermQuery(WeightedTerms(Ragged(terms, np.arange(len(terms) + 1)), ones), 0 * ones, 1)])
    known = hits.entities[:, 0] >= 0
    distinct, rows = np.unique(np.maximum(hits.entities[:, 0], 0), return_inverse=True)
    table = index.describe(distinct, ("name", "fame", "described")).take(rows)
    names = FoldedTexts.of(table["name"].to_pylist()).texts
    columns = {
        "known": known,
        "namesakes": np.log1p(index.count(terms)) / 2,
        "fame": np.minimum(table["fame"].to_numpy(), 5) / 3,
        "described": table["described"].to_numpy(),
        "common_noun": pc.utf8_is_lower(table["name"]).to_numpy(),
        "acronym": pc.utf8_is_upper(table["name"]).to_numpy(),
        "own_name": hash_spans(names.values, names.offsets[:-1], names.offsets[1:], EXACT, True) == terms,
        "small_kb": np.full(len(terms), np.clip((11 - np.log(index.entities)) / 3, 0, 1)),
    }
    return {name: (values * known)[inverse] for name, values in columns.items()}


def _covering(words: Words, spans: Spans, chosen: NDArray[np.bool_]) -> Columns:
    """Whether a chosen span reaches further left or right over the same first or last unit."""
    lengths = (spans.lasts - spans.firsts + 1)[chosen]
    longest = np.zeros(words.count, np.int64)
    for step in range(lengths.max(initial=0)):
        np.maximum.at(longest, spans.firsts[chosen][lengths > step] + step, lengths[lengths > step])
    length = spans.lasts - spans.firsts + 1
    return {"first": longest[spans.firsts] > length, "last": longest[spans.lasts] > length}


def span_features(words: Words, spans: Spans, index: ShardedIndex) -> Columns:
    firsts, lasts, folded = spans.firsts, spans.lasts, words.folded
    text_index, bounds = words.text_index[firsts], offsets_of(np.bincount(words.text_index))
    before, after = np.maximum(firsts - 1, 0), np.minimum(lasts + 1, words.count - 1)
    has_before, has_after = firsts > bounds[text_index], lasts + 1 < bounds[text_index + 1]
    nearby = (
        np.maximum(firsts - _NEARBY_WORDS, bounds[text_index]),
        np.minimum(lasts + _NEARBY_WORDS, bounds[text_index + 1] - 1),
    )
    stems = folded.words().values
    whole_words = hash_spans(folded.texts.values, folded.units.starts, folded.units.ends, NAME_WORD, False)
    uses = _in_document(whole_words, words.text_index, np.ones(words.count))
    sizes = np.diff(bounds)[words.text_index]
    by_word = {
        "lower_elsewhere": _in_document(whole_words, words.text_index, words.lower) / uses,
        "capital_mid_sentence": _in_document(whole_words, words.text_index, words.capital & ~words.after_stop) / uses,
        "frequent_here": np.log1p(300 * (uses - 1) / (sizes + 100)),
        "in_descriptions": np.log1p(1e4 * index.count(stems) / (index.entities + 1e4)) / 4,
        "in_names": np.log1p(1e4 * index.count(whole_words) / (index.names + 1e4)) / 4,
        "capital": words.capital,
        "shouted": words.shouted,
        "length": np.minimum(words.lengths, 12) / 6,
        "digits": ~words.has_letters,
    }
    columns = _entity(spans, index)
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
    return columns
