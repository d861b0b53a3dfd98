"""Corrections and updates: python -m benchmarks.living DATA [--only corrections] [--only update]"""

import random
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import typer

from benchmarks.commands import mel_ray
from mel_ray import Linker
from mel_ray.index.sharded import ShardedIndex
from mel_ray.model.folder import Model
from mel_ray.records.fields import NIL
from mel_ray.records.sample import Sample
from mel_ray.settings import LinkOptions
from recipes.workspace import DEFAULT_WORK, ENCODERS, Workspace, markdown, write_lines

_CORRECTED, _ADDED = 75, 100


def corrections(space: Workspace, encoder: str) -> dict:
    """`train` gets the errors in their documents, with no other mention labelled."""
    documents, index = space.documents("hipe", "dev"), space.index("wikidata", encoder)
    located = [(document, mention) for document in documents for mention in document.mentions]

    def right(model: Model) -> dict[int, bool]:
        linker = Linker(model, ShardedIndex.mapped(index), LinkOptions())
        linker.survey_sample(Sample(documents))
        answers = linker.link_documents(documents)["entity_id"].to_pylist()
        return {n: answers[n] == mention.entity for n, (_, mention) in enumerate(located) if mention.entity}

    before, folder = right(Model.named(ENCODERS[encoder])), space.work / "living"
    picked = random.Random(0).sample([number for number, is_right in before.items() if not is_right], _CORRECTED)
    records = {}
    for document, mention in map(located.__getitem__, picked):
        record = records.setdefault(document.id, {"id": document.id, "text": document.text, "mentions": []})
        record["mentions"].append(mention._asdict())
    labels, options = (
        write_lines(folder / "errors.jsonl", records.values()),
        ["--vector-cache", space.work / "vectors", "--overwrite"],
    )
    mel_ray(
        "train",
        labels,
        "--kb",
        space.kb_file("wikidata"),
        "--model",
        ENCODERS[encoder],
        "--ranker-only",
        "--out",
        folder / "model",
        *options,
    )
    after, others = right(Model.named(str(folder / "model"))), before.keys() - set(picked)
    return {"other mentions": len(others)} | {
        name: sum(each[number] for number in others) / len(others)
        for name, each in (("before", before), ("after", after))
    }


def update(space: Workspace, encoder: str) -> dict:
    """The added entities are ones that the corpus mentions, taken out of the index first."""
    folder, corpus = space.work / "living", space.data / "wikipedia"
    shutil.rmtree(index := folder / "index", ignore_errors=True)
    shutil.copytree(space.index("wikidata", encoder).place.path, index)
    mentioned = {mention.entity for document in space.documents("wikipedia", "*") for mention in document.mentions}
    ids = random.Random(0).sample(sorted(mentioned - {None, NIL}), _ADDED)
    added = set(ids)
    (folder / "ids.txt").write_text("\n".join(ids))
    mel_ray("update", index, "--remove", folder / "ids.txt")
    link = ["link", corpus, "--index", index, "--out"]
    mel_ray(*link, folder / "kept", "--overwrite")
    entities = (entity.fields() for entity in space.entities("wikidata") if entity.id in added)
    mel_ray("update", index, "--add", write_lines(folder / "added.jsonl", entities))
    seconds = mel_ray(*link, folder / "kept").seconds, mel_ray(*link, folder / "anew", "--overwrite").seconds
    order = [(column, "ascending") for column in ("doc_id", "start", "end")]
    kept, anew = (pq.read_table(folder / name).sort_by(order)["entity_id"].to_pylist() for name in ("kept", "anew"))
    same = [ours == theirs for ours, theirs in zip(kept, anew, strict=True)]
    of_added = [is_same for is_same, entity in zip(same, anew, strict=True) if entity in added]
    return {
        "seconds going on": seconds[0],
        "seconds anew": seconds[1],
        "same answers": f"{sum(same) / len(same):.4f}",
        "of those to an added entity": f"{sum(of_added)} of {len(of_added)}",
    }


def main(data: Path, work: Path = DEFAULT_WORK, encoder: str = "minilm", only: list[str] | None = None) -> None:
    space = Workspace(data, work)
    for measure in (corrections, update):
        if not only or measure.__name__ in only:
            result = space.result(f"living/{measure.__name__}-{encoder}", lambda: measure(space, encoder))
            print(markdown(result, [result.values()]))


if __name__ == "__main__":
    typer.run(main)
