"""What the tagger sees of each piece: its letters, its shape, and the states of the encoder's lower layers."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mel_ray.detection.pieces import PUNCTUATION, SINGLE, WORD, Pieces
from mel_ray.encoder.encoder import Encoder
from mel_ray.encoder.tokens import Window
from mel_ray.names.terms import hash_spans
from mel_ray.ragged import Ints

GRAMS, SHAPES = 5, 17
_WINDOW_TOKENS = 96


class TaggerInputs(NamedTuple):
    """A row for each piece."""

    grams: Tensor
    scripts: Tensor
    shapes: Tensor
    states: Tensor
    sentence: Tensor

    def take(self, rows: Tensor) -> "TaggerInputs":
        return TaggerInputs._make(column[rows] for column in self)


def _grams(pieces: Pieces) -> Ints:
    """Hashes of the piece, and of a word's affixes or a single character's neighbours."""
    starts, ends, single = pieces.folded_starts, pieces.folded_ends, pieces.kinds == SINGLE
    before = np.where(pieces.first, starts, np.roll(starts, 1))
    after = np.where(np.roll(pieces.first, -1), ends, np.roll(ends, -1))
    bounds = (
        (starts, np.where(single, after, np.minimum(starts + 3, ends))),
        (np.where(single, before, np.maximum(ends - 2, starts)), ends),
        (np.where(single, before, starts), np.where(single, after, np.minimum(starts + 5, ends))),
        (np.where(single, starts, np.maximum(ends - 4, starts)), ends),
    )
    grams = (hash_spans(pieces.folded, *bound, seed, False) for seed, bound in enumerate(bounds, 1))
    return np.stack([pieces.words, *grams], 1)


def token_windows(encoder: Encoder, pieces: Pieces) -> tuple[list[Window], Ints, Ints]:
    """Each sentence's tokens, and the range of each piece in all of them."""
    windows, ranges, tokens = [], [], 0
    for first, after in pairwise(pieces.sentence_offsets.tolist()):
        start, end = pieces.starts[first], pieces.ends[after - 1]
        bounds = np.stack([pieces.starts[first:after], pieces.ends[first:after]], 1) - start
        ids, spans = encoder.tokens.of_spans(pieces.text[start:end], bounds)
        cuts = np.linspace(0, len(ids), -(-len(ids) // _WINDOW_TOKENS) + 1, dtype=int)
        windows += [Window(ids[cut:next_cut]) for cut, next_cut in pairwise(cuts)]
        ranges.append(spans + tokens)
        tokens += len(ids)
    starts, ends = np.concatenate(ranges).T
    return windows, starts, ends


def _states(encoder: Encoder, pieces: Pieces, layers: int) -> Tensor:
    """The mean of a piece's tokens, and whether it starts or ends inside one."""
    windows, starts, ends = token_windows(encoder, pieces)
    counts = ends - starts
    states_TD = encoder.token_states(windows, layers).cpu()
    tokens = torch.from_numpy(np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum()))
    means_PD = functional.embedding_bag(tokens, states_TD, torch.from_numpy(counts.cumsum() - counts))
    shared = starts < np.append(0, ends[:-1])
    about = np.stack([shared, np.roll(shared, -1), np.log1p(counts)], 1, dtype=np.float32)
    return torch.cat([means_PD, torch.from_numpy(about)], 1)


def tagger_inputs(pieces: Pieces, encoder: Encoder | None, layers: int) -> TaggerInputs:
    cased, digits, capitals = pieces.capital | pieces.lower, pieces.counted(str.isdigit), pieces.counted(str.isupper)
    shapes = [
        *(pieces.kinds == kind for kind in (WORD, SINGLE, PUNCTUATION)),
        pieces.capital,
        pieces.lower,
        pieces.shouted,
        (capitals > pieces.capital) & ~pieces.shouted,
        digits > 0,
        digits == pieces.lengths,
        pieces.lengths == 1,
        np.minimum(pieces.lengths, 12) / 6,
        pieces.space_before,
        pieces.space_after,
        pieces.first,
        # In a headline, or where nothing has a capital, case says little.
        pieces.capitals_in_sentence,
        pieces.capitals_in_sentence == 0,
        pieces.sentence_share(pieces.shouted, cased),
    ]
    return TaggerInputs(
        torch.from_numpy(_grams(pieces)),
        torch.from_numpy(pieces.scripts),
        torch.from_numpy(np.stack(shapes, 1, dtype=np.float32)),
        _states(encoder, pieces, layers) if encoder and layers else torch.zeros(pieces.count, 0),
        torch.from_numpy(pieces.sentence),
    )
