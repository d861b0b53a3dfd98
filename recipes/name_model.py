"""Rebuilds the shipped name model: python -m recipes.name_model DATA"""

import gzip
import logging
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import torch
import typer
import xxhash

from mel_ray.io.readers import read_documents, read_entities
from mel_ray.model.folder import SHIPPED
from mel_ray.names.name_model import NameModel, Spelling
from mel_ray.records.entities import Entity
from mel_ray.training.name_model.fit import Pair, fit_name_model, name_pairs


@cache
def benchmarked_ids(data: Path) -> set[str]:
    """Entities that some benchmark asks about. No shipped weights learn their names."""
    documents = read_documents([f"{data}/{name}/[dt]*/*.gz" for name in ("wikipedia", "hipe")])
    labelled = {mention.entity for document in documents for mention in document.mentions or () if mention.entity}
    return labelled | {entity.id for entity in read_entities([f"{data}/xct/entities.jsonl.gz"])}


def kept_for_the_ranker(entity: Entity) -> bool:
    """The ranker must see how the name model does on names that it did not learn."""
    return xxhash.xxh3_64_intdigest(entity.id.encode()) % 12 == 0


def token_pairs(file: Path) -> Iterator[Pair]:
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        next(lines)
        for line in lines:
            english, foreign = map(Spelling.of, line.split("\t")[:2])
            if english.roman and foreign.roman:
                yield foreign, english


def report_recall(model: NameModel, data: Path) -> None:
    tests = {file.name[:2]: list(token_pairs(file)) for file in sorted(data.glob("name-pairs/test/*"))}
    english = list(dict.fromkeys(known for pairs in tests.values() for _, known in pairs))
    with torch.inference_mode():
        targets = model.encode(english)
        for lang, pairs in tests.items():
            best = (model.encode([other for other, _ in pairs]) @ targets.T).topk(10).indices.tolist()
            found: defaultdict[int, int] = defaultdict(int)
            for (_, known), numbers in zip(pairs, best, strict=True):
                found[1] += english[numbers[0]] == known
                found[10] += known in [english[number] for number in numbers]
            print(f"{lang}: recall@1 {found[1] / len(pairs):.3f}, @10 {found[10] / len(pairs):.3f} of {len(english)}")


def main(data: Path, out: Path = SHIPPED / "spelling.safetensors", steps: int = 2400, batch_size: int = 512) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    unseen = benchmarked_ids(data)
    entities = [
        entity
        for entity in read_entities([f"{data}/wikidata/entities.jsonl.gz"])
        if entity.id not in unseen and not kept_for_the_ranker(entity)
    ]
    pairs = [pair for file in sorted(data.glob("name-pairs/train/*")) for pair in token_pairs(file)]
    pairs += (pair for entity in entities for pair in name_pairs(entity))
    pairs = list(dict.fromkeys(pairs))
    # A name with itself teaches inflection and misreadings within one script.
    pairs += [(spelling, spelling) for pair in random.Random(0).sample(pairs, len(pairs) // 10) for spelling in pair]
    print(f"{len(pairs):,} pairs")
    torch.manual_seed(0)
    model, started = NameModel(), time.perf_counter()
    fit_name_model(model, pairs, steps=steps, batch_size=batch_size, learning_rate=2.5e-3, seed=0)
    print(f"{steps} steps in {time.perf_counter() - started:.0f} s")
    model.save(out)
    report_recall(model, data)


if __name__ == "__main__":
    typer.run(main)
