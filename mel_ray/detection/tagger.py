"""The tagger: a small convolutional network that says which pieces begin, continue or end a name, and of what type."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mel_ray.detection.tagger_inputs import GRAMS, SHAPES, TaggerInputs
from mel_ray.names.keys import SCRIPTS

TYPES = ("PER", "LOC", "ORG", "MISC")
BEGIN, INSIDE, END, ALONE = range(4)
TAGS = 1 + 4 * len(TYPES)
"""Outside any name, and then each of the four positions with each type."""

_WIDTH, _GRAM_WIDTH = 128, 16
_DILATIONS = (1, 2, 4, 1)
_GRAM_DROPOUT, _STATE_DROPOUT = 0.3, 0.1


class TaggerConfig(NamedTuple):
    layers: int
    """How many of the encoder's it reads. With none, it suits any model."""
    state_size: int
    buckets: int


def _shifted(values_PH: Tensor, sentence_P: Tensor, step: int) -> Tensor:
    """Each piece's neighbour, or zeros beyond its sentence."""
    inside_P = functional.pad(sentence_P, (abs(step), abs(step)), value=-1)[abs(step) - step :][: len(sentence_P)]
    return values_PH.roll(step, 0) * (inside_P == sentence_P)[:, None]


class _Block(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.dilation, self.norm, self.mix = dilation, nn.LayerNorm(_WIDTH), nn.Linear(3 * _WIDTH, _WIDTH)

    def forward(self, hidden_PH: Tensor, sentence_P: Tensor) -> Tensor:
        own_PH = self.norm(hidden_PH)
        before_PH, after_PH = (_shifted(own_PH, sentence_P, step) for step in (self.dilation, -self.dilation))
        return hidden_PH + self.mix(torch.cat([before_PH, own_PH, after_PH], 1)).relu()


class Tagger(nn.Module):
    def __init__(self, config: TaggerConfig) -> None:
        super().__init__()
        self.config = config
        self.grams, self.scripts = nn.Embedding(config.buckets, _GRAM_WIDTH), nn.Embedding(len(SCRIPTS), _WIDTH)
        for table in (self.grams, self.scripts):
            nn.init.normal_(table.weight, std=0.02)
        self.project = nn.Linear(GRAMS * _GRAM_WIDTH + SHAPES + config.state_size, _WIDTH)
        self.blocks = nn.ModuleList(map(_Block, _DILATIONS))
        self.tags = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, TAGS))

    def forward(self, inputs: TaggerInputs) -> Tensor:
        """The log-probability of each tag."""
        grams_PGW, states_PD = self.grams(inputs.grams % self.config.buckets), inputs.states.float()
        if self.training:
            # Whole words too, or it would learn the names of its corpora by heart.
            kept_PG = torch.rand(len(grams_PGW), GRAMS + 1) > _GRAM_DROPOUT
            grams_PGW = grams_PGW * (kept_PG[:, 1:] & (kept_PG[:, :1] | (self.config.layers == 0)))[..., None]
            grams_PGW = grams_PGW / (1 - _GRAM_DROPOUT) ** (1 + (self.config.layers > 0))
            states_PD = states_PD * (torch.rand(states_PD.shape[1]) > _STATE_DROPOUT) / (1 - _STATE_DROPOUT)
        hidden_PH = self.project(torch.cat([grams_PGW.flatten(1), inputs.shapes.float(), states_PD], 1))
        hidden_PH = hidden_PH + self.scripts(inputs.scripts)
        for block in self.blocks:
            hidden_PH = block(hidden_PH, inputs.sentence)
        return self.tags(hidden_PH).log_softmax(1)
