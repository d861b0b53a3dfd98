"""The encoder that mentions and entities share. It imports neither Ray nor FAISS."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mel_ray.encoder.backends.interface import Backend
from mel_ray.encoder.backends.torch import TorchBackend
from mel_ray.encoder.tokens import CLOSE_MARKER, OPEN_MARKER, Tokens, Window, readable_name
from mel_ray.records.spans import Span

Pooling = Literal["mean", "cls", "max"]

NAME_TOKENS = 32
ENTITY_TOKENS = 48
_MIN_FILL = {"cpu": 0.7, "cuda": 0.4}
# A GPU's attention kernels would copy a mask of any other length.
_LENGTH_STEP = {"cpu": 1, "cuda": 8}
# On a CPU, smaller batches fetch the weights too often and larger ones leave the cache; a GPU wants to be filled.
_BATCH_TOKENS = {"cpu": 1024, "cuda": 65536}


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """How a mention becomes a vector. A model's folder records it."""

    pooling: Pooling = "mean"
    markers: bool = False
    """One pass a mention, between `[A]` and `[/A]`; otherwise its span is pooled from a shared pass."""
    window: int = 80
    margin: int = 16
    trained: bool = False
    """Whether a mention's vector was trained to retrieve its entity's."""


def each_once(encode: Callable[[list[str]], Tensor], texts: Sequence[str]) -> Tensor:
    rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    return encode(list(rows))[[rows[text] for text in texts]]


class Encoder(nn.Module):
    """All vectors have length 1, or 0 where there was nothing to encode."""

    def __init__(self, backend: Backend, head: nn.Sequential, tokens: Tokens, config: EncoderConfig) -> None:
        super().__init__()
        self.backend = backend
        self.head = head
        self.tokens = tokens
        self.config = config
        embeddings_VD = backend.word_embeddings.weight
        # A parameter of its own, since the word embeddings are usually frozen.
        self.markers = nn.Parameter(embeddings_VD[:2].detach().clone(), requires_grad=config.markers)
        linear = [layer for layer in head if isinstance(layer, nn.Linear)]
        self.dimensions: int = linear[-1].out_features if linear else backend.config.hidden_size

    @property
    def device(self) -> torch.device:
        return self.markers.device

    @property
    def transformer(self) -> Any:
        """The Hugging Face model, for training and saving."""
        assert isinstance(self.backend, TorchBackend)
        return self.backend.transformer

    def names(self, names: Sequence[str]) -> Tensor:
        return self(self.tokens.of_texts([readable_name(name) for name in names], NAME_TOKENS), 0)[0]

    def entities(self, texts: Sequence[str]) -> Tensor:
        return self(self.tokens.of_texts(texts, ENTITY_TOKENS), 0)[0]

    def mentions(self, texts: Sequence[str], spans: Sequence[Sequence[Span]]) -> tuple[Tensor, Tensor]:
        """For each mention, the vector of its span in context, and that of its whole window."""
        config = self.config
        windows = self.tokens.around(texts, spans, size=config.window, margin=config.margin, markers=config.markers)
        count = sum(map(len, spans))
        windows_WD, spans_MD = self(windows, count)
        window_index = [len(windows)] * count
        for position, window in enumerate(windows):
            for number in window.spans:
                window_index[number] = position
        around_MD = functional.pad(windows_WD, (0, 0, 0, 1))[window_index]
        return around_MD if config.markers else spans_MD, around_MD

    def token_states(self, windows: Sequence[Window], layers: int) -> Tensor:
        """After the first `layers` layers: a row for each token of each window."""
        firsts, shift = np.cumsum([0, *(len(window.ids) for window in windows)]), len(self.tokens.prefix)
        states_TD = torch.zeros(firsts[-1], self.backend.config.hidden_size, device=self.device)
        for numbers in self._batches(windows):
            states_BLD, _ = self._states([windows[number] for number in numbers], layers)
            for number, states_LD in zip(numbers, states_BLD, strict=True):
                states_TD[firsts[number] : firsts[number + 1]] = states_LD[shift : shift + len(windows[number].ids)]
        return states_TD

    def __call__(self, windows: Sequence[Window], span_count: int) -> tuple[Tensor, Tensor]:
        vectors: tuple[Tensor, Tensor] = super().__call__(windows, span_count)
        return vectors

    def forward(self, windows: Sequence[Window], span_count: int) -> tuple[Tensor, Tensor]:
        windows_WD = torch.zeros(len(windows), self.dimensions, device=self.device)
        spans_MD = torch.zeros(span_count, self.dimensions, device=self.device)
        for numbers in self._batches(windows):
            batch = [windows[number] for number in numbers]
            states_BLD, mask_BL = self._states(batch, first_only=self.config.pooling == "cls" and not span_count)
            windows_WD[numbers] = self._project(self._pool(states_BLD, mask_BL))
            if spans := [(row, *span) for row, window in enumerate(batch) for span in window.spans.values()]:
                spans_MD[[number for window in batch for number in window.spans]] = self._project(
                    self._pool_spans(states_BLD, spans)
                )
        return windows_WD, spans_MD

    def _batches(self, windows: Sequence[Window]) -> Iterator[list[int]]:
        order = sorted((n for n, window in enumerate(windows) if window.ids), key=lambda n: -len(windows[n].ids))
        added = len(self.tokens.prefix) + len(self.tokens.suffix)
        start, budget = 0, _BATCH_TOKENS[self.device.type]
        while start < len(order):
            rows = max(1, budget // (len(windows[order[start]].ids) + added))
            if self.training or self.device.type == "cuda":
                # Such a batch could hold very different lengths, and padding would be much of its work.
                shortest = _MIN_FILL[self.device.type] * (len(windows[order[start]].ids) + added) - added
                rows = sum(len(windows[number].ids) >= shortest for number in order[start : start + rows])
            yield order[start : start + rows]
            start += rows

    def _states(
        self, batch: Sequence[Window], layers: int | None = None, first_only: bool = False
    ) -> tuple[Tensor, Tensor]:
        rows = [self.tokens.prefix + window.ids + self.tokens.suffix for window in batch]
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max() + -lengths.max() % _LENGTH_STEP[self.device.type]) < lengths[:, None]
        ids = np.full(mask.shape, self.backend.config.pad_token_id or 0)
        ids[mask] = [number for row in rows for number in row]
        ids_BL, mask_BL = torch.from_numpy(ids).to(self.device), torch.from_numpy(mask).to(self.device)
        inputs = {"input_ids": ids_BL}
        if self.config.markers:
            words_BLD = self.backend.word_embeddings(ids_BL.clamp(min=0))
            for marker, vector_D in zip((OPEN_MARKER, CLOSE_MARKER), self.markers, strict=True):
                words_BLD = torch.where((ids_BL == marker)[..., None], vector_D, words_BLD)
            inputs = {"inputs_embeds": words_BLD}
        return self.backend(mask_BL, layers, first_only, **inputs), mask_BL

    def _pool(self, states_BLD: Tensor, mask_BL: Tensor) -> Tensor:
        if self.config.pooling == "cls":
            return states_BLD[:, 0]
        if self.config.pooling == "max":
            return states_BLD.masked_fill(~mask_BL[..., None], -torch.inf).amax(1)
        return (states_BLD * mask_BL[..., None]).sum(1) / mask_BL.sum(1, keepdim=True)

    def _pool_spans(self, states_BLD: Tensor, spans: list[tuple[int, int, int]]) -> Tensor:
        rows_S, starts_S, ends_S = torch.tensor(spans, device=self.device).T
        sums_BLD = functional.pad(states_BLD.cumsum(1), (0, 0, 1, 0))
        shift = len(self.tokens.prefix)
        return (sums_BLD[rows_S, ends_S + shift] - sums_BLD[rows_S, starts_S + shift]) / (ends_S - starts_S)[:, None]

    def _project(self, pooled_BD: Tensor) -> Tensor:
        return functional.normalize(self.head(pooled_BD).float(), dim=-1)
