"""Pseudo-labels for unlabelled mentions: an entity of the pool, chosen mostly by spelling."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from mel_ray.names.name_model import NameModel, Spelling
from mel_ray.training.encoder.examples import Example
from mel_ray.training.encoder.pool import Pool

_SPELLING_SCALE, _CONTEXT_SCALE = 20.0, 10.0
_MIN_SIMILARITY = 0.6


class PseudoLabeller:
    @torch.no_grad()
    def __init__(self, name_model: Path, pool: Pool, frequencies: Counter[str]) -> None:
        self._model = NameModel.load(name_model).eval()
        self._names_PS = self._model.encode([Spelling.of(member.name) for member in pool.members])
        self._log_frequency_P = torch.tensor([frequencies[member.id] for member in pool.members]).log1p()

    @torch.no_grad()
    def guess(self, examples: Sequence[Example], cosines_BP: Tensor) -> tuple[list[int], Tensor]:
        """Each mention's row in the pool, and whether to trust it. The encoder's cosines settle namesakes."""
        device = cosines_BP.device
        self._names_PS, self._log_frequency_P = self._names_PS.to(device), self._log_frequency_P.to(device)
        written_BS = self._model.encode(
            [Spelling.of(example.text[example.start : example.end]) for example in examples]
        )
        similarity_BP = written_BS.to(device) @ self._names_PS.T
        scores_BP = _SPELLING_SCALE * similarity_BP + self._log_frequency_P + _CONTEXT_SCALE * cosines_BP
        probability_B, rows_B = scores_BP.softmax(1).max(1)
        trusted_B = (probability_B > 0.5) & (similarity_BP.gather(1, rows_B[:, None])[:, 0] > _MIN_SIMILARITY)
        return rows_B.tolist(), trusted_B
