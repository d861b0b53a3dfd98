"""NIL clusters: python -m benchmarks.nil_clusters DATA"""

from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path

import pyarrow.parquet as pq
import typer

from benchmarks.commands import mel_ray
from mel_ray.clustering.nil import cluster, nil_names
from mel_ray.hashes import hash_fraction
from mel_ray.model.folder import Model
from mel_ray.names.keys import native_key
from mel_ray.names.name_model import NameModel
from mel_ray.records.fields import NIL
from mel_ray.settings import NO_ENCODER
from recipes.workspace import DEFAULT_WORK, Workspace, markdown

_REMOVED_SHARE = 0.25


def b_cubed(gold: Sequence[Hashable], groups: Sequence[Hashable]) -> dict[str, float]:
    shared, in_gold, in_group = Counter(zip(gold, groups, strict=True)), Counter(gold), Counter(groups)
    precision = sum(count**2 / in_group[group] for (_, group), count in shared.items()) / len(gold)
    recall = sum(count**2 / in_gold[entity] for (entity, _), count in shared.items()) / len(gold)
    return {"precision": precision, "recall": recall, "f1": 2 * precision * recall / (precision + recall)}


def clustering(space: Workspace, split: str) -> dict:
    """Over the mentions of removed entities that were answered NIL: the other NILs have no identity in the labels."""
    removed = {entity.id for entity in space.entities("bible") if hash_fraction(entity.id, 7) < _REMOVED_SHARE}
    kb = space.kb_file("bible-thinned", lambda: (one for one in space.entities("bible") if one.id not in removed))
    links, documents = space.work / "raw" / f"thinned-{split}", space.data / "bible" / split
    # Encoding the context would take most of the time, and decides among namesakes rather than about NIL.
    mel_ray("link", documents, "--kb", kb, "--out", links, "--overwrite", "--set", "context=none")
    table = pq.read_table(links)
    groups = cluster(nil_names(table.to_batches()), NameModel.load(Model.named(NO_ENCODER).name_model))
    group_of = {surface.key: number for number, group in enumerate(groups) for surface in group}
    labels = {
        (doc.id, one.start, one.end): one.entity for doc in space.documents("bible", split) for one in doc.mentions
    }
    rows = [
        (labels[row["doc_id"], row["start"], row["end"]], row["mention"])
        for row in table.to_pylist()
        if row["entity_id"] == NIL
    ]
    gold, surfaces = zip(*(row for row in rows if row[0] in removed), strict=True)
    keys = list(map(native_key, surfaces))
    return {
        "equal surface": b_cubed(gold, surfaces) | {"mentions": len(gold)},
        "equal match key": b_cubed(gold, keys),
        "nil-clusters": b_cubed(gold, [group_of.get(key, key) for key in keys]),
    }


def main(data: Path, work: Path = DEFAULT_WORK) -> None:
    space = Workspace(data, work)
    clusters = space.result("raw/clusters", lambda: clustering(space, "test"))
    print(
        markdown(
            ["B-cubed", "precision", "recall", "F1"],
            [[name, *list(own.values())[:3]] for name, own in clusters.items()],
        )
    )


if __name__ == "__main__":
    typer.run(main)
