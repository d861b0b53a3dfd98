"""What a links folder's manifest says."""

from typing import Any

from mel_ray.storage.manifests import Manifest


class LinksManifest(Manifest):
    kind = "links"
    command = "mel-ray link"

    settings: dict[str, Any]
    index: str
    inputs: dict[str, str]
    counts: dict[str, int]
