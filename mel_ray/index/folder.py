"""An index on disk: immutable shards and a model, listed by a manifest that is swapped last."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mel_ray.index.manifest import MODELS, REMOVED, SHARDS, IndexManifest, ShardEntry, SharedSearch
from mel_ray.index.shard import Shard
from mel_ray.index.vectors.search import VectorSearch
from mel_ray.model.folder import Model
from mel_ray.model.manifest import ModelManifest
from mel_ray.names.name_model import DIMENSIONS
from mel_ray.ragged import Ints
from mel_ray.storage.location import Location
from mel_ray.storage.manifests import check_files


@dataclass(frozen=True)
class IndexVersion:
    """The index as one manifest describes it. Later updates do not change what this reads."""

    place: Location
    manifest: IndexManifest

    @classmethod
    def current(cls, place: Location) -> "IndexVersion":
        return cls(place, IndexManifest.read(place))

    @property
    def shards(self) -> list[ShardEntry]:
        return self.manifest.shards

    @property
    def model_place(self) -> Location:
        return self.place / MODELS / self.manifest.model

    def model(self) -> Model:
        return Model.load(self.model_place)

    @property
    def vectors(self) -> int:
        """Of names, near enough."""
        return sum(entry.files["spellings.npy"] for entry in self.shards) // DIMENSIONS

    def shard_bytes(self) -> list[int]:
        return [sum(entry.files.values()) for entry in self.shards]

    @property
    def total_bytes(self) -> int:
        """With the shared search."""
        return sum(size for entry in self.manifest.folders() for size in entry.files.values())

    def _checked(self, entry: ShardEntry | SharedSearch) -> Location:
        folder = self.place / SHARDS / entry.name
        check_files(folder, entry.files, "mel-ray index")
        return folder

    def check(self) -> None:
        for entry in self.manifest.folders():
            self._checked(entry)
        model = ModelManifest.read(self.model_place)
        check_files(self.model_place / model.folder, model.files, "mel-ray index")

    def removed_rows(self, number: int) -> Ints:
        name = self.shards[number].removed
        rows: Ints = np.load(io.BytesIO((self.place / REMOVED / name).read_bytes())) if name else np.empty(0, np.int64)
        return rows

    def open_shard(self, number: int) -> Shard:
        entry = self.shards[number]
        return Shard(self._checked(entry).on_this_node(), entry, self.removed_rows(number))

    def open_shared(self, shard_folders: Sequence[Path]) -> dict[str, VectorSearch]:
        """By kind. With the shards' folders on this node, a GPU can search their vectors instead."""
        if (shared := self.manifest.shared) is None:
            return {}
        folder, own = self._checked(shared).on_this_node(), shard_folders[: shared.shards]
        return {
            kind: VectorSearch(folder / f"{kind}.faiss", search.params, tuple(one / f"{kind}.npy" for one in own))
            for kind, search in shared.search.items()
        }
