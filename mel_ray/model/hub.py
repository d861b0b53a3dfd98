"""Finding a Hugging Face model's files, with the network only if the cache lacks them."""

import glob
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import CachedRepoTreeNotFoundError, HFValidationError, LocalEntryNotFoundError

from mel_ray.errors import MelRayError

_SMALL_FILES = (".json", ".txt", ".model")
_OTHER_RUNTIMES = ("onnx", "openvino", "coreml")


def _has_weights(folder: Path) -> bool:
    return (folder / "config.json").exists() and any(
        next(folder.glob(pattern), None) for pattern in ("*.safetensors", "pytorch_model*.bin")
    )


def _snapshot(name: str, revision: str | None, download: bool) -> Path:
    """Whole by the hub's own listing: `AutoModel` caches a sentence encoder without the files that say how it pools."""
    listed = [PurePosixPath(file.path) for file in huggingface_hub.get_cached_repo_tree(name, revision=revision)]
    files = [file for file in listed if file.parts[0] not in _OTHER_RUNTIMES]
    safe = {file.parent for file in files if file.suffix == ".safetensors"}
    needed = [
        glob.escape(str(file))
        for file in files
        if file.suffix in _SMALL_FILES or file.match("*.safetensors" if file.parent in safe else "pytorch_model*.bin")
    ]
    return Path(
        huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=needed, local_files_only=not download)
    )


def _hub_files(name: str, revision: str | None) -> Path:
    with suppress(CachedRepoTreeNotFoundError, LocalEntryNotFoundError, HFValidationError):
        return _snapshot(name, revision, download=False)
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        # This caches the listing.
        commit = Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns="config.json")).name
        return _snapshot(name, commit, download=True)
    except Exception as error:
        unreachable = isinstance(error, CachedRepoTreeNotFoundError)
        cause = "The hub cannot be reached." if unreachable else str(error).strip().splitlines()[0]
        raise MelRayError(
            f"The model {name!r} is neither a folder nor known to be whole in the cache, and the download failed: "
            f"{cause} Check the name, or copy the whole model here and name its folder."
        ) from None


def model_files(name: str, revision: str | None = None) -> Path:
    """A local folder as it is, or the snapshot of a hub model. A snapshot's name is its revision."""
    if os.path.isdir(name):
        if not _has_weights(Path(name)):
            raise MelRayError(f"{name} is not a model: it needs a config.json and weights, as save_pretrained writes.")
        return Path(name)
    if not _has_weights(folder := _hub_files(name, revision)):
        raise MelRayError(f"The model {name!r} has no PyTorch weights. Choose another.")
    return folder
