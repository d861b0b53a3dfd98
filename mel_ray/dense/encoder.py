"""The encoder that mentions and entities share. It imports neither Ray nor FAISS."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mel_ray.dense.tokens import CLOSE_MARKER, OPEN_MARKER, Passage, Span, Tokens, readable_name

Pooling = Literal["mean", "cls", "max"]

NAME_TOKENS = 32
ENTITY_TOKENS = 48
# On a CPU, smaller batches fetch the weights too often and larger ones leave the cache; a GPU wants to be filled.
_BATCH_TOKENS = {"cpu": 1024, "cuda": 65536}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How an encoder reads a mention. A model's folder records it."""

    pooling: Pooling = "mean"
    markers: bool = False
    """One pass a mention, between `[A]` and `[/A]`; otherwise its span is pooled from a shared pass."""
    window: int = 80
    margin: int = 16
    trained: bool = False
    """Whether a mention's vector was trained to retrieve its entity's."""


class Encoder(nn.Module):
    """All vectors have length 1, or 0 where there was nothing to read."""

    def __init__(self, transformer: Any, head: nn.Sequential, tokens: Tokens, reading: Reading) -> None:
        super().__init__()
        self.transformer = transformer
        self.head = head
        self.tokens = tokens
        self.reading = reading
        embeddings_VD = transformer.get_input_embeddings().weight
        # Apart from the word embeddings, which are usually frozen.
        self.markers = nn.Parameter(embeddings_VD[:2].detach().clone(), requires_grad=reading.markers)
        linear = [layer for layer in head if isinstance(layer, nn.Linear)]
        self.dimensions: int = linear[-1].out_features if linear else transformer.config.hidden_size

    @property
    def device(self) -> torch.device:
        return self.markers.device

    def names(self, names: Sequence[str]) -> Tensor:
        return self(self.tokens.of_texts([readable_name(name) for name in names], NAME_TOKENS), 0)[0]

    def entities(self, texts: Sequence[str]) -> Tensor:
        return self(self.tokens.of_texts(texts, ENTITY_TOKENS), 0)[0]

    def mentions(self, texts: Sequence[str], spans: Sequence[Sequence[Span]]) -> tuple[Tensor, Tensor]:
        """For each mention, its own vector in context and the vector of its passage."""
        how = self.reading
        passages = self.tokens.around(texts, spans, window=how.window, margin=how.margin, markers=how.markers)
        count = sum(map(len, spans))
        passages_PD, spans_MD = self(passages, count)
        owners = [len(passages)] * count
        for owner, passage in enumerate(passages):
            for number in passage.spans:
                owners[number] = owner
        around_MD = functional.pad(passages_PD, (0, 0, 0, 1))[owners]
        return around_MD if how.markers else spans_MD, around_MD

    def __call__(self, passages: Sequence[Passage], span_count: int) -> tuple[Tensor, Tensor]:
        vectors: tuple[Tensor, Tensor] = super().__call__(passages, span_count)
        return vectors

    def forward(self, passages: Sequence[Passage], span_count: int) -> tuple[Tensor, Tensor]:
        passages_PD = torch.zeros(len(passages), self.dimensions, device=self.device)
        spans_MD = torch.zeros(span_count, self.dimensions, device=self.device)
        for numbers in self._batches(passages):
            batch = [passages[number] for number in numbers]
            states_BLD, mask_BL = self._states(batch)
            passages_PD[numbers] = self._project(self._pool(states_BLD, mask_BL))
            spans = [(row, *span, n) for row, one in enumerate(batch) for n, span in one.spans.items()]
            if spans:
                spans_MD[[span[3] for span in spans]] = self._project(self._pool_spans(states_BLD, spans))
        return passages_PD, spans_MD

    def _batches(self, passages: Sequence[Passage]) -> Iterator[list[int]]:
        order = sorted((n for n, one in enumerate(passages) if one.ids), key=lambda n: -len(passages[n].ids))
        added = len(self.tokens.prefix) + len(self.tokens.suffix)
        start, budget = 0, _BATCH_TOKENS[self.device.type]
        while start < len(order):
            rows = max(1, budget // (len(passages[order[start]].ids) + added))
            yield order[start : start + rows]
            start += rows

    def _states(self, batch: Sequence[Passage]) -> tuple[Tensor, Tensor]:
        rows = [self.tokens.prefix + passage.ids + self.tokens.suffix for passage in batch]
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self.transformer.config.pad_token_id or 0)
        ids[mask] = [number for row in rows for number in row]
        ids_BL, mask_BL = torch.from_numpy(ids).to(self.device), torch.from_numpy(mask).to(self.device)
        inputs = {"input_ids": ids_BL}
        if self.reading.markers:
            words_BLD = self.transformer.get_input_embeddings()(ids_BL.clamp(min=0))
            for marker, vector_D in zip((OPEN_MARKER, CLOSE_MARKER), self.markers, strict=True):
                words_BLD = torch.where((ids_BL == marker)[..., None], vector_D, words_BLD)
            inputs = {"inputs_embeds": words_BLD}
        return self.transformer(**inputs, attention_mask=mask_BL).last_hidden_state.float(), mask_BL

    def _pool(self, states_BLD: Tensor, mask_BL: Tensor) -> Tensor:
        if self.reading.pooling == "cls":
            return states_BLD[:, 0]
        if self.reading.pooling == "max":
            return states_BLD.masked_fill(~mask_BL[..., None], -torch.inf).amax(1)
        return (states_BLD * mask_BL[..., None]).sum(1) / mask_BL.sum(1, keepdim=True)

    def _pool_spans(self, states_BLD: Tensor, spans: list[tuple[int, int, int, int]]) -> Tensor:
        rows_S, starts_S, ends_S, _ = torch.tensor(spans, device=self.device).T
        sums_BLD = functional.pad(states_BLD.cumsum(1), (0, 0, 1, 0))
        shift = len(self.tokens.prefix)
        return (sums_BLD[rows_S, ends_S + shift] - sums_BLD[rows_S, starts_S + shift]) / (ends_S - starts_S)[:, None]

    def _project(self, pooled_BD: Tensor) -> Tensor:
        return functional.normalize(self.head(pooled_BD).float(), dim=-1)
