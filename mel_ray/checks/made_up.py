"""An encoder with random weights and text for it, so that a check downloads nothing."""

import random
from itertools import product
from pathlib import Path

import torch

from mel_ray.encoder.folders import quiet_transformers

FAST_SHAPE = {"hidden_size": 384, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 1536}
_WORDS = ["".join(letters) for letters in product("bdklmnprst", "aeiou", "bdklmnprst", "aeiou")]


def save_encoder(folder: Path, shape: dict[str, int]) -> Path:
    transformers = quiet_transformers()
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS])}
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **shape)).save_pretrained(folder)
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


def texts(count: int, words: range, seed: int = 0) -> list[str]:
    """Each word is one token."""
    rng = random.Random(seed)
    return [" ".join(rng.choices(_WORDS, k=rng.choice(words))) for _ in range(count)]
