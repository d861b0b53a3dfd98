"""The manifest that finishes every stored folder, and the fingerprints in it."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import xxhash
from pydantic import BaseModel, ConfigDict, ValidationError

from mel_ray import __version__
from mel_ray.errors import MelRayError
from mel_ray.storage.location import Location

MANIFEST, JOB = "_manifest.json", "_job.json"

Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
"""From a manifest's fields in one format version to those of the next."""


def fingerprint(*values: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(values, sort_keys=True).encode())


def write_json(file: Location, content: Any) -> None:
    file.write_bytes(json.dumps(content, indent=1).encode())


def read_json(file: Location) -> Any:
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise MelRayError(f"{file} is damaged ({error}). Restore it, or write its folder anew.") from None


def is_finished(folder: Location) -> bool:
    return folder.is_folder() and (folder / MANIFEST).exists()


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Manifest(Stored):
    """Written last, so a folder without one is unfinished. Each kind of folder has its own format version."""

    kind: ClassVar[str]
    command: ClassVar[str]
    upgrades: ClassVar[Sequence[Upgrade]] = ()
    """The first takes version 1 to 2. Adding one raises the version."""

    @classmethod
    def version(cls) -> int:
        return len(cls.upgrades) + 1

    def write(self, folder: Location) -> None:
        header = {"kind": self.kind, "format": self.version(), "written_by": __version__}
        write_json(folder / MANIFEST, self.model_dump(mode="json") | header)

    @classmethod
    def read(cls, folder: Location) -> Self:
        """An older format is upgraded in memory, so the folder need not be writable."""
        if not folder.exists():
            raise MelRayError(f"{folder} does not exist. Check the path, or create it with `{cls.command}`.")
        if not is_finished(folder):
            raise MelRayError(
                f"{folder} has no {MANIFEST}, so it is unfinished or not what `{cls.command}` writes. "
                f"Run `{cls.command}` again to finish it."
            )
        fields = read_json(folder / MANIFEST)
        if (kind := fields.pop("kind", None) if isinstance(fields, dict) else None) != cls.kind:
            raise MelRayError(f"{folder} holds {kind!r}, not {cls.kind!r}. Name a folder from `{cls.command}`.")
        try:
            version, written_by = fields.pop("format"), fields.pop("written_by")
            if version > cls.version():
                raise MelRayError(
                    f"{folder} has format {version}, and mel-ray {__version__} reads up to {cls.version()}. "
                    f"Upgrade to mel-ray {written_by} or later."
                )
            for upgrade in cls.upgrades[version - 1 :]:
                fields = upgrade(fields)
            return cls.model_validate(fields)
        except (KeyError, ValidationError) as error:
            raise MelRayError(
                f"{folder / MANIFEST} is damaged: {error}\nRestore it, or write its folder anew."
            ) from None


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """The settings that differ, with both values; empty if none does. An older release may not have stored all."""
    changed = [key for key in wanted if key in stored and stored[key] != wanted[key]]
    return "; ".join(f"{key} was {stored[key]!r} and is now {wanted[key]!r}" for key in changed)


def check_files(folder: Location, sizes: Mapping[str, int], command: str) -> None:
    found = folder.file_sizes()
    for name, size in sizes.items():
        if found.get(name) != size:
            fault = f"truncated or changed ({found[name]:,} bytes, not {size:,})" if name in found else "missing"
            raise MelRayError(f"{folder / name} is {fault}. Copy the whole folder again, or run `{command}` again.")
