"""A model: an encoder, a name model, a ranker and priors, and the folder that holds them."""

import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mel_ray.data.manifests import check_files, fingerprint, is_finished, read_manifest, write_manifest
from mel_ray.data.storage import Location
from mel_ray.dense.folders import copy_encoder_files, stored_reading
from mel_ray.dense.hub import model_files
from mel_ray.errors import MelRayError
from mel_ray.settings import DEFAULT_MODEL, FAST_MODEL, NO_ENCODER

SHIPPED = Path(__file__).parent / "weights"
RUNS = "_runs"
_ENCODER, _SPELLING, _RANKER, _PRIORS = "encoder", "spelling.safetensors", "ranker.safetensors", "priors.safetensors"
_SHIPPED_RANKERS = {DEFAULT_MODEL: "labse", FAST_MODEL: "minilm", NO_ENCODER: "names"}
_RANKERS_BY_WEIGHTS = {"c97906a6dd8ce24b": "labse", "312b19a4fece4e4a": "minilm"}


def _file_hash(file: Path | None) -> str | None:
    return Location.of(file).content_hash() if file else None


def _hashes_in(folder: Path) -> dict[str, str | None]:
    files = (file for file in sorted(folder.rglob("*")) if file.suffix in (".json", ".safetensors", ".bin"))
    return {str(file.relative_to(folder)): _file_hash(file) for file in files}


def _folder_id(hashes: dict[str, str | None]) -> dict[str, str]:
    return {"hash": fingerprint(list(hashes.items()))}


def _ranker_for(hashes: dict[str, str | None]) -> str:
    """A whole copy of a documented encoder links as the one from the hub does."""
    weights = hashes.get("model.safetensors")
    return _RANKERS_BY_WEIGHTS.get(weights, "any") if weights and "modules.json" in hashes else "any"


@dataclass(frozen=True, kw_only=True)
class Model:
    """Its files are on this node."""

    encoder: dict[str, str] | None
    """A hub model's `name` and `revision`, or the `hash` of the one in `encoder_folder`."""
    encoder_folder: Path | None = None
    spelling: Path
    ranker: Path
    priors: Path | None = None

    @classmethod
    def named(cls, name: str) -> "Model":
        """What `--model` accepts: a trained model, a Hugging Face name or folder, or "none"."""
        place = Location.of(name)
        if name != NO_ENCODER and place.exists():
            if is_finished(place) or (place / RUNS).exists():
                return cls.load(place)
            folder = model_files(str(place.on_this_node(fingerprint(place.file_sizes()))))
            hashes = _hashes_in(folder)
            return cls._untrained(_folder_id(hashes), folder, _ranker_for(hashes))
        if not place.is_local or name.startswith(("/", ".", "~")):
            raise MelRayError(f"The model folder {place} does not exist. Check the path.")
        name = next((known for known in _SHIPPED_RANKERS if known == f"sentence-transformers/{name}"), name)
        encoder = None if name == NO_ENCODER else {"name": name, "revision": model_files(name).name}
        return cls._untrained(encoder, None, _SHIPPED_RANKERS.get(name, "any"))

    @classmethod
    def _untrained(cls, encoder: dict[str, str] | None, folder: Path | None, ranker: str) -> "Model":
        weights = SHIPPED / f"ranker-{ranker}.safetensors"
        return cls(encoder=encoder, encoder_folder=folder, spelling=SHIPPED / _SPELLING, ranker=weights)

    @classmethod
    def load(cls, place: Location) -> "Model":
        manifest = read_manifest(place, "model")
        check_files(place / manifest["folder"], manifest["files"], "mel-ray train` or `mel-ray index")
        folder = (place / manifest["folder"]).on_this_node()
        return cls(
            encoder=manifest["encoder"],
            encoder_folder=folder / _ENCODER if (folder / _ENCODER).exists() else None,
            spelling=folder / _SPELLING,
            ranker=folder / _RANKER,
            priors=folder / _PRIORS if (folder / _PRIORS).exists() else None,
        )

    def with_encoder(self, folder: Path) -> "Model":
        return replace(self, encoder=_folder_id(_hashes_in(folder)), encoder_folder=folder)

    def encoder_files(self) -> Path | None:
        if self.encoder is None or self.encoder_folder is not None:
            return self.encoder_folder
        return model_files(self.encoder["name"], self.encoder["revision"])

    def retrieves_by_context(self) -> bool:
        return self.encoder_folder is not None and stored_reading(self.encoder_folder).trained

    @property
    def encoder_id(self) -> str:
        return "@".join(self.encoder[key] for key in sorted(self.encoder)) if self.encoder else NO_ENCODER

    @property
    def spelling_id(self) -> str:
        return Location.of(self.spelling).content_hash()

    def fingerprint(self) -> str:
        return fingerprint(self.encoder_id, *map(_file_hash, (self.spelling, self.ranker, self.priors)))

    def save(self, place: Location, **record: Any) -> None:
        """The files go under their fingerprint and the manifest last, so a model that was here stays whole."""
        name = f"weights-{self.fingerprint()}"
        with tempfile.TemporaryDirectory() as scratch:
            for file, copy in ((self.spelling, _SPELLING), (self.ranker, _RANKER), (self.priors, _PRIORS)):
                if file is not None:
                    shutil.copyfile(file, Path(scratch, copy))
            if self.encoder_folder is not None:
                copy_encoder_files(self.encoder_folder, Path(scratch, _ENCODER), weights=True)
            files = Location.of(scratch).file_sizes()
            Location.of(scratch).copy_folder_to(place / name)
        write_manifest(place, "model", {"encoder": self.encoder, "folder": name, "files": files, **record})
        for older in place.names():
            if older.startswith("weights-") and older != name:
                (place / older).delete()
