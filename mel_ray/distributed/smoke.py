"""Trying the paths that only a machine with a GPU can run. It downloads nothing."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import distributed, multiprocessing
from torch.nn.parallel import DistributedDataParallel

from mel_ray.errors import MelRayError
from mel_ray.index.vectors.quantised import dequantise, quantise
from mel_ray.index.vectors.search import VectorSearch
from mel_ray.index.vectors.writer import write_index
from mel_ray.model.folder import Model
from mel_ray.names.name_model import NameModel, Spelling
from mel_ray.settings import NO_ENCODER
from mel_ray.training.encoder import group

_NAMES = ("Warsaw", "Варшава", "ワルシャワ")


def _cuda() -> None:
    file, spellings = Model.named(NO_ENCODER).name_model, list(map(Spelling.of, _NAMES))
    on_gpu = NameModel.load(file).for_inference(exact=False).encode(spellings).cpu()
    if (on_gpu * NameModel.load(file).encode(spellings)).sum(1).min() < 0.99:
        raise MelRayError("CUDA gives other vectors than the CPU. Check the driver and torch's CUDA build.")


def _train_on_one_gpu(rank: int, workers: int, meeting: str) -> None:
    torch.cuda.set_device(rank)
    distributed.init_process_group("nccl", f"file://{meeting}", rank=rank, world_size=workers)
    layer = torch.nn.Linear(4, 1).cuda()
    group.gather(DistributedDataParallel(layer)(torch.ones(1, 4).cuda())).sum().backward()
    assert layer.bias.grad is not None and layer.bias.grad.item() == workers
    distributed.destroy_process_group()


def _faiss(folder: Path) -> None:
    codes = quantise(np.random.default_rng(0).normal(size=(5000, 128)).astype(np.float32))
    write_index(codes, folder / "index", compressed=False)
    search = VectorSearch(folder / "index", codes, None)
    if not search.on_gpu:
        raise MelRayError(
            "FAISS sees no GPU, so shards stay on the CPU. Install faiss-gpu, and not faiss-cpu beside it."
        )
    if search.search(dequantise(codes[:50]), 1)[0].ravel().tolist() != list(range(50)):
        raise MelRayError("FAISS finds wrong neighbours on the GPU. Check that its CUDA build suits the driver.")


def check_gpus() -> Iterator[str]:
    """Yields each path that works."""
    if not (gpus := torch.cuda.device_count()):
        raise MelRayError(f"torch {torch.__version__} sees no GPU here. Jobs run on the CPU.")
    _cuda()
    yield f"CUDA on {torch.cuda.get_device_name()}"
    with tempfile.TemporaryDirectory() as folder:
        multiprocessing.spawn(_train_on_one_gpu, (gpus, f"{folder}/meeting"), nprocs=gpus)  # type: ignore[attr-defined]
        yield f"NCCL across {gpus} GPU(s)"
        _faiss(Path(folder))
        yield "FAISS on the GPU"
