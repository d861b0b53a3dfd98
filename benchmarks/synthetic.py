"""Indexes of made-up names, with drawn vectors for encoded ones: python -m benchmarks.synthetic N OUT SHARDS..."""

from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import typer

from mel_ray.distributed.executor import RayExecutor
from mel_ray.distributed.runtime import plan_for
from mel_ray.hashes import text_hash
from mel_ray.index.chunks import read_table
from mel_ray.index.vectors.quantised import Vectors, cache_file, ensure_codes
from mel_ray.jobs.index import IndexBuild
from mel_ray.jobs.shards import prepare_chunks
from mel_ray.settings import FAST_MODEL, IndexSettings
from mel_ray.storage.location import Location
from recipes.workspace import write_lines

_DIMENSIONS = {"names": 384, "spellings": 128}
# Few enough clusters that a shard of the smaller index holds a query's hundred neighbours in one of them.
_CLUSTERS, _DIRECTIONS, _A_FILE = 256, 32, 250_000
_SYLLABLES = np.array(
    [first + vowel + last for first in "bdfghklmnprstvz" for vowel in "aeiou" for last in ("", *"lnrs")]
)


def names(count: int, rng: np.random.Generator) -> list[str]:
    """A given name of two syllables and a surname of three, with some syllables far commoner than others."""
    drawn = _SYLLABLES[(rng.random((count, 5)) ** 2 * len(_SYLLABLES)).astype(int)].tolist()
    return [f"{a}{b} {c}{d}{e}".title() for a, b, c, d, e in drawn]


@cache
def _clusters(kind: str) -> tuple[Vectors, Vectors]:
    rng = np.random.default_rng(0)
    return tuple(rng.standard_normal((rows, _DIMENSIONS[kind]), np.float32) for rows in (_CLUSTERS, _DIRECTIONS))


def vectors(kind: str, count: int, rng: np.random.Generator) -> Vectors:
    """Around fixed centres, as far from them as they are from the origin, along a few shared directions."""
    centres, directions = _clusters(kind)
    spread = rng.standard_normal((count, _DIRECTIONS), np.float32) @ directions / _DIRECTIONS**0.5
    drawn = centres[rng.integers(_CLUSTERS, size=count)] + spread
    return drawn / np.linalg.norm(drawn, axis=1, keepdims=True)


def documents(file: Path, count: int) -> Path:
    texts = names(count, np.random.default_rng(0))
    records = ({"id": n, "text": text, "mentions": [{"start": 0, "end": len(text)}]} for n, text in enumerate(texts))
    return write_lines(file, records)


def _draw(table: Location, cache: Location) -> tuple[Location, dict[str, Location]]:
    count, rng = len(read_table(table)), np.random.default_rng(abs(text_hash(table.name)))
    files = {kind: cache_file(cache, kind, [table.name]) for kind in (*_DIMENSIONS, "entities")}
    for kind in _DIMENSIONS:
        ensure_codes(files[kind], lambda: torch.from_numpy(vectors(kind, count, rng)))
    # No entity is more than its name, so none has a vector of its text.
    ensure_codes(files["entities"], lambda: torch.zeros(0, _DIMENSIONS["names"]))
    return table, files


class _Drawing(RayExecutor):
    cache: Location

    def map_with_model(self, items, load, **options):
        return super().map_with_model(items, partial(partial, _draw, cache=self.cache), **options)


def main(count: int, out: Path, shards: list[int]) -> None:
    """All the indexes have the same entities and vectors."""
    (folder := out / "entities").mkdir(parents=True, exist_ok=True)
    for first in range(0, count, _A_FILE):
        ids = np.arange(first, min(first + _A_FILE, count))
        table = pa.table({"id": ids, "name": names(len(ids), np.random.default_rng(first))})
        pq.write_table(table, folder / f"{first:09d}.parquet")
    settings = [
        IndexSettings(entities=str(folder), out=str(out / f"index-{own}"), model=FAST_MODEL, shards=own)
        for own in shards
    ]
    with ExitStack() as cleanup:
        executor, builds = _Drawing(plan_for(settings[0]), cleanup), list(map(IndexBuild, settings))
        executor.cache = Location.of(out / "work")
        cleanup.callback(executor.cache.delete)
        chunks = prepare_chunks(executor, builds[0].entities, executor.cache)
        for build in builds:
            build.run(executor, chunks)


if __name__ == "__main__":
    # By its own name, so that workers import these functions rather than unpickle them.
    from benchmarks import synthetic

    typer.run(synthetic.main)
