"""The product beside the plain script, on all of `wikipedia`: python -m benchmarks.speed DATA"""

import random
import shutil
import time
from pathlib import Path

import faiss
import numpy as np
import pyarrow.parquet as pq
import torch
import typer
from sentence_transformers import SentenceTransformer

from benchmarks.commands import mel_ray
from benchmarks.workspace import DEFAULT_WORK, Workspace, markdown, write_lines
from mel_ray import Linker
from mel_ray.data.documents import Document
from mel_ray.dense.hub import model_files
from mel_ray.settings import FAST_MODEL

_SAMPLE, _WINDOW, _TOP = 768, 64, 100


def plain_script(documents: list[Document], entities: int, dtype: torch.dtype) -> float:
    """Mentions a second, without loading or encoding the entities: an exact search costs the same whatever they are."""
    model = SentenceTransformer(str(model_files(FAST_MODEL))).to(dtype)
    model.max_seq_length = _WINDOW
    index = faiss.IndexFlatIP(model.get_embedding_dimension())
    index.add(np.random.default_rng(0).standard_normal((entities, index.d), np.float32))
    sample = random.Random(0).sample([(one.text, mention) for one in documents for mention in one.mentions], _SAMPLE)
    windows = [text[max(0, mention.start - 100) : mention.end + 300] for text, mention in sample]
    model.encode(windows[:64])
    started = time.perf_counter()
    index.search(model.encode(windows, normalize_embeddings=True).astype(np.float32), _TOP)
    return _SAMPLE / (time.perf_counter() - started)


def _indexing(space: Workspace, index: Path, cached: bool) -> dict:
    cache = ["--vector-cache", space.work / "vectors"] if cached else []
    cost = mel_ray("index", space.kb_file("wikidata"), "--out", index, "--model", FAST_MODEL, "--shards", 4, *cache)
    return cost._asdict() | {"cached": cached}


def _linking(space: Workspace, index: Path, entities: int) -> dict:
    documents, links = space.documents("wikipedia", "*"), space.work / "speed" / "links"
    rates = {
        name: plain_script(documents, entities, dtype)
        for name, dtype in (("fp32", torch.float32), ("bf16", torch.bfloat16))
    }
    cost = mel_ray("link", space.data / "wikipedia", "--index", index, "--out", links, "--overwrite")
    rows = pq.read_table(links, columns=["doc_id", "start", "end"]).to_pylist()
    wanted = sorted((one.id, mention.start, mention.end) for one in documents for mention in one.mentions)
    assert sorted(tuple(row.values()) for row in rows) == wanted, "Not every mention was linked exactly once."
    return rates | cost._asdict() | {"mentions": len(rows)}


def _updating(space: Workspace, index: Path) -> dict:
    """Adds a hundred of `bible`'s people to a copy of the index, and links their names."""
    copy = space.work / "speed" / "updated"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(index, copy)
    people = {f"{one.name} of {one.id}": one for one in list(space.entities("bible"))[:100]}
    added = write_lines(copy.with_suffix(".jsonl"), (one.fields() | {"name": name} for name, one in people.items()))
    cost, linker = mel_ray("update", copy, "--add", added), Linker.load(copy)
    found = [
        linker.link_text(name, spans=[(0, len(name))])["entity_id"][0].as_py() == one.id for name, one in people.items()
    ]
    return cost._asdict() | {"linked": sum(found)}


def main(data: Path, work: Path = DEFAULT_WORK, cached_vectors: bool = False) -> None:
    space, index = Workspace(data, work), work / "speed" / "index"
    entities = sum(1 for _ in space.entities("wikidata"))
    built = space.result("speed/index", lambda: _indexing(space, index, cached_vectors))
    linked = space.result("speed/link", lambda: _linking(space, index, entities))
    updated = space.result("speed/update", lambda: _updating(space, index))
    rate = linked["mentions"] / linked["seconds"]
    rows = [("plain script, fp32", linked["fp32"]), ("plain script, bf16", linked["bf16"]), ("mel-ray link", rate)]
    print(
        markdown(
            ["", "mentions a second", "times the plain script"],
            [(n, f"{r:.0f}", f"{r / linked['fp32']:.1f}") for n, r in rows],
        )
    )
    print(f"link: {linked['mentions']:,} mentions in {linked['seconds']:.0f} s, at most {linked['peak_gib']:.1f} GiB")
    print(f"index: {entities:,} entities in {built['seconds']:.0f} s, at most {built['peak_gib']:.1f} GiB")
    share = updated["seconds"] / built["seconds"]
    print(f"update: 100 entities in {updated['seconds']:.1f} s ({share:.1%}), {updated['linked']} linked")


if __name__ == "__main__":
    typer.run(main)
