"""FAISS on the GPU, and whole links against the CPU's."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from mel_ray.checks import made_up
from mel_ray.errors import MelRayError
from mel_ray.index.vectors import gpu
from mel_ray.index.vectors.quantised import dequantise, quantise
from mel_ray.jobs.index import build_index
from mel_ray.linker import Linker

_ENTITIES = 200
_MIN_SAME = 0.97


def check_faiss(folder: Path) -> str:
    np.save(
        folder / "vectors.npy", codes := quantise(np.random.default_rng(0).standard_normal((5000, 128), np.float32))
    )
    if (index := gpu.index_of((folder / "vectors.npy",))) is None:
        raise MelRayError("FAISS sees no GPU, so the CPU searches. Install faiss-gpu, and not faiss-cpu beside it.")
    if index.search(dequantise(codes[:50]), 1)[1].ravel().tolist() != list(range(50)):
        raise MelRayError("FAISS finds wrong neighbours on the GPU. Check that its CUDA build suits the driver.")
    return "the right neighbours"


def _links(encoder: Path, index: Path) -> list[str]:
    """Of every other entity's name, and the rest with a letter missing."""
    names, contexts = made_up.texts(_ENTITIES, range(2, 4)), made_up.texts(_ENTITIES, range(5, 30), seed=1)
    entities = [{"id": str(n), "name": name, "description": contexts[n]} for n, name in enumerate(names)]
    documents = [
        {"id": str(n), "text": f"{name[n % 2 :]} {contexts[n]}", "mentions": [{"start": 0, "end": len(name) - n % 2}]}
        for n, name in enumerate(names)
    ]
    return Linker.load(build_index(entities, index, model=str(encoder))).link(documents)["entity_id"].to_pylist()


def _hide_gpus() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def check_links(encoder: Path, folder: Path) -> str:
    with ProcessPoolExecutor(1, get_context("spawn"), _hide_gpus) as cpu:
        theirs = cpu.submit(_links, encoder, folder / "on-cpu")
        same = np.mean(np.array(_links(encoder, folder / "on-gpu")) == theirs.result())
    if same < _MIN_SAME:
        raise MelRayError(f"Only {same:.0%} of the GPU's links are the CPU's. Try precision=float32.")
    return f"{same:.0%} the same as the CPU's"
