"""What an index's manifest says, and the names in its folder."""

from typing import Any, Literal, NamedTuple

from mel_ray.settings import Precision, Search
from mel_ray.storage.manifests import Manifest, Stored

SHARDS, MODELS, REMOVED, WORK, REJECTS = "shards", "models", "removed", "_work", "_rejects.jsonl"
ENTITIES, DUPLICATES = "entities.arrow", "_duplicates.csv"
RECALL_AT = 100


class SearchParams(NamedTuple):
    """Of a compressed index, for the `RECALL_AT` nearest vectors."""

    probes: int
    """Inverted lists searched."""
    depth: int
    """Hits that are re-scored for each one wanted."""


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
    """By the kind of vector. It is empty where the shard has a shared search."""
    files: dict[str, int]
    """Their sizes."""
    removed: str | None = None
    """The file that lists the rows which updates took out."""


class SharedSearch(Stored):
    """One index over the vectors of the first few shards."""

    name: str
    """Of its folder, which lies beside theirs."""
    vectors: dict[str, list[int]]
    """By kind: how many each of those shards has."""
    search: dict[str, CompressedSearch]
    files: dict[str, int]

    @property
    def shards(self) -> int:
        return len(self.vectors["spellings"])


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
    shared: SharedSearch | None = None
    columns: list[str] = []
    """All that the inputs had."""
    further: list[str] | None = None
    """The further columns that it holds. Version 1 kept none."""
    sizes: list[tuple[str, int]] = []
    """How many entities each input gave, in their order."""
    unreadable_popularities: int = 0

    def folders(self) -> list[ShardEntry | SharedSearch]:
        """Those in `SHARDS`."""
        return [*self.shards, *filter(None, [self.shared])]


def _with_defaults(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 2 only adds fields, and a record of what the folder holds."""
    return fields


class IndexManifest(Manifest, BuiltShards):
    kind = "index"
    command = "mel-ray index"
    upgrades = (_with_defaults,)

    fingerprint: str
    """Of all that decides the links. An update changes it."""
    inputs: dict[str, str]
    """Each file's hash."""
    settings: BuildSettings
    model: str
    encoder: str
    updates: int = 0
    history: list[str] = []
    """The fingerprints that it had before its updates."""
    duplicates: int = 0
    """How many entities seem to be in two sources."""

    def updates_at(self, fingerprint: str) -> int | None:
        """How many updates it had had with that fingerprint; None if it never had it."""
        versions = [*self.history, self.fingerprint]
        return self.updates - versions[::-1].index(fingerprint) if fingerprint in versions else None

    def paths(self) -> list[str]:
        """All that it lists, relative to the folder."""
        shards = [f"{SHARDS}/{entry.name}" for entry in self.folders()]
        removed = [f"{REMOVED}/{entry.removed}" for entry in self.shards if entry.removed]
        reports = [name for name, count in ((REJECTS, self.rejected), (DUPLICATES, self.duplicates)) if count]
        return [*shards, *removed, f"{MODELS}/{self.model}", *reports]


class CachedShards(Manifest):
    """Finished shards in a `vector_cache`."""

    kind = "shards"
    command = "mel-ray index"
    upgrades = (_with_defaults,)

    content: BuiltShards
