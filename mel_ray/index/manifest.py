"""What an index's manifest says, and the names in its folder."""

from typing import Literal

from mel_ray.index.vectors.search import SearchParams
from mel_ray.settings import Precision, Search
from mel_ray.storage.manifests import Manifest, Stored

SHARDS, MODELS, REMOVED, WORK, REJECTS = "shards", "models", "removed", "_work", "_rejects.jsonl"
ENTITIES = "entities.arrow"


class ExactSearch(Stored):
    type: Literal["Flat"] = "Flat"
    probes: Literal[0] = 0
    recall_at_100: float = 1.0

    @property
    def params(self) -> None:
        return None


class CompressedSearch(Stored):
    type: str
    """FAISS's factory string."""
    probes: int
    depth: int
    recall_at_100: float

    @property
    def params(self) -> SearchParams:
        return SearchParams(self.probes, self.depth)


class ShardEntry(Stored):
    name: str
    entities: int
    names: int
    search: dict[str, ExactSearch | CompressedSearch]
    """By the kind of vector."""
    files: dict[str, int]
    """Their sizes."""
    removed: str | None = None
    """The file that lists the rows which updates took out."""


class BuildSettings(Stored):
    encoding: str
    columns: dict[str, str]
    precision: Precision
    shards: int | None
    search: Search


class BuiltShards(Stored):
    entities: int
    rejected: int
    shards: list[ShardEntry]


class IndexManifest(Manifest, BuiltShards):
    kind = "index"
    command = "mel-ray index"

    fingerprint: str
    """Of all that decides the links. An update changes it."""
    inputs: dict[str, str]
    """Each file's hash."""
    settings: BuildSettings
    model: str
    encoder: str
    updates: int = 0


class CachedShards(Manifest):
    """Finished shards in a `vector_cache`."""

    kind = "shards"
    command = "mel-ray index"

    content: BuiltShards
