"""What runs a transformer's layers. Tokenising and pooling are the same for all backends."""

from typing import Any, Protocol

from torch import Tensor, nn


class Backend(Protocol):
    config: Any
    """The Hugging Face model's."""

    @property
    def word_embeddings(self) -> nn.Embedding: ...

    def __call__(self, mask_BL: Tensor, **inputs: Tensor) -> Tensor:
        """The last layer's states in float32, from `input_ids` or `inputs_embeds`."""
