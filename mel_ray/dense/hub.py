"""Finding a Hugging Face model's files, with the network only if the cache lacks them."""

import os
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants

from mel_ray.errors import MelRayError

_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]


def _has_weights(folder: Path) -> bool:
    return (folder / "config.json").exists() and any(
        next(folder.glob(pattern), None) for pattern in ("*.safetensors", "pytorch_model*.bin")
    )


def _cached(name: str, revision: str | None) -> Path | None:
    # `AutoModel` caches a sentence encoder without the files that say how it pools.
    needed = "modules.json" if name.startswith("sentence-transformers/") else "config.json"
    file = huggingface_hub.try_to_load_from_cache(name, needed, revision=revision)
    return Path(file).parent if isinstance(file, str) and _has_weights(Path(file).parent) else None


def model_files(name: str, revision: str | None = None) -> Path:
    """A local folder as it is, or the snapshot of a hub model. A snapshot's name is its revision."""
    if os.path.isdir(name):
        if not _has_weights(Path(name)):
            raise MelRayError(f"{name} is not a model: it needs a config.json and weights, as save_pretrained writes.")
        return Path(name)
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        if cached := _cached(name, revision):
            return cached
        # The weights come last, so that a snapshot that has them is whole.
        for patterns in ([*_SMALL_FILES, "*/*.safetensors"], ["*.safetensors"], ["*pytorch_model*.bin"]):
            folder = Path(
                huggingface_hub.snapshot_download(
                    name, revision=revision, allow_patterns=patterns, ignore_patterns=_OTHER_RUNTIMES
                )
            )
            if _has_weights(folder):
                return folder
    except Exception as error:
        raise MelRayError(
            f"The model {name!r} is neither a folder nor in the cache, and the download failed: "
            f"{str(error).strip().splitlines()[0]} Check the name, or copy the model here and name its folder."
        ) from None
    raise MelRayError(f"The model {name!r} has no PyTorch weights. Choose another.")
