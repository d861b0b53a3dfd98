"""All that a run needs to go on, as safetensors and JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from mel_ray.training.encoder.step import Trainer

_TENSORS, _PROGRESS, _KEPT, _SCALER = "state.safetensors", "progress.json", "kept.safetensors", "scaler.json"


@dataclass
class Progress:
    step: int = 0
    kept_step: int = 0
    """The step whose weights the run hands back: the best on dev, or without dev the latest."""
    dev: list[dict[str, Any]] = field(default_factory=list)
    """Recall at 1 by language, at each step where it was measured."""


def _flat(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    state = optimiser.state_dict()["state"]
    return {f"{number}.{key}": value for number, values in state.items() for key, value in values.items()}


def _restore(optimiser: torch.optim.Optimizer, flat: dict[str, Tensor]) -> None:
    state: dict[int, dict[str, Tensor]] = {}
    for name, value in flat.items():
        number, key = name.split(".")
        state.setdefault(int(number), {})[key] = value
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})


def save_checkpoint(folder: Path, trainer: Trainer, progress: Progress, kept: dict[str, Tensor], pool: Tensor) -> None:
    parts: dict[str, Any] = {
        "encoder": trainer.weights,
        "optimiser": _flat(trainer.optimiser),
        "critic": trainer.critic.state_dict(),
        "critic_optimiser": _flat(trainer.critic_optimiser),
        "recent": trainer.critic.recent,
        "pool": {"vectors": pool},
    }
    tensors = {
        f"{part}/{key}": value.detach().contiguous() for part, held in parts.items() for key, value in held.items()
    }
    save_file(tensors, folder / _TENSORS)
    save_file(kept, folder / _KEPT)
    (folder / _PROGRESS).write_text(json.dumps(asdict(progress)))
    (folder / _SCALER).write_text(json.dumps(trainer.scaler.state_dict()))


def read_outcome(folder: Path) -> tuple[Progress, dict[str, Tensor]]:
    return Progress(**json.loads((folder / _PROGRESS).read_text())), load_file(folder / _KEPT)


def load_checkpoint(folder: Path, trainer: Trainer) -> tuple[Progress, dict[str, Tensor], Tensor]:
    tensors = load_file(folder / _TENSORS)

    def part(name: str) -> dict[str, Tensor]:
        found = {key.partition("/")[2]: value for key, value in tensors.items() if key.startswith(f"{name}/")}
        return {key: value.to(trainer.encoder.device, copy=True) for key, value in found.items()}

    progress, kept = read_outcome(folder)
    trainer.encoder.load_state_dict(part("encoder"), strict=False)
    trainer.critic.load_state_dict(part("critic"))
    trainer.critic.recent = part("recent")
    _restore(trainer.optimiser, part("optimiser"))
    _restore(trainer.critic_optimiser, part("critic_optimiser"))
    if scaler := json.loads((folder / _SCALER).read_text()):
        trainer.scaler.load_state_dict(scaler)
    return progress, {key: value.clone() for key, value in kept.items()}, part("pool")["vectors"]
