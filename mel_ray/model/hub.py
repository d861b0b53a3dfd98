"""Finding a Hugging Face model's files, with the network only if the cache lacks them."""

import glob
import json
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import CachedRepoTreeNotFoundError, HFValidationError, LocalEntryNotFoundError

from mel_ray.errors import MelRayError

_SMALL_FILES = (".json", ".txt", ".model")
_TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model", "spiece.model")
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


def _is_whole(folder: Path, name: str, revision: str | None) -> bool:
    """For a snapshot that an older client cached without the listing."""
    if not _has_weights(folder) or not any((folder / file).exists() for file in _TOKENIZER_FILES):
        return False
    if (listing := folder / "modules.json").exists():
        modules = [
            module for module in json.loads(listing.read_bytes()) if module["type"].endswith((".Pooling", ".Dense"))
        ]
        return all(
            _has_weights(folder / module["path"])
            if module["type"].endswith(".Dense")
            else (folder / module["path"] / "config.json").exists()
            for module in modules
        )
    # Only a sentence encoder has that file, and it is a bare transformer, without a head for some task.
    known_to_lack_it = huggingface_hub.try_to_load_from_cache(name, listing.name, revision=revision) is not None
    architectures = json.loads((folder / "config.json").read_bytes()).get("architectures") or []
    return known_to_lack_it or any("For" in architecture for architecture in architectures)


def _hub_files(name: str, revision: str | None) -> Path:
    with suppress(LocalEntryNotFoundError, HFValidationError):
        try:
            return _snapshot(name, revision, download=False)
        except CachedRepoTreeNotFoundError:
            config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
            if isinstance(config, str) and _is_whole(Path(config).parent, name, revision):
                return Path(config).parent
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        # This caches the listing.
        commit = Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns="config.json")).name
        return _snapshot(name, commit, download=True)
    except Exception as error:
        unreachable = isinstance(error, CachedRepoTreeNotFoundError)
        cause = "The hub cannot be reached." if unreachable else " ".join(str(error).split())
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
