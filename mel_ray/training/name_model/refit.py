"""Refitting the name model: to the knowledge base's own names, and to the spellings of unlabelled text."""

import heapq
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mel_ray.hashes import hash_fraction, text_hashes
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.raw import Record
from mel_ray.io.scans import InputFiles, Scan
from mel_ray.linker import Linker
from mel_ray.model.folder import Model
from mel_ray.names.name_model import NameModel, Spelling
from mel_ray.progress import Meter
from mel_ray.records.documents import Document
from mel_ray.records.entities import unqualified
from mel_ray.settings import TrainSettings
from mel_ray.training.encoder.pool import entities_of
from mel_ray.training.name_model.fit import Pair, fit_name_model, name_pairs

log = logging.getLogger(__name__)

_MAX_NAME_PAIRS = 500_000
_DOCUMENTS_AT_ONCE, _ENOUGH_MENTIONS = 200, 50_000
_AGREED = 0.6
_MIN_PAIRS, _BATCH, _ROUNDS = 500, 256, 3


def _fitted(model: Model, pairs: Sequence[Pair], steps: int, seed: int) -> NameModel:
    name_model = NameModel.load(model.name_model)
    fit_name_model(name_model, pairs, steps=steps, batch_size=_BATCH, learning_rate=5e-4, seed=seed)
    return name_model.cpu()


def learn_known_names(
    scan: Scan, kb: InputFiles, model: Model, labelled: frozenset[str], settings: TrainSettings, file: Path
) -> Model:
    """Labelled entities are left out, or the ranker would trust the name model more than new names deserve."""

    def pairs_of(chunk: list[Record]) -> list[tuple[float, Pair]]:
        entities = (entity for entity in entities_of(chunk, kb.options) if entity.id not in labelled)
        return [(hash_fraction(entity.id, settings.seed), pair) for entity in entities for pair in name_pairs(entity)]

    drawn = heapq.nsmallest(_MAX_NAME_PAIRS, (pair for pairs in scan(kb, pairs_of) for pair in pairs))
    if not drawn:
        log.warning("The name model stays as it is: no unlabelled entity has `names` in another language.")
        return model
    _fitted(model, [pair for _, pair in drawn], settings.name_model_steps, settings.seed).save(file)
    return replace(model, name_model=file)


def _names(index: ShardedIndex, ids: Sequence[str]) -> dict[str, str]:
    table = index.describe(np.sort(index.find(text_hashes(ids))), ("id", "name"))
    return dict(zip(table["id"].to_pylist(), map(unqualified, table["name"].to_pylist()), strict=True))


def agreed_spellings(links: pa.Table, index: ShardedIndex) -> list[Pair]:
    """Pairs each surface with the name that its mentions mostly link to, repeated log2(its count) times."""
    names = _names(index, pc.unique(pc.struct_field(pc.list_flatten(links["candidates"]), "entity_id")).to_pylist())
    votes: defaultdict[Spelling, Counter[str]] = defaultdict(Counter)
    seen: Counter[Spelling] = Counter()
    for row in links.select(["mention", "candidates"]).to_pylist():
        seen[written := Spelling.of(row["mention"])] += 1
        for candidate in row["candidates"]:
            votes[written][names[candidate["entity_id"]]] += candidate["score"]
    pairs = []
    for written, votes_by_name in votes.items():
        name, expected = votes_by_name.most_common(1)[0]
        if expected >= _AGREED * seen[written] and written.roman and (known := Spelling.of(name)).roman:
            pairs += [(written, known)] * seen[written].bit_length()
    return pairs


def learn_target_spellings(linker: Linker, documents: Sequence[Document], seed: int) -> NameModel | None:
    """Self-training: context and priors settle links that spelling alone would not, and those teach the spelling."""
    if not documents:
        return None
    links, meter = [], Meter("target mentions linked")
    for start in range(0, len(documents), _DOCUMENTS_AT_ONCE):
        links.append(linker.link_documents(documents[start : start + _DOCUMENTS_AT_ONCE]))
        meter.add(len(links[-1]))
        if sum(map(len, links)) >= _ENOUGH_MENTIONS:
            break
    pairs = agreed_spellings(pa.concat_tables(links), linker.index)
    if len(set(pairs)) < _MIN_PAIRS:
        return None
    return _fitted(linker.model, pairs, _ROUNDS * len(pairs) // _BATCH, seed)
