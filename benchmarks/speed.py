"""The product beside the plain script and a peer: python -m benchmarks.speed DATA [--peer PYTHON]"""

import json
import os
import random
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
import pyarrow.parquet as pq
import torch
import typer
from sentence_transformers import SentenceTransformer

from benchmarks.commands import measured, mel_ray
from mel_ray.hardware import best_device, choose_dtype
from mel_ray.model.hub import model_files
from mel_ray.records.documents import Document
from mel_ray.records.fields import NIL
from mel_ray.settings import FAST_MODEL
from recipes.workspace import DEFAULT_WORK, ENCODERS, Workspace, markdown

_SAMPLE, _WINDOW, _TOP = 768, 64, 100
_PEER_SHARE = 0.01


def plain_script(documents: list[Document], entities: int, dtype: torch.dtype) -> float:
    """Mentions a second, without loading or encoding the entities: an exact search costs the same whatever they are."""
    model = SentenceTransformer(str(model_files(FAST_MODEL))).to(dtype)
    model.max_seq_length = _WINDOW
    index = faiss.IndexFlatIP(model.get_embedding_dimension())
    index.add(np.random.default_rng(0).standard_normal((entities, index.d), np.float32))
    if faiss.get_num_gpus():
        index = faiss.index_cpu_to_all_gpus(index)
    sample = random.Random(0).sample([(one.text, mention) for one in documents for mention in one.mentions], _SAMPLE)
    windows = [text[max(0, mention.start - 100) : mention.end + 300] for text, mention in sample]
    model.encode(windows[:64])
    started = time.perf_counter()
    index.search(model.encode(windows, normalize_embeddings=True).astype(np.float32), _TOP)
    return _SAMPLE / (time.perf_counter() - started)


def _peer(space: Workspace, python: Path, entities: int) -> dict:
    """It is slow to encode entities, so it answers among the gold ones and a few others: an easier task."""
    rng, folder = random.Random(0), space.work / "speed"
    labelled = [(doc, one) for doc in space.documents("wikipedia", "test") for one in doc.mentions if one.entity]
    labelled = rng.sample(labelled, _SAMPLE)
    gold = [one.entity for _, one in labelled]
    wanted = set(gold)
    kb = [one for one in space.entities("wikidata") if one.id in wanted or rng.random() < _PEER_SHARE]
    task = {
        "model": FAST_MODEL,
        "size": entities,
        "entities": [{"id": one.id, "name": one.name, "description": one.description} for one in kb],
        "mentions": [(doc.text, one.start, one.end) for doc, one in labelled],
    }
    (folder / "task.json").write_text(json.dumps(task))
    measured(python, "-I", Path(__file__).with_name("peer.py"), folder / "task.json", folder / "peer.json")
    result = json.loads((folder / "peer.json").read_text())
    ids, cosines = map(np.array, zip(*result["answers"], strict=True))
    links = pq.read_table(folder / "links-minilm", columns=["doc_id", "start", "end", "entity_id"]).to_pylist()
    ours = {(row["doc_id"], row["start"], row["end"]): row["entity_id"] for row in links}
    return {
        "rate": result["rate"],
        "entities": len(kb),
        "accuracy": max(np.mean(np.where(cosines >= cut, ids, NIL) == gold) for cut in cosines),
        "our accuracy": np.mean([ours[doc.id, one.start, one.end] == one.entity for doc, one in labelled]),
    }


def indexing(space: Workspace, encoder: str) -> dict:
    """With default settings and no vector cached."""
    with tempfile.TemporaryDirectory(dir=space.work) as folder:
        return mel_ray("index", space.kb_file("wikidata"), "--out", folder, "--model", ENCODERS[encoder])._asdict()


def wikidata_index(space: Workspace, encoder: str = "minilm") -> Path:
    return Path(space.index("wikidata", encoder).place.path)


def linking(space: Workspace, encoder: str, *flags: object) -> dict:
    index, links = wikidata_index(space, encoder), space.work / "speed" / f"links-{encoder}"
    cost = mel_ray("link", space.data / "wikipedia", "--index", index, "--out", links, "--overwrite", *flags)
    rows = pq.read_table(links, columns=["doc_id", "start", "end"]).to_pylist()
    wanted = sorted((doc.id, one.start, one.end) for doc in space.documents("wikipedia", "*") for one in doc.mentions)
    assert sorted(tuple(row.values()) for row in rows) == wanted, "Not every mention was linked exactly once."
    return cost._asdict() | {"rate": len(rows) / cost.seconds}


def main(data: Path, work: Path = DEFAULT_WORK, peer: Path | None = None) -> None:
    """`peer` is the Python of an environment that has `entity-linkings`."""
    space = Workspace(data, work)
    entities, documents = sum(1 for _ in space.entities("wikidata")), space.documents("wikipedia", "*")
    for encoder in ENCODERS:
        wikidata_index(space, encoder)  # First, so that the timed runs follow each other closely.
    runs = {
        "plain script, float32": lambda: {"rate": plain_script(documents, entities, torch.float32)},
        "link": lambda: linking(space, "minilm"),
        "link, on Ray": lambda: linking(space, "minilm", "--workers", os.cpu_count()),
        "link, LaBSE": lambda: linking(space, "labse"),
        "link, names alone": lambda: linking(space, "names"),
    } | ({"entity-linkings": lambda: _peer(space, peer, entities)} if peer else {})
    if (best := choose_dtype(best_device(), "auto")) != torch.float32:
        runs[f"plain script, {best}"] = lambda: {"rate": plain_script(documents, entities, best)}
    results = {name: space.result(f"speed/{name}", run) for name, run in runs.items()}
    plain = results["plain script, float32"]["rate"]
    rows = [(name, f"{own['rate']:.0f}", f"{own.pop('rate') / plain:.1f}", own or "") for name, own in results.items()]
    print(markdown(["", "mentions a second", "times the plain script", ""], rows))


if __name__ == "__main__":
    typer.run(main)
