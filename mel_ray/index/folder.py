"""An index on disk: immutable shards and a model, listed by a manifest that is swapped last."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from mel_ray.data.manifests import check_files, read_manifest
from mel_ray.data.ragged import Ints
from mel_ray.data.storage import Location
from mel_ray.index.shard import Shard
from mel_ray.model import Model

SHARDS, MODELS, REMOVED, WORK, REJECTS = "shards", "models", "removed", "_work", "_rejects.jsonl"


@dataclass(frozen=True)
class IndexVersion:
    """The index as one manifest describes it. Later updates do not change what this reads."""

    place: Location
    manifest: dict[str, Any]

    @classmethod
    def current(cls, place: Location) -> "IndexVersion":
        return cls(place, read_manifest(place, "index"))

    @property
    def shards(self) -> list[dict[str, Any]]:
        entries: list[dict[str, Any]] = self.manifest["shards"]
        return entries

    @property
    def model_place(self) -> Location:
        return self.place / MODELS / self.manifest["model"]

    def model(self) -> Model:
        return Model.load(self.model_place)

    def shard_bytes(self) -> list[int]:
        return [sum(entry["files"].values()) for entry in self.shards]

    def _check_shard(self, entry: dict[str, Any]) -> Location:
        folder = self.place / SHARDS / entry["name"]
        check_files(folder, entry["files"], "mel-ray index")
        return folder

    def check(self) -> None:
        for entry in self.shards:
            self._check_shard(entry)
        model = read_manifest(self.model_place, "model")
        check_files(self.model_place / model["folder"], model["files"], "mel-ray index")

    def removed_rows(self, number: int) -> Ints:
        name = self.shards[number]["removed"]
        rows: Ints = np.load(io.BytesIO((self.place / REMOVED / name).read_bytes())) if name else np.empty(0, np.int64)
        return rows

    def open_shard(self, number: int) -> Shard:
        entry = self.shards[number]
        return Shard(self._check_shard(entry).on_this_node(), entry, self.removed_rows(number))
