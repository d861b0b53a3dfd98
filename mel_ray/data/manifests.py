"""The manifest that finishes every stored folder, and the fingerprints in it."""

import json
from collections.abc import Mapping
from typing import Any

import xxhash

from mel_ray import __version__
from mel_ray.data.storage import Location
from mel_ray.errors import MelRayError

MANIFEST = "_manifest.json"
FORMAT_VERSION = 1
_WRITTEN_BY = {"index": "mel-ray index", "shards": "mel-ray index", "model": "mel-ray train", "links": "mel-ray link"}


def fingerprint(*values: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(values, sort_keys=True).encode())


def write_json(file: Location, content: Any) -> None:
    file.write_bytes(json.dumps(content, indent=1).encode())


def read_json(file: Location) -> Any:
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise MelRayError(f"{file} is damaged ({error}). Restore it, or write its folder anew.") from None


def write_manifest(folder: Location, kind: str, content: Mapping[str, Any]) -> None:
    write_json(folder / MANIFEST, {**content, "kind": kind, "format": FORMAT_VERSION, "written_by": __version__})


def is_finished(folder: Location) -> bool:
    return folder.is_folder() and (folder / MANIFEST).exists()


def read_manifest(folder: Location, kind: str) -> dict[str, Any]:
    command = _WRITTEN_BY[kind]
    if not folder.exists():
        raise MelRayError(f"{folder} does not exist. Check the path, or create it with `{command}`.")
    if not is_finished(folder):
        raise MelRayError(
            f"{folder} has no {MANIFEST}, so it is unfinished or not what `{command}` writes. "
            f"Run `{command}` again to finish it."
        )
    manifest: dict[str, Any] = read_json(folder / MANIFEST)
    if manifest.get("kind") != kind:
        raise MelRayError(f"{folder} holds {manifest.get('kind')!r}, not {kind!r}. Name a folder from `{command}`.")
    if manifest["format"] > FORMAT_VERSION:
        raise MelRayError(
            f"{folder} has format {manifest['format']}, and mel-ray {__version__} reads up to {FORMAT_VERSION}. "
            f"Upgrade to mel-ray {manifest['written_by']} or later."
        )
    return manifest


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """The settings that differ, with both values; empty if none does."""
    changed = [key for key in wanted if stored.get(key) != wanted[key]]
    return "; ".join(f"{key} was {stored.get(key)!r} and is now {wanted[key]!r}" for key in changed)


def check_files(folder: Location, sizes: Mapping[str, int], command: str) -> None:
    found = folder.file_sizes()
    for name, size in sizes.items():
        if found.get(name) != size:
            fault = f"truncated or changed ({found[name]:,} bytes, not {size:,})" if name in found else "missing"
            raise MelRayError(f"{folder / name} is {fault}. Copy the whole folder again, or run `{command}` again.")
