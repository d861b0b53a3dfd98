"""The detector's weights: the tagger, the scorer of proposed spans, and how common each word is."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from mel_ray.detection.tagger import Tagger, TaggerConfig
from mel_ray.ragged import Columns

WORD_BUCKETS = 1 << 18
_WIDTH = 64


class SpanScorer(nn.Sequential):
    """Takes its features by name, so that stored weights outlive the addition of new ones."""

    def __init__(self, features: Sequence[str]) -> None:
        super().__init__(
            nn.Linear(len(features), _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, 1)
        )
        self.features = list(features)

    def forward(self, input: Tensor) -> Tensor:
        """It corrects the tagger's logit, which therefore stands where the features are unlike any that it has seen."""
        return super().forward(input)[:, 0] + 2 * input[:, self.features.index("tagged_logit")]

    def inputs(self, columns: Columns) -> Tensor:
        return torch.from_numpy(np.stack([columns[name] for name in self.features], axis=1, dtype=np.float32))


def _about(file: Path) -> Any:
    with safe_open(file, "pt") as stored:
        return json.loads(stored.metadata()["detector"])


def layers_read_by(file: Path) -> int:
    return TaggerConfig(**_about(file)["tagger"]).layers


class DetectorWeights(nn.Module):
    def __init__(self, tagger: Tagger, scorer: SpanScorer, commonness: Tensor) -> None:
        super().__init__()
        self.tagger, self.scorer = tagger, scorer
        self.commonness = nn.Buffer(commonness)
        """By a word's hash: 0 if it is rare outside names, and about 1 for the commonest."""

    def save(self, file: Path) -> None:
        about = {"tagger": self.tagger.config._asdict(), "features": self.scorer.features}
        halves = {name: weights.half() for name, weights in self.state_dict().items()}
        save_file(halves, file, {"detector": json.dumps(about)})

    @classmethod
    def load(cls, file: Path) -> "DetectorWeights":
        about = _about(file)
        weights = cls(Tagger(TaggerConfig(**about["tagger"])), SpanScorer(about["features"]), torch.zeros(WORD_BUCKETS))
        weights.load_state_dict(load_file(file))
        return weights.eval()
