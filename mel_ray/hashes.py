"""Stable 64-bit stand-ins for ids, so that array code can compare them."""

from collections.abc import Iterable

import numpy as np
import xxhash

from mel_ray.ragged import Ints


def text_hash(text: str, seed: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(), seed) >> 1


def text_hashes(texts: Iterable[str]) -> Ints:
    return np.fromiter(map(text_hash, texts), np.int64)


def hash_fraction(text: str, seed: int = 0) -> float:
    """A number in [0, 1) that is the same for a text on every worker and in every run."""
    return (text_hash(text, seed) >> 10) / 2**53
