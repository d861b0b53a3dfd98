"""A Hugging Face model as it is: for training, for GPUs, and wherever int8 does not apply."""

from typing import Any

from torch import Tensor, nn


class TorchBackend(nn.Module):
    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer, self.config = transformer, transformer.config

    @property
    def word_embeddings(self) -> nn.Embedding:
        return self.transformer.get_input_embeddings()

    def forward(self, mask_BL: Tensor, **inputs: Tensor) -> Tensor:
        return self.transformer(**inputs, attention_mask=mask_BL).last_hidden_state.float()
