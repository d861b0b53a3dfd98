"""A Hugging Face model as it is: for training, for GPUs, and wherever int8 does not apply."""

from typing import Any

import torch
from torch import Tensor, nn

from mel_ray.encoder.backends.interface import BERTS


class TorchBackend(nn.Module):
    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer, self.config = transformer, transformer.config

    @property
    def word_embeddings(self) -> nn.Embedding:
        return self.transformer.get_input_embeddings()

    def forward(self, mask_BL: Tensor, layers: int | None, first_only: bool, **inputs: Tensor) -> Tensor:
        # Transformers' own way looks into the mask, for which the CPU must wait until the GPU is idle.
        if layers is None and self.config.model_type not in BERTS:
            return self.transformer(**inputs, attention_mask=mask_BL).last_hidden_state.float()
        return self._through(self.transformer.embeddings(**inputs), mask_BL, slice(layers))

    def _through(self, states_BLD: Tensor, mask_BL: Tensor, layers: slice) -> Tensor:
        penalty_B11L = (~mask_BL[:, None, None]).to(states_BLD.dtype) * torch.finfo(states_BLD.dtype).min
        for layer in self.transformer.encoder.layer[layers]:
            states_BLD = layer(states_BLD, penalty_B11L)
        return states_BLD.float()
