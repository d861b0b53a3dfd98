"""The name model in int8, for inference on CPUs. A row is a letter, and names lie end to end without padding."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mel_ray.compiled import compiled
from mel_ray.int8.layers import ROW_STEP, Linear, floats, in_slices, quantise_row
from mel_ray.int8.products import ZERO, Bytes, Library
from mel_ray.names.name_model import NameModel
from mel_ray.ragged import Floats, Ints, offsets_of

# So many letters stay in the cache.
_BATCH_LETTERS = 512


@compiled
def _windows(
    states: Floats, offsets: Ints, gain: Floats, shift: Floats, epsilon: float, reach: int, out: Bytes, scales: Floats
) -> None:
    """Each normalised letter between those `reach` before and after it, so that a convolution is a product."""
    width = states.shape[1]
    normal = np.empty((offsets[-1] + 1, width), np.float32)
    normal[-1] = 0
    for letter in range(offsets[-1]):
        state, row = states[letter], normal[letter]
        total = squares = np.float32(0)
        for column in range(width):
            total += state[column]
            squares += state[column] * state[column]
        mean = total / np.float32(width)
        inverse = np.float32(1 / np.sqrt(max(squares / width - mean * mean, 0) + epsilon))
        for column in range(width):
            row[column] = (state[column] - mean) * inverse * gain[column] + shift[column]
    window = np.empty(out.shape[1], np.float32)
    for name in range(len(offsets) - 1):
        for letter in range(offsets[name], offsets[name + 1]):
            for tap in range(len(window) // width):
                other = letter + (tap - 1) * reach
                row, part = normal[other if offsets[name] <= other < offsets[name + 1] else -1], window[tap * width :]
                for column in range(width):
                    part[column] = row[column]
            scales[letter] = quantise_row(window, out[letter])


@compiled
def _add_positive(rows: Floats, scales: Floats, bias: Floats, states: Floats) -> None:
    for letter in range(len(states)):
        row, state, scale = rows[letter], states[letter], scales[letter]
        for column in range(len(row)):
            state[column] += max(row[column] * scale + bias[column], np.float32(0))


@compiled
def _pool(rows: Floats, scales: Floats, bias: Floats, offsets: Ints, out: Floats) -> None:
    """The peaks and then the means of each name's positive values. `out` starts as zeros."""
    for name in range(len(out)):
        peaks, means = out[name, : len(bias)], out[name, len(bias) :]
        for letter in range(offsets[name], offsets[name + 1]):
            row, scale, share = rows[letter], scales[letter], np.float32(1 / (offsets[name + 1] - offsets[name]))
            for column in range(len(bias)):
                value = max(row[column] * scale + bias[column], np.float32(0))
                peaks[column] = max(peaks[column], value)
                means[column] += value * share


class Int8NameModel(NameModel):
    def __init__(self, model: NameModel, library: Library) -> None:
        super().__init__()
        self.load_state_dict(model.state_dict())
        self.requires_grad_(False)
        self._library = library
        convolutions: list[Any] = list(self.layers)
        norms: list[Any] = [*self.norms, self.widen[0]]
        self._linears = [Linear(library, one.weight.permute(0, 2, 3, 1).flatten(1), one.bias) for one in convolutions]
        self._linears.append(Linear(library, self.get_parameter("widen.1.weight"), self.get_parameter("widen.1.bias")))
        reaches = [*(one.dilation[1] for one in convolutions), 0]
        self._windows = [
            (floats(one.weight), floats(one.bias), one.eps, reach) for one, reach in zip(norms, reaches, strict=True)
        ]

    def _pool_into(self, pooled: Floats, states: Floats, offsets: Ints) -> None:
        count, width = len(states) + -len(states) % ROW_STEP, states.shape[1]
        scales, threes = np.empty(count, np.float32), np.full((count, 3 * width), ZERO, np.uint8)
        for linear, window in zip(self._linears[:-1], self._windows, strict=False):
            _windows(states, offsets, *window, threes, scales)
            _add_positive(linear.multiply(threes), scales, linear.bias, states)
        _windows(states, offsets, *self._windows[-1], ones := np.full((count, width), ZERO, np.uint8), scales)
        _pool(self._linears[-1].multiply(ones), scales, self._linears[-1].bias, offsets, pooled)

    def encode_codes(self, letters_BL: Tensor, scripts_B: Tensor) -> Tensor:
        lengths = (letters := letters_BL.numpy()).astype(bool).sum(1)
        offsets, codes, scripts = offsets_of(lengths), letters[letters > 0], np.repeat(scripts_B.numpy(), lengths)
        by_letter, by_script = self.letters.weight.numpy(), self.scripts.weight.numpy()
        pooled = np.zeros((len(lengths), self.output.in_features), np.float32)

        def encode(first: int, after: int) -> None:
            own = slice(offsets[first], offsets[after])
            states = by_letter[codes[own]] + by_script[scripts[own]]
            self._pool_into(pooled[first:after], states, offsets[first : after + 1] - own.start)

        in_slices(encode, offsets, self._library, _BATCH_LETTERS)
        return functional.normalize(self.output(torch.from_numpy(pooled))) * torch.from_numpy(lengths > 0)[:, None]
