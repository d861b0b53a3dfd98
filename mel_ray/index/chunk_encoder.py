"""The vectors of a chunk of entities."""

from collections.abc import Callable
from functools import cached_property, partial

from torch import Tensor

from mel_ray.encoder.encoder import Encoder, each_once
from mel_ray.index.chunks import has_own_vector, read_table
from mel_ray.index.vectors.quantised import cache_file, ensure_codes
from mel_ray.model.folder import Model
from mel_ray.names.name_model import Spelling
from mel_ray.settings import Precision
from mel_ray.storage.location import Location


class ChunkEncoder:
    """Loads a model only if some vectors are not in the cache yet."""

    def __init__(self, model: Model, precision: Precision, cache: Location, stored: Location | None = None) -> None:
        """`stored` is another cache, which is only read."""
        self._model, self._precision, self._cache, self._stored = model, precision, cache, stored
        self._name_model_id, self._by_context = model.name_model_id, model.retrieves_by_context()

    @cached_property
    def _encoder(self) -> Encoder:
        encoder = self._model.load_encoder(self._precision)
        assert encoder is not None
        return encoder

    def _spellings(self, names: list[str]) -> Tensor:
        return self._model.load_name_model(self._precision).encode(list(map(Spelling.of, names)))

    def __call__(self, chunk: Location) -> dict[str, Location]:
        """The file of each kind of vector."""
        table = read_table(chunk)
        names = table["main_names"].combine_chunks().flatten().to_pylist()
        texts = table["text"].filter(has_own_vector(table, self._by_context)).to_pylist()
        jobs: dict[str, tuple[str, list[str], Callable[[list[str]], Tensor]]] = {
            "spellings": (self._name_model_id, names, self._spellings)
        }
        if self._model.encoder is not None:
            jobs["names"] = (self._model.encoder_id, names, lambda inputs: self._encoder.names(inputs))
            jobs["entities"] = (self._model.encoder_id, texts, lambda inputs: self._encoder.entities(inputs))
        files = {}
        for kind, (model, inputs, encode) in jobs.items():
            places = [
                cache_file(cache, f"{model} {self._precision} {kind}", inputs)
                for cache in (self._stored, self._cache)
                if cache
            ]
            files[kind] = next((file for file in places[:-1] if file.exists()), places[-1])
            ensure_codes(files[kind], partial(each_once, encode, inputs))
        return files
