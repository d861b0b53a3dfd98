"""The workers that train together. One worker alone needs no process group."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

Item = TypeVar("Item")


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def local_share(items: Sequence[Item]) -> Sequence[Item]:
    each = -(-len(items) // size())
    return items[rank() * each : (rank() + 1) * each]


class _Gather(torch.autograd.Function):
    """A plain all-gather would drop what other workers' losses say about this worker's rows."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty_like(rows) for _ in range(size())]
        distributed.all_gather(parts, rows.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        summed = gradient.contiguous().clone()
        distributed.all_reduce(summed)
        return summed.chunk(size())[rank()]


def gather(rows: Tensor) -> Tensor:
    """Every worker's rows in rank order, with gradients. All must give the same number."""
    gathered: Tensor = _Gather.apply(rows) if distributed.is_initialized() else rows
    return gathered


@torch.no_grad()
def encode_together(items: Sequence[Item], encode: Callable[[Sequence[Item]], Tensor]) -> Tensor:
    local = encode(local_share(items))
    missing = -(-len(items) // size()) - len(local)
    return gather(torch.nn.functional.pad(local, (0, 0, 0, missing)))[: len(items)]


def copy_from_first(module: torch.nn.Module) -> None:
    if distributed.is_initialized():
        for parameter in module.parameters():
            distributed.broadcast(parameter.data, 0)
