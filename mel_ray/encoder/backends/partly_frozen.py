"""For training on a CPU: the frozen layers run in int8, and once for a text that keeps coming back."""

from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor

from mel_ray.encoder.backends.int8 import Int8Backend
from mel_ray.encoder.backends.torch import TorchBackend
from mel_ray.int8.products import Library

_CACHED_BYTES = 512 << 20


class PartlyFrozenBackend(TorchBackend):
    def __init__(self, transformer: Any, frozen: int, library: Library) -> None:
        super().__init__(transformer)
        # Its `forward` and not the module, whose embeddings would be listed twice among the weights.
        self._frozen, self._lower = frozen, Int8Backend(transformer, library, frozen).forward
        self._states: LRUCache[bytes, Tensor] = LRUCache(_CACHED_BYTES, lambda states_LD: states_LD.nbytes)

    @torch.no_grad()
    def _frozen_states(self, mask_BL: Tensor, ids_BL: Tensor) -> Tensor:
        """Rounded to halves whether they were cached or not, so that a resumed run computes the same."""
        lengths = mask_BL.sum(1).tolist()
        keys = [ids[:length].tobytes() for ids, length in zip(ids_BL.numpy(), lengths, strict=True)]
        known = {key: self._states[key] for key in keys if key in self._states}
        if new := [row for row, key in enumerate(keys) if key not in known]:
            self.transformer.embeddings.eval()  # Or its dropout would be cached.
            states_BLD = self._lower(mask_BL[new], layers=None, first_only=False, input_ids=ids_BL[new])
            for row, states_LD in zip(new, states_BLD, strict=True):
                known[keys[row]] = self._states[keys[row]] = states_LD[: lengths[row]].half()
        return torch.nn.utils.rnn.pad_sequence([known[key] for key in keys], batch_first=True).float()

    def forward(self, mask_BL: Tensor, layers: int | None, first_only: bool, **inputs: Tensor) -> Tensor:
        return self._through(self._frozen_states(mask_BL, inputs["input_ids"]), mask_BL, slice(self._frozen, layers))
