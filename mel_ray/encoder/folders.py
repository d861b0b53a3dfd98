"""Encoders on disk: the sentence-transformers layout, and two files of ours beside it."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from mel_ray.encoder.backends import int8
from mel_ray.encoder.backends.interface import BERTS
from mel_ray.encoder.backends.partly_frozen import PartlyFrozenBackend
from mel_ray.encoder.backends.torch import TorchBackend
from mel_ray.encoder.encoder import Encoder, EncoderConfig, Pooling
from mel_ray.encoder.tokens import Tokens
from mel_ray.errors import MelRayError
from mel_ray.hardware import best_device, choose_dtype
from mel_ray.int8.products import Library, best_library
from mel_ray.settings import DEFAULT_MODEL, Precision

_CONFIG = "reading.json"
_MARKERS = "markers.safetensors"
_POOLING_FLAGS = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean", "pooling_mode_max_tokens": "max"}


def _modules(folder: Path, kind: str) -> list[Path]:
    listing = folder / "modules.json"
    modules = json.loads(listing.read_bytes()) if listing.exists() else []
    return [folder / module["path"] for module in modules if module["type"].endswith(kind)]


def _authors_pooling(folder: Path) -> Pooling:
    for module in _modules(folder, ".Pooling"):
        config = json.loads((module / "config.json").read_bytes())
        modes = [
            _POOLING_FLAGS.get(key, key) for key, on in config.items() if key.startswith("pooling_") and on is True
        ]
        mode = config.get("pooling_mode") or "+".join(modes)
        if mode not in ("mean", "cls", "max"):
            raise MelRayError(f"{folder} pools by {mode!r}; mel-ray supports mean, cls and max. Choose another model.")
        pooling: Pooling = mode  # type: ignore[assignment]
        return pooling
    return "mean"


def _dense_head(folder: Path) -> nn.Sequential:
    head = nn.Sequential()
    for module in _modules(folder, ".Dense"):
        config = json.loads((module / "config.json").read_bytes())
        linear = nn.Linear(config["in_features"], config["out_features"], bias=config["bias"])
        stored = module / "model.safetensors"
        weights = load_file(stored) if stored.exists() else torch.load(module / "pytorch_model.bin", weights_only=True)
        linear.load_state_dict({key.removeprefix("linear."): value for key, value in weights.items()})
        head.extend([linear, getattr(nn, config["activation_function"].rpartition(".")[2])()])
    return head


def check_usable(folder: Path, name: str) -> None:
    """Refuses a pretrained model that would crash later, or give other vectors than its authors meant."""

    def settings(file: str) -> Any:
        return json.loads((folder / file).read_bytes()) if (folder / file).exists() else {}

    config, sentences = settings("config.json"), settings("config_sentence_transformers.json")
    modules = {module["type"].rpartition(".")[2] for module in settings("modules.json")}
    if config.get("is_encoder_decoder") or "num_decoder_layers" in config:
        cause = f"is half of an encoder-decoder ({config.get('model_type')})"
    elif prompt := (sentences.get("prompts") or {}).get(sentences.get("default_prompt_name")):
        cause = f"expects the prompt {prompt!r} before every text, which mentions in context cannot be given"
    elif others := modules - {"Transformer", "Pooling", "Dense", "Normalize", "Dropout"}:
        cause = f"has a {min(others)} module"
    else:
        _authors_pooling(folder)
        return
    raise MelRayError(f"The model {name} {cause}. Choose a BERT-style sentence encoder, such as {DEFAULT_MODEL}.")


def stored_config(folder: Path) -> EncoderConfig:
    if (folder / _CONFIG).exists():
        return EncoderConfig(**json.loads((folder / _CONFIG).read_bytes()))
    return EncoderConfig(pooling=_authors_pooling(folder))


def bert_layers(folder: Path) -> int:
    """0 for another kind of encoder, whose layers cannot be frozen."""
    config = json.loads((folder / "config.json").read_bytes())
    return config["num_hidden_layers"] if config.get("model_type") in BERTS else 0


def quiet_transformers() -> Any:
    """Imported on first use: that takes seconds, which a process that loads no encoder should not pay."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def load_transformer(folder: Path, kind: str = "AutoModel", dtype: torch.dtype | str = "auto") -> Any:
    # On a GPU, transformers would download compiled kernels from its hub and run them, or fail without a network.
    loader = getattr(quiet_transformers(), kind)
    return loader.from_pretrained(folder, dtype=dtype, local_files_only=True, use_kernels=False)


def load_tokens(folder: Path) -> Tokens:
    tokenizer = quiet_transformers().AutoTokenizer.from_pretrained(folder, local_files_only=True)
    return Tokens(tokenizer.backend_tokenizer, tokenizer.unk_token_id)


def load_encoder(folder: Path, device: torch.device, dtype: torch.dtype, **changes: Any) -> Encoder:
    """`changes` replace fields of the stored `EncoderConfig`."""
    try:
        tokens = load_tokens(folder)
        transformer = load_transformer(folder, dtype=dtype)
        head = _dense_head(folder)
    except (OSError, ValueError, SafetensorError) as error:
        raise MelRayError(f"Cannot load the encoder in {folder}: {error}") from None
    config = replace(stored_config(folder), **changes)
    # Special tokens, markers and padding take positions too.
    if (room := getattr(transformer.config, "max_position_embeddings", 512) - 14) < config.window:
        config = replace(config, window=room, margin=min(config.margin, room // 4))
    encoder = Encoder(TorchBackend(transformer), head, tokens, config)
    if (folder / _MARKERS).exists():
        encoder.markers.data.copy_(load_file(folder / _MARKERS)["markers"])
    elif config.markers:
        words = encoder.tokens.of_texts(["[", "]"], 8)
        ids = [window.ids[-1] if window.ids else 0 for window in words]
        encoder.markers.data.copy_(transformer.get_input_embeddings().weight[ids])
    # cuDNN's attention plans each shape of batch anew, and nearly every batch has a new one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return encoder.to(device).eval()


def _int8_library(device: torch.device, config: dict[str, Any], precision: Precision) -> Library | None:
    library = best_library() if device.type == "cpu" and int8.supports(config) else None
    if precision == "int8" and library is None:
        raise MelRayError(
            "int8 needs a BERT, RoBERTa or XLM-R encoder, and a CPU with AVX2 or Linux on ARM. Set precision=auto."
        )
    return library if precision in ("auto", "int8") else None


def for_inference(encoder: Encoder, precision: Precision) -> Encoder:
    if library := _int8_library(encoder.device, encoder.transformer.config.to_dict(), precision):
        encoder.backend = int8.Int8Backend(encoder.transformer, library)
    elif (dtype := choose_dtype(encoder.device, precision)) != encoder.transformer.dtype:
        encoder.transformer.to(dtype)
    return encoder.requires_grad_(False)


def freeze(encoder: Encoder, count: int, precision: Precision) -> None:
    """The embeddings and the lowest `count` layers."""
    transformer = encoder.transformer
    layers = getattr(getattr(transformer, "encoder", None), "layer", ())
    if count >= len(layers):
        raise MelRayError(f"frozen_layers is {count}, and this encoder has {len(layers)} BERT layers. Lower it.")
    for module in (transformer.embeddings, *layers[:count]):
        module.requires_grad_(False)
    # Markers are learned through all layers.
    if not encoder.config.markers and (
        library := _int8_library(encoder.device, transformer.config.to_dict(), precision)
    ):
        encoder.backend = PartlyFrozenBackend(transformer, count, library)


def load_for_inference(folder: Path, precision: Precision) -> Encoder:
    device = best_device()
    quantised = _int8_library(device, json.loads((folder / "config.json").read_bytes()), precision)
    dtype = torch.float32 if quantised else choose_dtype(device, precision)
    return for_inference(load_encoder(folder, device, dtype), precision)


def copy_encoder_files(source: Path, target: Path, weights: bool) -> None:
    """Only what loading needs: a model's folder may also hold checkpoints, exports and pickles."""
    for folder in (source, *_modules(source, ".Pooling"), *_modules(source, ".Dense")):
        suffixes = {".json", ".txt", ".model", *([".safetensors"] if weights else [])}
        copy = target / folder.relative_to(source)
        copy.mkdir(parents=True, exist_ok=True)
        for file in folder.iterdir():
            if file.suffix in suffixes and (weights or not file.name.endswith(".index.json")):
                shutil.copyfile(file, copy / file.name)
    if weights and not all(
        next(folder.glob("*.safetensors"), None) for folder in (source, *_modules(source, ".Dense"))
    ):
        # Nothing that mel-ray stores is a pickle.
        save_encoder(load_encoder(source, torch.device("cpu"), torch.float32), source, target)


def save_encoder(encoder: Encoder, base: Path, target: Path) -> None:
    """`base` is the folder that the encoder was loaded from."""
    copy_encoder_files(base, target, weights=False)
    encoder.transformer.save_pretrained(target)
    for module, linear in zip(_modules(target, ".Dense"), list(encoder.head)[::2], strict=True):
        save_file({f"linear.{key}": value for key, value in linear.state_dict().items()}, module / "model.safetensors")
    save_file({"markers": encoder.markers.detach()}, target / _MARKERS)
    (target / _CONFIG).write_text(json.dumps(asdict(encoder.config), indent=1))
