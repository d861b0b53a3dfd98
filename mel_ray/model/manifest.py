"""What a model's manifest says."""

from typing import Any

from pydantic import Field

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


def _without_the_start(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 fingerprinted the starting model with its shipped weights, which differ between releases."""
    return fields | {"training": {key: value for key, value in fields.get("training", {}).items() if key != "model"}}


class ModelManifest(Manifest):
    kind = "model"
    command = "mel-ray train"
    upgrades = (_without_the_start,)

    encoder: HubEncoder | StoredEncoder | None
    folder: str = Field(pattern=r"^weights-[0-9a-f]+$")
    files: dict[str, int]
    """Their sizes."""
    training: dict[str, Any] = {}
    """The settings of `train`, and its inputs' fingerprints."""
    report: list[str] = []
