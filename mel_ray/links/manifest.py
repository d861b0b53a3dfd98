"""What a links folder's manifest says."""

from typing import Any

from mel_ray.storage.manifests import Manifest


def _without_inputs(fields: dict[str, Any]) -> dict[str, Any]:
    """The ledger has them. `version_1.py` makes one when the folder is next written to."""
    return {key: value for key, value in fields.items() if key != "inputs"}


class LinksManifest(Manifest):
    kind = "links"
    command = "mel-ray link"
    upgrades = (_without_inputs,)

    settings: dict[str, Any]
    index: str
    counts: dict[str, int]
