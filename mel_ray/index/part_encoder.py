"""The vectors of a chunk of entities."""

from collections.abc import Callable
from functools import cached_property, partial

from torch import Tensor

from mel_ray.data.storage import Location
from mel_ray.dense.encoder import Encoder
from mel_ray.dense.folders import load_for_inference
from mel_ray.dense.quantised import cache_file, ensure_codes
from mel_ray.index.parts import read_table
from mel_ray.model import Model
from mel_ray.names.spelling import Spelling, SpellingModel
from mel_ray.settings import Precision


class PartEncoder:
    """Loads the encoder only if some vectors are not in the cache yet."""

    def __init__(self, model: Model, precision: Precision, cache: Location) -> None:
        self._model, self._precision, self._cache = model, precision, cache
        self._spelling_id = model.spelling_id

    @cached_property
    def _encoder(self) -> Encoder:
        folder = self._model.encoder_files()
        assert folder is not None
        return load_for_inference(folder, self._precision)

    @cached_property
    def _spelling(self) -> SpellingModel:
        return SpellingModel.load(self._model.spelling).for_inference(self._precision == "float32")

    def __call__(self, part: Location) -> dict[str, Location]:
        """The file of each kind of vector. An entity that is only a name gets none for its text."""
        table = read_table(part)
        names = table["main_names"].combine_chunks().flatten().to_pylist()
        pairs = zip(table["text"].to_pylist(), table["name"].to_pylist(), strict=True)
        texts = [text for text, name in pairs if text != name]
        jobs: dict[str, tuple[str, list[str], Callable[[list[str]], Tensor]]] = {
            "spellings": (self._spelling_id, names, lambda some: self._spelling.encode(list(map(Spelling.of, some))))
        }
        if self._model.encoder is not None:
            jobs["names"] = (self._model.encoder_id, names, lambda some: self._encoder.names(some))
            jobs["entities"] = (self._model.encoder_id, texts, lambda some: self._encoder.entities(some))
        files = {}
        for kind, (model, inputs, encode) in jobs.items():
            files[kind] = cache_file(self._cache, f"{model} {self._precision} {kind}", inputs)
            ensure_codes(files[kind], partial(encode, inputs))
        return files
