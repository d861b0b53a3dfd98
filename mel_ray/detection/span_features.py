"""What says that a proposed span is a mention, and not a common word or part of a longer name."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mel_ray.detection.known_names import KnownNames
from mel_ray.detection.lattice import Lattice, span_sums
from mel_ray.detection.pieces import PUNCTUATION, SINGLE, Pieces
from mel_ray.detection.proposals import Spans
from mel_ray.detection.tagger import TYPES
from mel_ray.names.terms import hash_spans
from mel_ray.ragged import Columns, Flags, Floats, Ints, offsets_of, ranges, row_maxima


def word_terms(pieces: Pieces) -> Ints:
    """What commonness is counted by: a word, or a single character with the next."""
    paired = (pieces.kinds == SINGLE) & ~pieces.space_after
    ends = np.where(paired, np.roll(pieces.folded_ends, -1), pieces.folded_ends)
    return hash_spans(pieces.folded, pieces.folded_starts, ends, 0, False)


class _Overlaps:
    """Every two spans that share a piece and are not of one group, both ways round."""

    def __init__(self, spans: Spans, groups: Ints) -> None:
        numbers = np.arange(len(spans.firsts))
        counts = np.searchsorted(spans.firsts, spans.lasts, "right") - numbers - 1
        earlier, later = np.repeat(numbers, counts), ranges(numbers + 1, counts)
        earlier, later = np.stack([earlier, later])[:, groups[earlier] != groups[later]]
        self._count, self._own, self._other = len(numbers), np.append(earlier, later), np.append(later, earlier)
        firsts, lasts = (bounds[self._other] - bounds[self._own] for bounds in (spans.firsts, spans.lasts))
        self.around, self.within = (firsts <= 0) & (lasts >= 0), (firsts >= 0) & (lasts <= 0)

    def highest(self, values: NDArray[Any], related: Flags) -> NDArray[Any]:
        highest = np.zeros(self._count)
        np.maximum.at(highest, self._own[related], values[self._other[related]])
        return highest


def _of_tagger(pieces: Pieces, lattice: Lattice, spans: Spans, known: Flags) -> Columns:
    firsts, lasts = spans.firsts, spans.lasts
    logs, overlaps = lattice.log_probability(firsts, lasts), _Overlaps(spans, spans.groups(pieces))
    tagged, types = np.exp(logs), lattice.types(firsts, lasts)
    relations = {"around": overlaps.around, "within": overlaps.within, "across": ~overlaps.around & ~overlaps.within}
    in_name = span_sums(lattice.in_name, firsts, lasts) / (lasts - firsts + 1)
    return {
        "tagged": tagged,
        "tagged_logit": np.clip(logs - np.log(np.maximum(1 - tagged, 1e-3)), -12, 6) / 4,
        "opens": lattice.opens[firsts],
        "closes": lattice.closes[lasts],
        "in_name": in_name,
        "log_in_name": np.log(in_name + 1e-4) / 4,
        **{f"type_{name}": in_name * types[:, column] for column, name in enumerate(TYPES)},
        **{f"tagged_{name}": overlaps.highest(tagged, related) for name, related in relations.items()},
        **{f"known_{name}": overlaps.highest(known, related) for name, related in relations.items()},
        "known_and_tagged_around": overlaps.highest(known * tagged, overlaps.around),
    }


def _of_text(pieces: Pieces, spans: Spans, commonness: Floats) -> Columns:
    firsts, lasts = spans.firsts, spans.lasts
    sizes = lasts - firsts + 1
    common = commonness[word_terms(pieces) % len(commonness)]
    # A last single character is counted with what follows the span.
    counted = sizes - ((pieces.kinds[lasts] == SINGLE) & (sizes > 1))
    inside, offsets = common[ranges(firsts, counted)], offsets_of(counted)
    touches = ~pieces.space_before & (pieces.kinds != PUNCTUATION) & (np.roll(pieces.kinds, 1) != PUNCTUATION)
    same_script = touches & (pieces.scripts == np.roll(pieces.scripts, 1))
    after = (lasts + 1) % pieces.count
    return {
        "pieces": np.log(sizes),
        "letters": np.log(pieces.ends[lasts] - pieces.starts[firsts]) - 2,
        "spaces": np.log(span_sums(pieces.space_before, firsts + 1, lasts) + 1),
        "punctuation": span_sums(pieces.kinds == PUNCTUATION, firsts, lasts) > 0,
        "ends_in_punctuation": (pieces.kinds[firsts] == PUNCTUATION) | (pieces.kinds[lasts] == PUNCTUATION),
        "digits": span_sums(pieces.counted(str.isdigit), firsts, lasts) > 0,
        "capital_first": pieces.capital[firsts],
        "capital_last": pieces.capital[lasts],
        "lower_first": pieces.lower[firsts],
        "lower_last": pieces.lower[lasts],
        "capital_before": np.roll(pieces.capital & ~pieces.first, 1)[firsts] & ~pieces.first[firsts],
        "capital_after": (pieces.capital & ~pieces.first)[after],
        "shouted": pieces.shouted[firsts],
        "unspaced": pieces.kinds[firsts] == SINGLE,
        "starts_sentence": pieces.first[firsts],
        "capitals_in_sentence": pieces.capitals_in_sentence[firsts],
        "no_capital_in_sentence": pieces.capitals_in_sentence[firsts] == 0,
        "space_before": pieces.space_before[firsts],
        "space_after": pieces.space_after[lasts],
        "script_goes_on_before": same_script[firsts],
        "script_goes_on_after": same_script[after],
        "rarest_word": -row_maxima(-inside, offsets),
        "commonest_word": row_maxima(inside, offsets),
        "common_across_start": np.roll(common, 1)[firsts] * same_script[firsts],
        "common_across_end": common[lasts] * same_script[after],
    }


def span_features(pieces: Pieces, lattice: Lattice, spans: Spans, names: KnownNames, commonness: Floats) -> Columns:
    """`spans` are sorted."""
    of_kb = names.features(pieces, spans)
    return of_kb | _of_tagger(pieces, lattice, spans, of_kb["known"] > 0) | _of_text(pieces, spans, commonness)
