"""A model: an encoder, a name model, a ranker and priors, and the folder that holds them."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Condition
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from mel_ray.encoder.encoder import Encoder
from mel_ray.encoder.folders import check_usable, copy_encoder_files, load_for_inference, stored_config
from mel_ray.errors import MelRayError
from mel_ray.hardware import best_device, choose_dtype
from mel_ray.int8.products import best_library
from mel_ray.model.hub import model_files
from mel_ray.model.manifest import HubEncoder, ModelManifest, StoredEncoder
from mel_ray.names.int8 import Int8NameModel
from mel_ray.names.name_model import NameModel
from mel_ray.settings import DEFAULT_MODEL, FAST_MODEL, NO_ENCODER, Precision
from mel_ray.storage.location import Location
from mel_ray.storage.manifests import check_files, fingerprint, is_finished

SHIPPED = Path(__file__).parent / "weights"
RUNS, _VECTORS = "_runs", "_vectors"
_ENCODER, _NAME_MODEL, _RANKER, _PRIORS = "encoder", "spelling.safetensors", "ranker.safetensors", "priors.safetensors"
_DETECTOR = "detector.safetensors"


class _Shipped(NamedTuple):
    """The weights that go with an encoder."""

    ranker: str
    detector: str


_FOR_ANY = _Shipped("any", "names")
_BY_NAME = {
    DEFAULT_MODEL: _Shipped("any", "labse"),
    FAST_MODEL: _Shipped("minilm", "minilm"),
    NO_ENCODER: _Shipped("names", "names"),
}
_NAMES_BY_WEIGHTS = {"312b19a4fece4e4a": FAST_MODEL, "c97906a6dd8ce24b": DEFAULT_MODEL}


def _file_hash(file: Path | None) -> str | None:
    return Location.of(file).content_hash() if file else None


def _hashes_in(folder: Path) -> dict[str, str | None]:
    files = (file for file in sorted(folder.rglob("*")) if file.suffix in (".json", ".safetensors", ".bin"))
    return {str(file.relative_to(folder)): _file_hash(file) for file in files}


def _folder_id(hashes: dict[str, str | None]) -> StoredEncoder:
    return StoredEncoder(hash=fingerprint(list(hashes.items())))


def _name_of_copy(hashes: dict[str, str | None]) -> str:
    """A whole copy of a documented encoder links as the one from the hub does."""
    return _NAMES_BY_WEIGHTS.get(hashes.get("model.safetensors") or "", "") if "modules.json" in hashes else ""


def _shipped_detector(name: str) -> Path:
    return SHIPPED / f"detector-{_BY_NAME.get(name, _FOR_ANY).detector}.safetensors"


@dataclass(frozen=True, kw_only=True)
class Model:
    """Its files are on this node."""

    encoder: HubEncoder | StoredEncoder | None
    encoder_folder: Path | None = None
    name_model: Path
    ranker: Path
    priors: Path | None = None
    detector: Path

    @classmethod
    def named(cls, name: str) -> "Model":
        """What `--model` accepts: a trained model, a Hugging Face name or folder, or "none"."""
        place = Location.of(name)
        if name != NO_ENCODER and place.exists():
            if is_finished(place) or (place / RUNS).exists():
                return cls.load(place)
            folder = model_files(str(place.on_this_node(fingerprint(place.file_sizes()))))
            check_usable(folder, name)
            hashes = _hashes_in(folder)
            return cls._pretrained(_folder_id(hashes), folder, _name_of_copy(hashes))
        if not place.is_local or name.startswith(("/", ".", "~")):
            raise MelRayError(f"The model folder {place} does not exist. Check the path.")
        name = next((known for known in _BY_NAME if known == f"sentence-transformers/{name}"), name)
        encoder = None
        if name != NO_ENCODER:
            check_usable(folder := model_files(name), name)
            encoder = HubEncoder(name=name, revision=folder.name)
        return cls._pretrained(encoder, None, name)

    @classmethod
    def _pretrained(cls, encoder: HubEncoder | StoredEncoder | None, folder: Path | None, name: str) -> "Model":
        return cls(
            encoder=encoder,
            encoder_folder=folder,
            name_model=SHIPPED / _NAME_MODEL,
            ranker=SHIPPED / f"ranker-{_BY_NAME.get(name, _FOR_ANY).ranker}.safetensors",
            detector=_shipped_detector(name),
        )

    @classmethod
    def load(cls, place: Location) -> "Model":
        manifest = ModelManifest.read(place)
        check_files(place / manifest.folder, manifest.files, "mel-ray train` or `mel-ray index")
        folder = (place / manifest.folder).on_this_node()
        hub_name = manifest.encoder.name if isinstance(manifest.encoder, HubEncoder) else ""
        return cls(
            encoder=manifest.encoder,
            encoder_folder=folder / _ENCODER if (folder / _ENCODER).exists() else None,
            name_model=folder / _NAME_MODEL,
            ranker=folder / _RANKER,
            # Version 1 stored none.
            detector=folder / _DETECTOR if _DETECTOR in manifest.files else _shipped_detector(hub_name),
            priors=folder / _PRIORS if (folder / _PRIORS).exists() else None,
        )

    def with_encoder(self, folder: Path) -> "Model":
        return replace(self, encoder=_folder_id(_hashes_in(folder)), encoder_folder=folder)

    def encoder_files(self) -> Path | None:
        if isinstance(self.encoder, HubEncoder):
            return model_files(self.encoder.name, self.encoder.revision)
        return self.encoder_folder

    def load_encoder(self, precision: Precision) -> Encoder | None:
        return _loaded_encoder(self, precision) if self.encoder else None

    def load_name_model(self, precision: Precision) -> NameModel:
        return _loaded_name_model(self, precision == "float32")

    def vectors_in(self, place: Location) -> Location:
        """Where `train` leaves the knowledge base's vectors in a model's folder, so that `index` need not encode it."""
        return place / _VECTORS / fingerprint(self.encoder_id)

    def retrieves_by_context(self) -> bool:
        return self.encoder_folder is not None and stored_config(self.encoder_folder).trained

    @property
    def encoder_id(self) -> str:
        return self.encoder.id if self.encoder else NO_ENCODER

    @property
    def name_model_id(self) -> str:
        return Location.of(self.name_model).content_hash()

    def fingerprint(self) -> str:
        return fingerprint(
            self.encoder_id, *map(_file_hash, (self.name_model, self.ranker, self.priors, self.detector))
        )

    def save(self, place: Location, **record: Any) -> None:
        """The files go under their fingerprint and the manifest last, so a model that was here stays whole."""
        name = f"weights-{self.fingerprint()}"
        older = ModelManifest.read(place).folder if is_finished(place) else name
        with tempfile.TemporaryDirectory() as scratch:
            weights = {
                _NAME_MODEL: self.name_model,
                _RANKER: self.ranker,
                _PRIORS: self.priors,
                _DETECTOR: self.detector,
            }
            for copy, file in weights.items():
                if file is not None:
                    shutil.copyfile(file, Path(scratch, copy))
            if self.encoder_folder is not None:
                copy_encoder_files(self.encoder_folder, Path(scratch, _ENCODER), weights=True)
            files = Location.of(scratch).file_sizes()
            Location.of(scratch).copy_folder_to(place / name)
        ModelManifest(encoder=self.encoder, folder=name, files=files, **record).write(place)
        if older != name:
            (place / older).delete()


_load_encoder: Callable[[Path, Precision], Encoder] = load_for_inference


def load_encoders_with(load: Callable[[Path, Precision], Encoder]) -> None:
    """For the rest of this process, as in a worker whose encoder runs elsewhere."""
    global _load_encoder
    _load_encoder = load


# Keyed by content and not by path, since an index holds its own copy of the model that built it.
@cached(LRUCache(2), key=lambda model, precision: (model.encoder_id, precision), condition=Condition())
def _loaded_encoder(model: Model, precision: Precision) -> Encoder:
    folder = model.encoder_files()
    assert folder is not None
    return _load_encoder(folder, precision)


@cached(LRUCache(2), key=lambda model, exact: (model.name_model_id, exact), condition=Condition())
def _loaded_name_model(model: Model, exact: bool) -> NameModel:
    loaded, device = NameModel.load(model.name_model), best_device()
    if not exact and device.type == "cpu" and (library := best_library()):
        return Int8NameModel(loaded, library)
    return loaded.to(device, choose_dtype(device, "float32" if exact else "auto")).requires_grad_(False)
