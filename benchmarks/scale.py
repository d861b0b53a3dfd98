"""A million mentions, and ten million synthetic entities: python -m benchmarks.scale DATA [--only NAME]"""

import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import faiss
import numpy as np
import pyarrow.parquet as pq
import typer

from benchmarks import synthetic
from benchmarks.commands import measured, mel_ray
from benchmarks.speed import wikidata_index
from mel_ray import Linker
from mel_ray.candidates.retrievers import term_queries
from mel_ray.candidates.surfaces import Surface
from mel_ray.index.folder import IndexVersion
from mel_ray.index.manifest import SHARDS
from mel_ray.index.shard import VectorQuery
from mel_ray.index.sharded import ShardedIndex
from mel_ray.index.vectors.quantised import Codes, Vectors, as_vectors, in_blocks
from mel_ray.index.vectors.search import VectorSearch
from mel_ray.index.vectors.writer import RECALL_AT, write_index
from mel_ray.names.name_model import Spelling
from mel_ray.settings import LinkOptions
from mel_ray.storage.location import Location
from recipes.workspace import DEFAULT_WORK, Workspace, markdown, write_lines

_QUERIES, _RECALL_QUERIES = 1000, 100
_ROWS_PER_SEARCH = 32


def _repeated(space: Workspace, wanted: int) -> dict:
    index, folder = wikidata_index(space), space.work / "scale" / f"mentions-{wanted}"
    documents = space.documents("wikipedia", "test")
    count = len(documents) * -(-wanted // sum(len(one.mentions) for one in documents))
    records = (
        {"id": str(number), "text": one.text, "mentions": [{"start": a, "end": b} for a, b, *_ in one.mentions]}
        for number, one in enumerate(islice(cycle(documents), count))
    )
    corpus = write_lines(folder / "corpus.jsonl", records)
    cost = mel_ray("link", corpus, "--index", index, "--out", folder / "links", "--overwrite")
    return {"mentions": pq.read_table(folder / "links", columns=["start"]).num_rows} | cost._asdict()


def mentions(space: Workspace) -> None:
    runs = [space.result(f"scale/mentions-{n}", lambda n=n: _repeated(space, n)) for n in (100_000, 1_000_000)]
    print(markdown(["mentions", "seconds", "peak GiB"], [run.values() for run in runs]))


def recall(index: IndexVersion, kind: str, queries: Vectors) -> float:
    """Of the 100 nearest vectors in all shards. One that ties with the hundredth counts as found."""
    found, exact = [], []
    for entry in index.shards:
        folder = (index.place / SHARDS / entry.name).on_this_node()
        codes = np.asarray(np.load(folder / f"{kind}.npy", mmap_mode="r"))
        search = VectorSearch(folder / f"{kind}.faiss", codes, entry.search[kind].params)
        found.append(np.sort(search.search(queries, RECALL_AT)[1])[:, -RECALL_AT:])
        exact += (faiss.knn(queries, block, RECALL_AT, faiss.METRIC_INNER_PRODUCT)[0] for block in in_blocks(codes))
    cut = np.sort(np.hstack(exact))[:, -RECALL_AT, None] - 1e-5
    return float(np.minimum((np.hstack(found) >= cut).sum(1), RECALL_AT).mean() / RECALL_AT)


def _at_size(codes: Codes, queries: Vectors) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        entry = write_index(codes, file := Path(folder, "index"), compressed=True)
        search, threads = VectorSearch(file, codes, entry.params), faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)
        milliseconds = _milliseconds(lambda: search.search(queries, _ROWS_PER_SEARCH), len(queries))
        faiss.omp_set_num_threads(threads)
    return {"vectors": len(codes), "ms": milliseconds}


def _real(space: Workspace) -> dict:
    """Real mentions among real vectors, which cluster less kindly than drawn ones: all of them, and a tenth."""
    place, rows = wikidata_index(space), {}
    index, linker = IndexVersion.current(Location.of(place)), Linker.load(place)
    texts = sorted({one.surface(mention) for one in space.documents("wikipedia", "test") for mention in one.mentions})
    texts = texts[:: len(texts) // _QUERIES]
    for kind, vectors in (
        ("names", linker.encoder.names(texts)),
        ("spellings", linker.name_model.encode(list(map(Spelling.of, texts)))),
    ):
        queries = as_vectors(vectors[vectors.any(1)])
        codes = np.concatenate([np.load(place / SHARDS / entry.name / f"{kind}.npy") for entry in index.shards])
        sizes = [_at_size(some, queries) for some in (codes[::10].copy(), codes)]
        rows[kind] = {"recall@100": recall(index, kind, queries)} | {
            f"ms in {one['vectors']:,}": one["ms"] for one in sizes
        }
    return rows


def real(space: Workspace) -> None:
    rows = space.result("scale/real", lambda: _real(space))
    print(markdown(["real vectors", *rows["names"]], [[kind, *row.values()] for kind, row in rows.items()]))


def _milliseconds(search, queries: int = _QUERIES) -> float:
    """For one query, on one thread, once the pages that it needs are in memory."""
    search()
    started = time.perf_counter()
    search()
    return 1000 * (time.perf_counter() - started) / queries


def _searched(place: Path) -> dict:
    index, rng = IndexVersion.current(Location.of(place)), np.random.default_rng(2**31)
    sharded, vectors = ShardedIndex.mapped(index), synthetic.vectors("names", _QUERIES, rng)
    surfaces = list(map(Surface.of, synthetic.names(_QUERIES, rng)))
    found = recall(index, "names", vectors[:_RECALL_QUERIES])
    faiss.omp_set_num_threads(1)
    return {
        "disk GiB": sum(index.shard_bytes()) / 2**30,
        "recall@100": found,
        "dense ms": _milliseconds(lambda: sharded.search([VectorQuery("names", vectors, LinkOptions().dense_k)])),
        "names ms": _milliseconds(lambda: sharded.search(list(term_queries(sharded, surfaces).values()))),
    }


def _synthetic(space: Workspace, count: int) -> dict:
    folder, script = space.work / "scale" / f"entities-{count}", (sys.executable, "-m", "benchmarks.synthetic")
    built = space.result(f"scale/build-{count}", lambda: measured(*script, count, folder)._asdict())
    queries = synthetic.documents(folder / "queries.jsonl", 2 * _QUERIES)
    linked = space.result(
        f"scale/link-{count}",
        lambda: mel_ray(
            "link", queries, "--index", folder / "index", "--out", folder / "links", "--overwrite"
        )._asdict(),
    )
    searched = space.result(f"scale/search-{count}", lambda: _searched(folder / "index"))
    return {
        "build seconds": built["seconds"],
        "build GiB": built["peak_gib"],
        "link GiB": linked["peak_gib"],
    } | searched


def entities(space: Workspace) -> None:
    rows = {count: _synthetic(space, count) for count in (1_000_000, 10_000_000)}
    print(markdown(["entities", *rows[1_000_000]], [[count, *row.values()] for count, row in rows.items()]))


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None) -> None:
    for experiment in (mentions, real, entities):
        if not only or experiment.__name__ in only:
            experiment(Workspace(data, work))


if __name__ == "__main__":
    typer.run(main)
