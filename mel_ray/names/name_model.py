"""The name model: vectors in which one name's spellings in all scripts lie close together."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from mel_ray.names.keys import SCRIPTS, native_key, roman_key, script_of
from mel_ray.ragged import Ragged

DIMENSIONS = 128
LETTERS = 46
_WIDTH = 192
_DILATIONS = (1, 1, 2, 1)
_LENGTH_STEP, _ROW_STEP = 4, 64
_ALPHABET = " abcdefghijklmnopqrstuvwxyz0123456789+#"
_CODES = np.zeros(128, np.uint8)
_CODES[list(_ALPHABET.encode())] = range(1, len(_ALPHABET) + 1)
_BATCH_LETTERS = {"cpu": 2048, "cuda": 1 << 18}


class Spelling(NamedTuple):
    roman: str
    script: int

    @classmethod
    def of(cls, name: str) -> "Spelling":
        native = native_key(name)
        return cls(roman_key(native), script_of(native))


def letter_codes(spellings: Sequence[Spelling]) -> tuple[Tensor, Tensor]:
    """Letters between two spaces, padded with 0, and scripts."""
    texts = Ragged.of_code_points([f" {spelling.roman[:LETTERS]} " if spelling.roman else "" for spelling in spellings])
    letters = np.zeros((len(spellings), LETTERS + 2), np.uint8)
    letters[np.arange(LETTERS + 2) < texts.lengths()[:, None]] = _CODES[texts.values]
    return torch.from_numpy(letters), torch.tensor([spelling.script for spelling in spellings], dtype=torch.uint8)


class NameModel(nn.Module):
    """A convolutional network over romanised letters, told which script they came from."""

    def __init__(self) -> None:
        super().__init__()
        self.letters = nn.Embedding(len(_ALPHABET) + 1, _WIDTH)
        self.scripts = nn.Embedding(len(SCRIPTS), _WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(_WIDTH) for _ in _DILATIONS)
        self.layers = nn.ModuleList(
            nn.Conv2d(_WIDTH, _WIDTH, (1, 3), padding=(0, reach), dilation=reach) for reach in _DILATIONS
        )
        self.widen = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 2 * _WIDTH))
        self.output = nn.Linear(4 * _WIDTH, DIMENSIONS)

    def forward(self, letters_BL: Tensor, scripts_B: Tensor) -> Tensor:
        states_BLW = self.letters(letters_BL.long()) + self.scripts(scripts_B.long())[:, None]
        if torch.is_autocast_enabled(kind := states_BLW.device.type):
            states_BLW = states_BLW.to(torch.get_autocast_dtype(kind))
        mask_BL1 = (letters_BL > 0)[..., None].to(states_BLW.dtype)
        for norm, layer in zip(self.norms, self.layers, strict=True):
            # As an image one row high, the convolution takes the channels where they lie, without a copy.
            image_BW1L = (norm(states_BLW) * mask_BL1)[:, None].permute(0, 3, 1, 2)
            states_BLW = states_BLW + layer(image_BW1L).permute(0, 2, 3, 1).squeeze(1).relu()
        wide_BLW = self.widen(states_BLW).relu() * mask_BL1
        peaks_BW = functional.max_pool2d(wide_BLW[:, None].permute(0, 3, 1, 2), (1, wide_BLW.shape[1])).flatten(1)
        pooled_BW = torch.cat([peaks_BW, wide_BLW.sum(1) / mask_BL1.sum(1).clamp(min=1)], dim=-1)
        return functional.normalize(self.output(pooled_BW).float(), dim=-1)

    def encode_codes(self, letters_BL: Tensor, scripts_B: Tensor) -> Tensor:
        """In batches of few shapes, because each new shape compiles its own kernels."""
        device = self.output.weight.device
        lengths_B, order_B = (letters_BL > 0).sum(1).sort(descending=True, stable=True)
        lengths, spelled = lengths_B.tolist(), int((lengths_B > 0).sum())
        start, parts = 0, []
        while start < spelled:
            length = -(-lengths[start] // _LENGTH_STEP) * _LENGTH_STEP
            size = _BATCH_LETTERS[device.type] // length
            rows = order_B[start : min(spelled, start + size)]
            spare = min(size - len(rows), -len(rows) % _ROW_STEP)
            batch = (
                functional.pad(letters_BL[rows, :length], (0, 0, 0, spare)),
                functional.pad(scripts_B[rows], (0, spare)),
            )
            parts.append(self(*(codes.to(device) for codes in batch))[: len(rows)])
            start += len(rows)
        parts.append(torch.zeros(len(lengths) - spelled, DIMENSIONS, device=device))
        return torch.cat(parts)[order_B.argsort().to(device)]

    def encode(self, spellings: Sequence[Spelling]) -> Tensor:
        """Unit vectors, or zeros for a name without letters."""
        return self.encode_codes(*letter_codes(spellings))

    def save(self, file: Path) -> None:
        save_file({key: value.half().cpu().contiguous() for key, value in self.state_dict().items()}, file)

    @classmethod
    def load(cls, file: Path) -> "NameModel":
        model = cls()
        model.load_state_dict(load_file(file))
        return model
