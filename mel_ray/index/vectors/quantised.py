"""Unit vectors stored in one byte a dimension, and a cache of them."""

import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mel_ray.storage.location import Location
from mel_ray.storage.manifests import fingerprint

Codes = NDArray[np.int8]
Vectors = NDArray[np.float32]
_BLOCK = 1 << 15


def as_vectors(tensor: torch.Tensor) -> Vectors:
    return np.ascontiguousarray(tensor.detach().float().cpu().numpy())


def quantise(vectors: Vectors) -> Codes:
    """Keeps the direction alone, which moves a cosine by about 0.0005."""
    largest = np.maximum(np.abs(vectors).max(axis=1, keepdims=True, initial=0), 1e-12)
    codes: Codes = np.rint(vectors * (127 / largest)).astype(np.int8)
    return codes


def dequantise(codes: Codes) -> Vectors:
    vectors = codes.astype(np.float32)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)
    return vectors


def in_blocks(codes: Codes) -> Iterator[Vectors]:
    """Dequantised a few at a time, as all at once would take four times the memory."""
    return (dequantise(codes[start : start + _BLOCK]) for start in range(0, len(codes), _BLOCK))


def add_codes(index: Any, codes: Codes) -> None:
    """To a FAISS index."""
    for block in in_blocks(codes):
        index.add(block)


def cache_file(cache: Location, model: str, texts: Sequence[str]) -> Location:
    """Named by its content, so that a rerun or a rebuild finds it and a changed input cannot."""
    return cache / f"{fingerprint(model, list(texts))}.npy"


def read_codes(file: Location) -> Codes:
    codes: Codes = np.load(io.BytesIO(file.read_bytes()))
    return codes


def ensure_codes(file: Location, encode: Callable[[], torch.Tensor]) -> None:
    if not file.exists():
        with torch.inference_mode():
            codes = quantise(as_vectors(encode()))
        with file.writing() as path, path.open("wb") as stream:
            np.save(stream, codes)
