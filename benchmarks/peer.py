"""The dual-encoder retriever of `entity-linkings`. `benchmarks.speed` runs this file in that package's environment."""

import json
import sys
import time
from pathlib import Path

import faiss
import numpy as np
import torch
from datasets import Dataset
from entity_linkings import EntityDictionary, get_retrievers

_BATCH, _TOP = 64, 100
# As in mel-ray: without it FAISS searches small batches several times slower.
faiss.cvar.distance_compute_blas_threshold = 1


def main(task_file: str, result_file: str) -> None:
    """Pooling, distance and window are set to suit a sentence encoder, as in the plain script."""
    task, kind = json.loads(Path(task_file).read_text()), get_retrievers("dualencoder")
    config = kind.Config(model_name_or_path=task["model"], pooling="mean", distance="cosine", max_context_length=64)
    retriever = kind(EntityDictionary(Dataset.from_list(task["entities"])), config)
    indexer, mentions = retriever.create_indexer(), task["mentions"]

    def search(some: list) -> list[tuple[str, float]]:
        found = []
        for start in range(0, len(some), _BATCH):
            queries = [retriever.convert_to_query(*mention) for mention in some[start : start + _BATCH]]
            scores, ids = indexer.search_knn(queries, top_k=_TOP)
            found += ((row[0], float(own[0])) for row, own in zip(ids, scores, strict=True))
        return found

    with torch.no_grad():
        answers = search(mentions)
        # An exact search costs the same whatever the vectors are.
        filler = np.random.default_rng(0).standard_normal(
            (task["size"] - len(indexer), indexer.vector_size), np.float32
        )
        indexer.index.add(filler)
        indexer.meta_ids_to_keys |= dict.fromkeys(range(len(indexer), task["size"]), "")
        started = time.perf_counter()
        search(mentions)
    rate = len(mentions) / (time.perf_counter() - started)
    Path(result_file).write_text(json.dumps({"rate": rate, "answers": answers}))


if __name__ == "__main__":
    main(*sys.argv[1:])
