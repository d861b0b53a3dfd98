"""What a model's manifest says."""

from typing import Any

from mel_ray.storage.manifests import Manifest, Stored


class HubEncoder(Stored):
    """A pretrained encoder, which each machine downloads."""

    name: str
    revision: str

    @property
    def id(self) -> str:
        return f"{self.name}@{self.revision}"


class StoredEncoder(Stored):
    """An encoder whose files are in the model's folder."""

    hash: str

    @property
    def id(self) -> str:
        return self.hash


class ModelManifest(Manifest):
    kind = "model"
    command = "mel-ray train"

    encoder: HubEncoder | StoredEncoder | None
    folder: str
    files: dict[str, int]
    """Their sizes."""
    training: dict[str, Any] = {}
    """The settings of `train`, and its inputs' fingerprints."""
    report: list[str] = []
