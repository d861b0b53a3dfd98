"""Candidates and the encoder's vectors, kept on disk so that a fit or an experiment takes seconds."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from mel_ray.candidates.batch import Candidates
from mel_ray.candidates.priors import Priors
from mel_ray.encoder.encoder import Encoder
from mel_ray.hashes import hash_fraction, text_hash, text_hashes
from mel_ray.index.sharded import ShardedIndex
from mel_ray.linker import Linker
from mel_ray.model.folder import Model
from mel_ray.ragged import Halves
from mel_ray.records.batches import mention_batches
from mel_ray.records.fields import NIL
from mel_ray.records.spans import Span
from mel_ray.settings import LinkOptions
from mel_ray.storage.location import Location
from mel_ray.training.augmentation import respelled
from mel_ray.training.ranker.fit import TrainingBatch
from mel_ray.training.ranker.folds import folds_with_priors
from recipes.labelled_sets import LabelledSet
from recipes.workspace import ENCODERS, Workspace

_NIL_SHARE = 0.25
# Where a match is as hard to see as no match, the survey cannot find the rate. Few such corpora have many NILs.
_NIL_SHARES = {"translated": 0.17, "cognates": 0.08}
_MAX_NIL_WEIGHT = 5


class CachingEncoder:
    """Encodes each name and each mention once, however many sets and fits ask for it."""

    def __init__(self, encoder: Encoder, file: Location) -> None:
        self._encoder, self._file, self.config = encoder, file, encoder.config
        self._vectors: dict[Any, Halves] = pickle.loads(file.read_bytes()) if file.exists() else {}

    def names(self, names: Sequence[str]) -> Tensor:
        if new := [name for name in dict.fromkeys(names) if name not in self._vectors]:
            self._vectors |= dict(zip(new, self._encoder.names(new).half().cpu().numpy(), strict=True))
        return torch.from_numpy(np.stack([self._vectors[name] for name in names]))

    def mentions(self, texts: Sequence[str], spans: Sequence[Sequence[Span]]) -> tuple[Tensor, ...]:
        hashed = list(zip(map(text_hash, texts), spans, strict=True))
        new = [[span for span in wanted if (text, span) not in self._vectors] for text, wanted in hashed]
        if keys := [(text, span) for (text, _), missing in zip(hashed, new, strict=True) for span in missing]:
            vectors = torch.stack(self._encoder.mentions(texts, new), 1).half().cpu().numpy()
            self._vectors |= dict(zip(keys, vectors, strict=True))
        both = np.stack([self._vectors[text, span] for text, wanted in hashed for span in wanted])
        return torch.from_numpy(both).unbind(1)

    def save(self) -> None:
        self._file.write_bytes(pickle.dumps(self._vectors))


def _without_some(candidates: Candidates, share: float) -> Candidates:
    """As if the knowledge base lacked this share of its entities, where they are the answer."""
    gone = [bool(mention.entity) and hash_fraction(str(mention.entity)) < share for mention in candidates.mentions]
    labels = text_hashes(mention.entity or "" for mention in candidates.mentions)
    dropped = np.array(gone)[candidates.mention_index] & (
        candidates.column("id_hash") == labels[candidates.mention_index]
    )
    mentions = [
        mention._replace(entity=NIL) if is_gone else mention
        for mention, is_gone in zip(candidates.mentions, gone, strict=True)
    ]
    return replace(candidates.only(~dropped), mentions=mentions)


class CandidateCache:
    """For one encoder. Its pickles are this program's own scratch files."""

    def __init__(self, space: Workspace, encoder: str) -> None:
        self.space, self._name, self._model = space, encoder, Model.named(ENCODERS[encoder])
        self._folder = Location.of(space.work / "ranker-data" / encoder)
        loaded = self._model.load_encoder("auto")
        self._encoder = CachingEncoder(loaded, self._folder / "vectors.pickle") if loaded else None
        self._linkers: dict[tuple[str, tuple[str, ...]], Linker] = {}

    def _linker(self, kb: str, hidden: tuple[str, ...]) -> Linker:
        if (kb, hidden) not in self._linkers:
            index = ShardedIndex.mapped(self.space.index(kb, self._name), text_hashes(hidden))
            self._linkers[kb, hidden] = Linker(self._model, index, LinkOptions(), cast(Encoder, self._encoder))
        return self._linkers[kb, hidden]

    def batches(self, labelled: LabelledSet, priors: Priors | None = None) -> list[TrainingBatch]:
        linker, file = self._linker(labelled.kb, labelled.hidden), self._folder / f"{labelled.name}.pickle"
        if not file.exists():
            folds = folds_with_priors(labelled.documents) if labelled.with_priors else [(labelled.documents, priors)]
            gathered = [
                linker.candidates(batch, counted)
                for documents, counted in folds
                for batch in mention_batches(respelled(documents, 0) if labelled.respelled else documents)
            ]
            file.write_bytes(pickle.dumps(gathered))
        gathered = [_without_some(each, labelled.dropped_share) for each in pickle.loads(file.read_bytes())]
        labels = {
            (each.documents[number].id, surface.native): mention.entity
            for each in gathered
            for number, surface, mention in zip(each.document_index, each.surfaces, each.mentions, strict=True)
            if mention.entity
        }
        nil = sum(label == NIL for label in labels.values())
        known = len(labels) - nil
        share = _NIL_SHARES.get(labelled.kind, _NIL_SHARE)
        nil_weight = min(share / (1 - share) * known / nil, _MAX_NIL_WEIGHT) if nil and known else 1.0
        weight = labelled.weight / (known + nil * nil_weight)
        return [
            TrainingBatch(linker=linker, candidates=each, weight=weight, nil_weight=nil_weight) for each in gathered
        ]

    def save(self) -> None:
        if self._encoder:
            self._encoder.save()
