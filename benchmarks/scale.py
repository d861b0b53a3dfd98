"""A million mentions, and the search of few and many shards: python -m benchmarks.scale DATA [--only NAME]"""

import os
import sys
import timeit
from collections.abc import Callable
from functools import partial
from itertools import compress, cycle, islice
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import typer

from benchmarks import synthetic
from benchmarks.commands import measured, mel_ray
from benchmarks.speed import wikidata_index
from mel_ray import Linker
from mel_ray.candidates.retrievers import TOP_K, term_queries
from mel_ray.candidates.surfaces import Surface
from mel_ray.index.folder import IndexVersion
from mel_ray.index.manifest import RECALL_AT, SHARDS
from mel_ray.index.shard import VectorQuery
from mel_ray.index.sharded import ShardedIndex
from mel_ray.index.vectors.quantised import Vectors, as_vectors
from mel_ray.index.vectors.writer import exact_nearest, nearest_of, recall_of
from mel_ray.names.name_model import Spelling
from mel_ray.process import use_threads
from mel_ray.settings import LinkOptions
from mel_ray.storage.location import Location
from recipes.workspace import DEFAULT_WORK, Workspace, markdown, write_lines

_QUERIES, _RECALL_QUERIES = 1000, 200
_SHARDS = 2, 32


def _repeated(space: Workspace, wanted: int) -> dict:
    index, folder = wikidata_index(space), space.work / "scale" / f"mentions-{wanted}"
    documents = space.documents("wikipedia", "test")
    count = len(documents) * -(-wanted // sum(len(one.mentions) for one in documents))
    records = (
        {"id": str(number), "text": one.text, "mentions": [{"start": a, "end": b} for a, b, *_ in one.mentions]}
        for number, one in enumerate(islice(cycle(documents), count))
    )
    corpus = write_lines(folder / "corpus.jsonl", records)
    # On Ray at both sizes, so that they can be compared.
    cost = mel_ray(
        "link", corpus, "--index", index, "--out", folder / "links", "--overwrite", "--workers", os.cpu_count()
    )
    return {"mentions": pq.read_table(folder / "links", columns=["start"]).num_rows} | cost._asdict()


def mentions(space: Workspace) -> None:
    runs = [space.result(f"scale/mentions-{n}", lambda n=n: _repeated(space, n)) for n in (100_000, 1_000_000)]
    print(markdown(["mentions", "seconds", "peak GiB"], [run.values() for run in runs]))


def recall(index: IndexVersion, kind: str, queries: Vectors) -> float:
    """Of the 100 nearest vectors in all shards, against exact search."""
    codes = [np.load(Path(index.place.path, SHARDS, entry.name, f"{kind}.npy"), "r") for entry in index.shards]
    nearest = nearest_of([exact_nearest(own, queries) for own in codes], list(map(len, codes)))
    return recall_of(index.open_shared(())[kind].search(queries, RECALL_AT), nearest)


def _milliseconds(search: Callable[[], object], queries: int) -> float:
    """For one query, once the pages that it needs are in memory."""
    search()
    return 1000 * min(timeit.repeat(search, number=1, repeat=3)) / queries


def _searched(place: Path, texts: list[str], vectors: dict[str, Vectors]) -> dict:
    """All the searches that `link` makes for a name, on one core."""
    index = IndexVersion.current(Location.of(place))
    recalls = {
        f"recall@100, {kind}": recall(index, kind, own[:: len(own) // _RECALL_QUERIES]) if index.manifest.shared else ""
        for kind, own in vectors.items()
    }
    sharded, surfaces = ShardedIndex.mapped(index), list(map(Surface.of, texts))
    ks = {"names": LinkOptions().dense_k, "spellings": TOP_K["spelling"]}
    use_threads(1)
    by_vectors = _milliseconds(
        lambda: sharded.search([VectorQuery(kind, own, ks[kind]) for kind, own in vectors.items()]), len(texts)
    )
    by_terms = _milliseconds(lambda: sharded.search(list(term_queries(sharded, surfaces).values())), len(texts))
    return recalls | {"ms by vectors": by_vectors, "ms by terms": by_terms, "ms in all": by_vectors + by_terms}


def _print(rows: dict[int, dict]) -> None:
    print(markdown(["shards", *rows[max(rows)]], [[shards, *row.values()] for shards, row in rows.items()]))


def real(space: Workspace) -> None:
    """Real mentions among real vectors, which cluster less kindly than drawn ones."""
    linker = Linker.load(wikidata_index(space))
    texts = sorted({one.surface(mention) for one in space.documents("wikipedia", "test") for mention in one.mentions})
    names, spellings = linker.encoder.names, lambda own: linker.name_model.encode(list(map(Spelling.of, own)))
    texts = texts[:: len(texts) // _QUERIES]
    texts = list(compress(texts, names(texts).any(1) & spellings(texts).any(1)))
    vectors = {"names": as_vectors(names(texts)), "spellings": as_vectors(spellings(texts))}
    places = {1: wikidata_index(space), 16: Path(space.index("wikidata", "minilm", shards="16").place.path)}
    _print({n: space.result(f"scale/real-{n}", lambda: _searched(at, texts, vectors)) for n, at in places.items()})


def synthetic_entities(space: Workspace, count: int) -> None:
    folder, rng = space.work / "scale" / f"entities-{count}", np.random.default_rng(2**31)
    script = sys.executable, "-m", "benchmarks.synthetic", count, folder, *_SHARDS
    print("Building both:", space.result(f"scale/build-{count}", lambda: measured(*script)._asdict()))
    texts = synthetic.names(_QUERIES, rng)
    vectors = {kind: synthetic.vectors(kind, _QUERIES, rng) for kind in ("names", "spellings")}
    queries = synthetic.documents(folder / "queries.jsonl", 2 * _QUERIES)

    def measure(index: Path) -> dict:
        linked = mel_ray("link", queries, "--index", index, "--out", folder / "links", "--overwrite")
        size = sum(file.stat().st_size for file in index.rglob("*")) / 2**30
        return _searched(index, texts, vectors) | {"disk GiB": size, "link GiB": linked.peak_gib}

    _print({n: space.result(f"scale/search-{count}-{n}", lambda: measure(folder / f"index-{n}")) for n in _SHARDS})


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None, entities: int = 10_000_000) -> None:
    experiments = {"mentions": mentions, "real": real, "entities": partial(synthetic_entities, count=entities)}
    for name in only or experiments:
        experiments[name](Workspace(data, work))


if __name__ == "__main__":
    typer.run(main)
