"""Names that only the context can settle: among namesakes, and against a knowledge base that has just a namesake."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from mel_ray.records.documents import Document
from mel_ray.records.entities import Entity, unqualified
from mel_ray.records.fields import NIL
from recipes.labelled_sets import LabelledSet, cell, sentence
from recipes.name_model import benchmarked_ids
from recipes.workspace import Workspace

_CAPITALISED = re.compile(r"[A-Z][\w'-]+(?: (?:of |the |de )?[A-Z][\w'-]+){1,4}")
_REACH = 140


def _word_senses(space: Workspace, rng: random.Random) -> LabelledSet:
    located = [
        (document, mention) for document in space.documents("wordnet", "train") for mention in document.mentions or ()
    ]
    drawn = {
        (document.surface(mention), mention.entity): (document, mention)
        for document, mention in rng.sample(located, 6000)
    }
    documents = [
        sentence(
            document.text[max(0, mention.start - _REACH) : mention.start],
            text,
            document.text[mention.end : mention.end + _REACH],
            label,
        )
        for (text, label), (document, mention) in list(drawn.items())[:1500]
        if label
    ]
    senses, labels = list(space.entities("wordnet")), {label for _, label in list(drawn)[:1500]}
    words = {name for sense in senses if sense.id in labels for name in sense.all_names()[:2]}
    # Its popularity was counted on these very labels.
    table = [replace(sense, popularity=None) for sense in senses if sense.id in labels or sense.name in words]
    space.kb_file("senses", partial(iter, table))
    return LabelledSet("senses", "wordnet", "senses", documents, 0.5, dropped_share=0.2)


def _named_in_descriptions(entities: list[Entity]) -> Iterator[tuple[Entity, Document]]:
    """Labelled by name: one entity's description holds a long name that exactly one other entity has."""
    by_name = defaultdict(list)
    for entity in entities:
        by_name[unqualified(entity.name)].append(entity)
    for entity in entities:
        for match in _CAPITALISED.finditer(text := entity.description) if len(entity.description) > 80 else ():
            if len(found := by_name.get(match[0], [])) == 1 and found[0] is not entity and found[0].description:
                before, after = (
                    text[max(0, match.start() - _REACH) : match.start()],
                    text[match.end() : match.end() + _REACH],
                )
                yield found[0], sentence(before, match[0], after, found[0].id)


def _with_namesakes(
    space: Workspace, name: str, examples: list[tuple[Entity, Document]], most: int, rng: random.Random
) -> LabelledSet:
    """Other entities get the same name. In a third of the cases only they are there."""
    table, documents = [], []
    for entity, document in examples:
        known, same_kind = rng.random() < 0.7, rng.random() < 0.5
        pool = [other for other, _ in rng.choices(examples, k=40) if other is not entity]
        pool.sort(key=lambda other: same_kind and ("human" in other.types) != ("human" in entity.types))
        rivals = pool[: rng.randint(0 if known else 1, most)] if most else pool[: 1 - known]
        for number, other in enumerate([entity] * known + rivals):
            description = other.description.replace(unqualified(other.name), unqualified(entity.name))
            qualifier = f" ({other.types[0]})" if most and other.types and rng.random() < 0.6 else ""
            entity_id = entity.id + "*" * (number + (not known))
            table.append(
                Entity(
                    id=entity_id,
                    name=unqualified(entity.name) + qualifier,
                    description=description,
                    types=other.types[:1],
                )
            )
        mentions = [mention._replace(entity=entity.id if known else NIL) for mention in document.mentions or ()]
        documents.append(replace(document, mentions=mentions))
    space.kb_file(name, partial(iter, table))
    return LabelledSet(name, "namesakes", name, documents, (1.5 if most else 1.0) if len(examples) > 100 else 0.04)


def twin_set(space: Workspace, rng: random.Random) -> LabelledSet:
    """A name that a table has several times is still in it, though nothing says which row is meant."""
    table, documents = [], []
    entities = list(space.entities("in-passing"))[:700]
    for entity in entities:
        for number in range(rng.choice([1, 2, 2, 3, 5])):
            other = rng.choice(entities) if number else entity
            description = " ".join(other.description.split()[: rng.choice([0, 2, 10])])
            table.append(Entity(id=entity.id + "*" * number, name=entity.name, description=description))
        others = " and ".join(other.name for other in rng.sample(entities, rng.choice([0, 0, 1, 3])))
        documents.append(sentence("", unqualified(entity.name), others and f" and {others}", entity.id))
    documents += (cell(entity.name, NIL) for entity in list(space.entities("in-passing"))[700:930])
    space.kb_file("twins", partial(iter, table))
    return LabelledSet("twins", "namesakes", "twins", documents, 0.5)


def sense_sets(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> Iterator[LabelledSet]:
    yield _word_senses(space, rng)
    unseen = benchmarked_ids(space.data)
    examples = list(
        {
            entity.id: (entity, document)
            for entity, document in _named_in_descriptions(list(wikidata.values()))
            if entity.id not in unseen
        }.values()
    )
    rng.shuffle(examples)
    yield _with_namesakes(space, "many-namesakes", examples[:900], 3, rng)
    yield _with_namesakes(space, "sole-namesakes", examples[:1100], 0, rng)
    for number in range(4):
        yield _with_namesakes(
            space, f"few-namesakes-{number}", examples[-40 * (number + 1) :][: 16 + 8 * number], number % 2, rng
        )
