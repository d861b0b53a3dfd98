"""A Hugging Face model as it is: for training, for GPUs, and wherever int8 does not apply."""

from typing import Any

import torch
from torch import Tensor, nn


class TorchBackend(nn.Module):
    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer, self.config = transformer, transformer.config

    @property
    def word_embeddings(self) -> nn.Embedding:
        return self.transformer.get_input_embeddings()

    def forward(self, mask_BL: Tensor, layers: int | None, **inputs: Tensor) -> Tensor:
        if layers is None:
            return self.transformer(**inputs, attention_mask=mask_BL).last_hidden_state.float()
        states_BLD = self.transformer.embeddings(**inputs)
        penalty_B11L = ~mask_BL[:, None, None] * states_BLD.new_tensor(torch.finfo(states_BLD.dtype).min)
        for layer in self.transformer.encoder.layer[:layers]:
            states_BLD = layer(states_BLD, penalty_B11L)
        return states_BLD.float()
