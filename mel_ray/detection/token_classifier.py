"""Mentions from any Hugging Face token classifier."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from threading import Lock

import numpy as np
import torch

from mel_ray.detection.pieces import PUNCTUATION, Pieces
from mel_ray.detection.stretches import Found, likeliest_mentions
from mel_ray.encoder.folders import load_transformer, quiet_transformers
from mel_ray.errors import MelRayError
from mel_ray.hardware import best_device
from mel_ray.model.hub import model_files
from mel_ray.ragged import Floats, Ints
from mel_ray.records.documents import Mention
from mel_ray.storage.location import Location
from mel_ray.storage.manifests import fingerprint

_LONGEST_WINDOW = 512
_WINDOWS_AT_ONCE = 8
_LABEL = re.compile(r"(?:(?P<before>[BIESLU])[-_])?(?P<type>.*?)(?:[-_](?P<after>[BIESLU]))?")
_OPENING, _CLOSING = ("B", "S", "U"), ("E", "L", "S", "U")


def _files(name: str) -> Path:
    place = Location.of(name)
    folder = model_files(name if place.is_local else str(place.on_this_node(fingerprint(place.file_sizes()))))
    config = json.loads((folder / "config.json").read_bytes())
    architectures = config.get("architectures") or []
    if not any(kind.endswith("ForTokenClassification") for kind in architectures):
        raise MelRayError(f"--detector {name} is {architectures}, not a token classifier such as dslim/bert-base-NER.")
    if all(re.fullmatch(r"LABEL_\d+", label) for label in config.get("id2label", {}).values()):
        raise MelRayError(
            f"The tags of --detector {name} are only numbered, so none is known to mark a name. "
            "Name them in `id2label` of its config.json, as O, B-PER, I-PER and so on."
        )
    return folder


def _position_and_type(label: str) -> tuple[str, str | None]:
    """Of a BIO, BIOES or BILOU tag, or of a bare type. Outside a name, the type is None."""
    if label in ("O", *_OPENING, *_CLOSING, "I"):
        return label, None if label == "O" else ""
    parts = _LABEL.fullmatch(label)
    assert parts is not None
    return parts["before"] or parts["after"] or "I", parts["type"]


def classifier_types(name: str) -> list[str]:
    labels = json.loads((_files(name) / "config.json").read_bytes())["id2label"].values()
    return sorted({kind for _, kind in map(_position_and_type, labels) if kind})


def decode(pieces: Pieces, tokens: Ints, labels: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """The first piece, last piece and type of each name. `tokens` and `labels` are of each piece's first token."""
    first, kind, closed = 0, None, True
    for piece, (position, own) in enumerate(map(_position_and_type, [*labels, "O"])):
        same_token = 0 < piece < pieces.count and tokens[piece] == tokens[piece - 1]
        goes_on = own == kind and (same_token or not (closed or position in _OPENING))
        if not goes_on or piece == pieces.count or pieces.first[piece]:
            if kind is not None:
                yield first, piece - 1, kind
            first, kind = piece, own
        closed = position in _CLOSING


class TokenClassifier:
    def __init__(self, name: str, threshold: float) -> None:
        transformers, folder = quiet_transformers(), _files(name)
        self._threshold, self._lock = threshold, Lock()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, local_files_only=True, split_special_tokens=True
        )
        self._model = load_transformer(folder, "AutoModelForTokenClassification")
        self._model.to(best_device())
        positions = getattr(self._model.config, "max_position_embeddings", _LONGEST_WINDOW) - 2
        self._window = min(self._tokenizer.model_max_length, positions, _LONGEST_WINDOW)

    def __call__(self, texts: Sequence[str]) -> list[list[Mention]]:
        return likeliest_mentions(texts, self._find)

    @torch.inference_mode()
    def _tagged_tokens(self, pieces: Pieces) -> tuple[Ints, Floats]:
        """Where each token ends, and its tags' probabilities in the window that has it nearest its middle."""
        starts = pieces.text_starts.tolist()
        with self._lock:  # The tokenizer changes its own settings for a call.
            windows = self._tokenizer(
                [pieces.text[start : end - 1] for start, end in pairwise(starts)],
                truncation=True, max_length=self._window, stride=self._window // 8, return_overflowing_tokens=True,
                return_offsets_mapping=True, padding=True, return_tensors="pt",
            )  # fmt: skip
        offsets = windows["offset_mapping"].numpy()
        masks, parts = windows["attention_mask"].split(_WINDOWS_AT_ONCE), []
        for ids, mask in zip(windows["input_ids"].split(_WINDOWS_AT_ONCE), masks, strict=True):
            used, device = mask.any(0), self._model.device
            logits = self._model(input_ids=ids[:, used].to(device), attention_mask=mask[:, used].to(device)).logits
            parts.append(logits.float().softmax(-1).cpu()[mask[:, used] > 0].numpy())
        shown = windows["attention_mask"].numpy() > 0
        margins = np.minimum(shown.cumsum(1), shown[:, ::-1].cumsum(1)[:, ::-1])[shown]
        shifts = pieces.text_starts[windows["overflow_to_sample_mapping"].numpy()]
        token_starts, ends = (offsets + shifts[:, None, None])[shown].T
        order = np.lexsort((-margins, ends))
        order = order[(token_starts < ends)[order]]
        order = order[np.diff(ends[order], prepend=-1) > 0]
        return ends[order], np.concatenate(parts)[order]

    def _find(self, pieces: Pieces) -> Found:
        ends, probabilities = self._tagged_tokens(pieces)
        if not len(ends):
            return
        tokens = np.minimum(np.searchsorted(ends, pieces.starts, "right"), len(ends) - 1)
        names = self._model.config.id2label
        labels = [names[tag] for tag in probabilities[tokens].argmax(1).tolist()]
        outside = [tag for tag, label in names.items() if label == "O"]
        in_name, letters = 1 - probabilities[tokens][:, outside].sum(1), pieces.counted(str.isalpha)
        for first, last, kind in decode(pieces, tokens, labels):
            while last > first and pieces.kinds[last] == PUNCTUATION and tokens[last] == tokens[last - 1]:
                last -= 1
            probability = float(in_name[first : last + 1].mean())
            if probability >= self._threshold and letters[first : last + 1].any():
                number, start, end = (int(bound[0]) for bound in pieces.characters(*np.array([[first], [last]])))
                yield number, Mention(start, end, kind, probability=probability)
