"""What `mel-ray check-gpu` tries on one machine."""

import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import torch

from mel_ray.checks import made_up
from mel_ray.checks.encoding import check_encoder, check_nccl, check_training
from mel_ray.errors import MelRayError

_TEXTS, _PAIRS = 20_000, 256


def check_gpus() -> Iterator[str]:
    """A line for each part that works. It stops at the first that does not."""
    if not torch.cuda.is_available():
        raise MelRayError(f"torch {torch.__version__} can use no GPU here. Jobs run on the CPU.")
    yield f"GPUs: {torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    with tempfile.TemporaryDirectory() as scratch:
        encoder = made_up.save_encoder((folder := Path(scratch)) / "encoder", made_up.FAST_SHAPE)
        yield f"Encoder: {check_encoder(encoder, _TEXTS)}"
        yield f"Training: {check_training(encoder, _PAIRS)}"
        yield f"NCCL: {check_nccl(folder)}"
        if find_spec("faiss") is None:
            yield "FAISS and links: not checked, since FAISS is not installed"
            return
        from mel_ray.checks.linking import check_faiss, check_links

        yield f"FAISS: {check_faiss(folder)}"
        yield f"Links: {check_links(encoder, folder)}"
