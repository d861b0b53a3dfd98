"""Building one compressed index over the vectors of all shards, so that a search costs the same for any number.

It is trained on a sample, each shard's vectors are compressed by themselves, and the parts are joined.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import faiss
import numpy as np

from mel_ray.index.manifest import CompressedSearch
from mel_ray.index.shard_writer import ShardPlan
from mel_ray.index.vectors import writer
from mel_ray.index.vectors.quantised import Vectors, add_codes
from mel_ray.storage.location import Location

# The sample comes from this many times as many entities, spread over the whole input.
_SPREAD = 2


class Part(NamedTuple):
    file: Location
    vectors: int
    nearest: writer.Nearest


def _write(index: Any, file: Location) -> None:
    with file.writing() as path:
        faiss.write_index(index, str(path))


def _read(file: Location) -> Any:
    return faiss.deserialize_index(np.frombuffer(file.read_bytes(), np.uint8))


@dataclass(frozen=True)
class SharedBuild:
    folder: Location
    lists: int

    @property
    def work(self) -> Location:
        return self.folder / "parts"

    def sample_of(self, plans: Sequence[ShardPlan]) -> ShardPlan:
        slices, entities = [piece for plan in plans for piece in plan.slices], sum(plan.entities for plan in plans)
        step = max(1, entities // (_SPREAD * writer.SAMPLE_PER_LIST * self.lists))
        return replace(plans[0], slices=slices[::step])

    def train(self, sample: ShardPlan, kind: str) -> tuple[str, Vectors]:
        """Gives the queries to tune with."""
        index, queries = writer.trained_index(sample.codes(kind), self.lists)
        _write(index, self.work / kind)
        return kind, queries

    def compress(self, queries: dict[str, Vectors], plan: ShardPlan) -> tuple[str, dict[str, Part]]:
        parts = {}
        for kind in queries:
            add_codes(index := _read(self.work / kind), codes := plan.codes(kind))
            _write(index, file := self.work / f"{kind}-{plan.folder.name}")
            parts[kind] = Part(file, len(codes), writer.exact_nearest(codes, queries[kind]))
        return plan.folder.name, parts

    def join(self, given: tuple[str, Vectors, Sequence[Part]]) -> tuple[str, CompressedSearch]:
        kind, queries, parts = given
        index = _read(self.work / kind)
        for part in parts:
            index.merge_from(_read(part.file), index.ntotal)
        nearest = writer.nearest_of([part.nearest for part in parts], [part.vectors for part in parts])
        with (self.folder / f"{kind}.faiss").writing() as path:
            return kind, writer.write_compressed(index, path, queries, nearest)
