"""BERT-style layers in int8, for inference on CPUs.

Each token is scaled by itself, so a vector does not depend on what else is in its batch.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mel_ray.compiled import compiled
from mel_ray.encoder.backends.attention import attend
from mel_ray.encoder.backends.interface import BERTS
from mel_ray.int8.layers import ROW_STEP, Linear, floats, in_slices, quantise_row
from mel_ray.int8.products import Bytes, Library
from mel_ray.int8.simd import LANES
from mel_ray.ragged import Floats, Ints, offsets_of


def supports(config: dict[str, Any]) -> bool:
    return (
        config.get("model_type") in BERTS
        and config.get("hidden_act") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and config["hidden_size"] // config["num_attention_heads"] % LANES == 0
        and config["intermediate_size"] % LANES == 0
    )


@compiled
def _quantise(rows: Floats, out: Bytes, scales: Floats) -> None:
    for token in range(len(rows)):
        scales[token] = quantise_row(rows[token], out[token])


@compiled
def _rescale(rows: Floats, scales: Floats, bias: Floats) -> None:
    for token in range(len(rows)):
        row, scale = rows[token], scales[token]
        for column in range(len(row)):
            row[column] = row[column] * scale + bias[column]


@compiled
def _gelu(rows: Floats, scales: Floats, bias: Floats, out: Bytes) -> None:
    f = np.float32
    for token in range(len(rows)):
        row, scale = rows[token], scales[token]
        for column in range(len(row)):
            x = row[column] * scale + bias[column]
            # erf by Abramowitz and Stegun 7.1.27 (error under 0.0005), which needs no exponential.
            z = abs(x) * f(0.70710678)
            p = f(1) + z * (f(0.278393) + z * (f(0.230389) + z * (f(0.000972) + z * f(0.078108))))
            p *= p
            row[column] = f(0.5) * (x + abs(x) * (f(1) - f(1) / (p * p)))
        scales[token] = quantise_row(row, out[token])


@compiled
def _add_and_normalise(
    rows: Floats, scales: Floats, bias: Floats, states: Floats, gain: Floats, shift: Floats, epsilon: float, out: Bytes
) -> None:
    """Quantises before the gain and shift, whose outlier channels would take all of the int8 range."""
    width = rows.shape[1]
    for token in range(len(rows)):
        row, state, scale = rows[token], states[token], scales[token]
        total = spread = np.float32(0)
        for column in range(width):
            row[column] = row[column] * scale + bias[column] + state[column]
            total += row[column]
        mean = total / np.float32(width)
        for column in range(width):
            row[column] -= mean
            spread += row[column] * row[column]
        inverse = np.float32(1 / np.sqrt(spread / width + epsilon))
        for column in range(width):
            row[column] *= inverse
            state[column] = row[column] * gain[column] + shift[column]
        scales[token] = quantise_row(row, out[token])


@compiled
def _attend(rows: Floats, scales: Floats, bias: Floats, lengths: Ints, size: int, out: Bytes) -> None:
    """A text at a time, while its rows are in the cache."""
    first, longest = 0, lengths.max()
    mixed = np.empty((longest, out.shape[1]), np.float32)
    scores, queries = np.empty((longest, LANES), np.float32), np.zeros((size, LANES), np.float32)
    for length in lengths:
        tokens = slice(first, first + length)
        _rescale(rows[tokens], scales[tokens], bias)
        attend(rows[tokens], mixed[:length], size, scores, queries)
        _quantise(mixed[:length], out[tokens], scales[tokens])
        first += length


def _filled_up(rows: Ints) -> Ints:
    return np.resize(rows, len(rows) + -len(rows) % ROW_STEP)


def _joined(library: Library, parts: list[nn.Linear], norm: nn.LayerNorm | None = None) -> Linear:
    return Linear(library, torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]), norm)


class _Layer:
    def __init__(self, library: Library, layer: Any, previous_norm: nn.LayerNorm | None) -> None:
        attention, first_norm, second_norm = (
            layer.attention.self,
            layer.attention.output.LayerNorm,
            layer.output.LayerNorm,
        )
        self.projections = _joined(library, [attention.query, attention.key, attention.value], previous_norm)
        self.mix = _joined(library, [layer.attention.output.dense])
        self.widen = _joined(library, [layer.intermediate.dense], first_norm)
        self.narrow = _joined(library, [layer.output.dense])
        self.norms = [(floats(norm.weight), floats(norm.bias), norm.eps) for norm in (first_norm, second_norm)]


class Int8Backend(nn.Module):
    """Runs a Hugging Face model that `supports` accepts, or its first `depth` layers."""

    def __init__(self, transformer: Any, library: Library, depth: int | None = None) -> None:
        super().__init__()
        self.config, self._library = transformer.config, library
        self.embeddings = transformer.embeddings
        layers = list(transformer.encoder.layer)[:depth]
        norms = [None, *(layer.output.LayerNorm for layer in layers[:-1])]
        self._layers = [_Layer(library, layer, norm) for layer, norm in zip(layers, norms, strict=True)]

    @property
    def word_embeddings(self) -> nn.Embedding:
        return self.embeddings.word_embeddings

    def _through(self, states: Floats, lengths: Ints, layers: int | None, first_only: bool) -> Floats:
        head_size, used = self.config.hidden_size // self.config.num_attention_heads, self._layers[:layers]
        scales = np.empty(len(states), np.float32)
        narrow = np.empty(states.shape, np.uint8)
        wide = np.empty((len(states), self.config.intermediate_size), np.uint8)
        _quantise(states, narrow, scales)
        for layer in used:
            _attend(layer.projections.multiply(narrow), scales, layer.projections.bias, lengths, head_size, narrow)
            if first_only and layer is used[-1]:
                # After the last attention, no token affects another.
                rows = _filled_up(offsets_of(lengths)[:-1])
                states, narrow, scales, wide = states[rows], narrow[rows], scales[rows], wide[: len(rows)]
            _add_and_normalise(layer.mix.multiply(narrow), scales, layer.mix.bias, states, *layer.norms[0], narrow)
            _gelu(layer.widen.multiply(narrow), scales, layer.widen.bias, wide)
            _add_and_normalise(layer.narrow.multiply(wide), scales, layer.narrow.bias, states, *layer.norms[1], narrow)
        return states

    def forward(self, mask_BL: Tensor, layers: int | None, first_only: bool, **inputs: Tensor) -> Tensor:
        embedded_BLD = self.embeddings(**inputs)
        lengths, positions = mask_BL.sum(1).numpy(), np.flatnonzero(mask_BL.numpy())
        padded, offsets = embedded_BLD.view(-1, self.config.hidden_size).numpy(), offsets_of(lengths)

        def encode(first: int, after: int) -> None:
            own = positions[offsets[first] : offsets[after]]
            states = self._through(padded[_filled_up(own)], lengths[first:after], layers, first_only)
            wanted = positions[offsets[first:after]] if first_only else own
            padded[wanted] = states[: len(wanted)]

        in_slices(encode, offsets, self._library)
        return embedded_BLD
