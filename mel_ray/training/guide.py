"""Guessing a mention's entity in the pool, mostly from its spelling."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from mel_ray.names.spelling import Spelling, SpellingModel
from mel_ray.training.examples import Example
from mel_ray.training.pool import Pool

_SPELLING_SCALE, _CONTEXT_SCALE = 20.0, 10.0
_LEAST_LIKENESS = 0.6


class Guide:
    @torch.no_grad()
    def __init__(self, spelling: Path, pool: Pool, frequencies: Counter[str]) -> None:
        self._model = SpellingModel.load(spelling).eval()
        self._names_PS = self._model.encode([Spelling.of(member.name) for member in pool.members])
        self._fame_P = torch.tensor([frequencies[member.id] for member in pool.members]).log1p()

    @torch.no_grad()
    def guess(self, examples: Sequence[Example], cosines_BP: Tensor) -> tuple[list[int], Tensor]:
        """Each mention's row in the pool, and whether to trust it. The encoder's cosines settle namesakes."""
        device = cosines_BP.device
        self._names_PS, self._fame_P = self._names_PS.to(device), self._fame_P.to(device)
        written_BS = self._model.encode([Spelling.of(one.text[one.start : one.end]) for one in examples])
        likeness_BP = written_BS.to(device) @ self._names_PS.T
        scores_BP = _SPELLING_SCALE * likeness_BP + self._fame_P + _CONTEXT_SCALE * cosines_BP
        belief_B, rows_B = scores_BP.softmax(1).max(1)
        trusted_B = (belief_B > 0.5) & (likeness_BP.gather(1, rows_B[:, None])[:, 0] > _LEAST_LIKENESS)
        return rows_B.tolist(), trusted_B
