"""What runs a transformer's layers. Tokenising and pooling are the same for all backends."""

from typing import Any, Protocol

from torch import Tensor, nn

BERTS = ("bert", "roberta", "xlm-roberta")
"""The types of model whose layers can be run one by one."""


class Backend(Protocol):
    config: Any
    """The Hugging Face model's."""

    @property
    def word_embeddings(self) -> nn.Embedding: ...

    def __call__(self, mask_BL: Tensor, layers: int | None, first_only: bool, **inputs: Tensor) -> Tensor:
        """The states in float32, from `input_ids` or `inputs_embeds`. Only a BERT can stop after some `layers`.

        With `first_only`, just the first token's state need be right.
        """
