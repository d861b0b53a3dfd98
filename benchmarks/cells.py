"""100,000 short cells against `toponyms`, beside TF-IDF with `sparse_dot_topn`: python -m benchmarks.cells DATA"""

import os
import random
import string
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import typer
from sparse_dot_topn import sp_matmul_topn

from benchmarks.baselines import fitted_tf_idf
from benchmarks.commands import mel_ray
from mel_ray.records.fields import NIL
from recipes.workspace import DEFAULT_WORK, Workspace, markdown

_CELLS = 100_000


def _from_news(space: Workspace, rng: random.Random) -> list[tuple[str, str]]:
    """The test split's places without their context, drawn again and again: few are distinct."""
    documents = space.documents("toponyms", "test")
    known = [
        (doc.surface(one), one.entity) for doc in documents for one in doc.mentions if one.entity not in (None, NIL)
    ]
    return rng.choices(known, k=_CELLS)


def _from_the_table(space: Workspace, rng: random.Random) -> list[tuple[str, str]]:
    """The names of so many entities, half of them with a letter lost or changed: nearly all are distinct."""

    def mistyped(name: str) -> str:
        at = rng.randrange(len(name))
        return name[:at] + rng.choice(["", rng.choice(string.ascii_lowercase)]) + name[at + 1 :]

    entities = rng.sample([one for one in space.entities("toponyms") if len(one.name) > 3], _CELLS)
    return [(mistyped(one.name) if rng.random() < 0.5 else one.name, one.id) for one in entities]


def _tf_idf(space: Workspace, texts: tuple[str, ...], gold: tuple[str, ...]) -> dict:
    """Without reading or fitting, as `link` is timed without `index`."""
    vectoriser, by_gram, ids = fitted_tf_idf(list(space.entities("toponyms")), {"en"})
    started = time.perf_counter()
    top = sp_matmul_topn(vectoriser.transform(texts), by_gram, top_n=10, n_threads=os.cpu_count())
    seconds = time.perf_counter() - started
    top.sort_indices()  # A tie goes to the most popular.
    return {"seconds": seconds, "right": np.mean(np.array(ids)[np.ravel(top.argmax(1))] == gold)}


def _ours(space: Workspace, texts: tuple[str, ...], gold: tuple[str, ...]) -> dict:
    index, folder = space.index("toponyms", "names").place, space.work / "cells"
    folder.mkdir(exist_ok=True)
    pyarrow.csv.write_csv(pa.table({"id": np.arange(_CELLS), "mention": texts}), sheet := folder / "cells.csv")
    cost = mel_ray("link", sheet, "--index", index, "--out", folder / "links", "--nil-rate", 0, "--overwrite")
    links = pq.read_table(folder / "links", columns=["doc_id", "entity_id"]).to_pylist()
    return {
        "seconds": cost.seconds,
        "right": sum(gold[int(row["doc_id"])] == row["entity_id"] for row in links) / _CELLS,
    }


def main(data: Path, work: Path = DEFAULT_WORK) -> None:
    space, rows = Workspace(data, work), []
    for name, draw in {"from news": _from_news, "from the table": _from_the_table}.items():
        texts, gold = zip(*draw(space, random.Random(0)), strict=True)
        for linker, measure in {"TF-IDF": _tf_idf, "link": _ours}.items():
            result = space.result(f"cells/{name}-{linker}", lambda: measure(space, texts, gold))
            rows.append([name, len(set(texts)), linker, *result.values()])
    print(markdown(["cells", "distinct", "", "seconds", "right"], rows))


if __name__ == "__main__":
    typer.run(main)
