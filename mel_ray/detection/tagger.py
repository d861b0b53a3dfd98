"""Mentions from any Hugging Face token classifier."""

import json
from collections.abc import Sequence
from pathlib import Path

from mel_ray.encoder.folders import quiet_transformers
from mel_ray.errors import MelRayError
from mel_ray.hardware import best_device
from mel_ray.model.hub import model_files
from mel_ray.records.documents import Mention
from mel_ray.storage.location import Location
from mel_ray.storage.manifests import fingerprint

_LONGEST_WINDOW = 512
_WINDOWS_AT_ONCE = 8


def tagger_files(name: str) -> Path:
    place = Location.of(name)
    folder = model_files(name if place.is_local else str(place.on_this_node(fingerprint(place.file_sizes()))))
    architectures = json.loads((folder / "config.json").read_bytes()).get("architectures") or []
    if not any(kind.endswith("ForTokenClassification") for kind in architectures):
        raise MelRayError(f"--detector {name} is {architectures}, not a token classifier such as dslim/bert-base-NER.")
    return folder


class Tagger:
    def __init__(self, name: str) -> None:
        transformers, folder = quiet_transformers(), tagger_files(name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, local_files_only=True, split_special_tokens=True)
        model = transformers.AutoModelForTokenClassification.from_pretrained(folder, local_files_only=True)
        positions = getattr(model.config, "max_position_embeddings", _LONGEST_WINDOW) - 2
        tokenizer.model_max_length = min(tokenizer.model_max_length, positions, _LONGEST_WINDOW)
        # Only WordPiece says where words start; elsewhere a line of Chinese would count as one word.
        knows_words = bool(getattr(tokenizer.backend_tokenizer.model, "continuing_subword_prefix", None))
        self._pipeline = transformers.pipeline(
            "token-classification",
            model=model,
            tokenizer=tokenizer,
            device=best_device(),
            aggregation_strategy="first" if knows_words else "simple",
            stride=tokenizer.model_max_length // 8,
            batch_size=_WINDOWS_AT_ONCE,
        )

    def __call__(self, texts: Sequence[str]) -> list[list[Mention]]:
        found = []
        for text, tagged in zip(texts, self._pipeline(list(texts)), strict=True):
            mentions = {}
            for span in tagged:
                surface = text[span["start"] : span["end"]]
                start = int(span["start"]) + len(surface) - len(surface.lstrip())
                if any(map(str.isalpha, surface)):
                    mentions[start] = Mention(start, start + len(surface.strip()), span["entity_group"])
            found.append(sorted(mentions.values()))
        return found
