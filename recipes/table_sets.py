"""Cells against a user's table: renamed titles, affiliations, synonyms, and made-up product titles."""

import random
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mel_ray.records.documents import Document
from mel_ray.records.entities import Entity
from recipes.labelled_sets import LabelledSet, cell
from recipes.workspace import Workspace

_DROPPED = 0.3
_PER_TASK = 300


def _labelled_alone(document: Document) -> Document:
    return replace(
        document, mentions=[mention._replace(type="") for mention in document.mentions or () if mention.entity]
    )


def _public_sets(space: Workspace, rng: random.Random) -> Iterator[LabelledSet]:
    for task in sorted(folder.name for folder in (space.data / "autofj").iterdir()):
        documents = list(map(_labelled_alone, space.documents(f"autofj/{task}", "[td]*")))
        documents = rng.sample(documents, min(len(documents), _PER_TASK))
        yield LabelledSet(
            f"autofj-{task}",
            "autofj",
            f"autofj/{task}",
            documents,
            0.09 * (len(documents) / _PER_TASK) ** 0.5,
            dropped_share=_DROPPED,
        )
    for name in ("dbp15k-zh", "dbp15k-fr"):
        documents = space.documents(name, "train")
        titles = [
            cell(document.surface(mention), mention.entity)
            for document in documents[300:2300]
            for mention in document.mentions or ()
            if mention.entity
        ]
        yield LabelledSet(name, "dbp15k", name, documents[:300] + titles, 0.6, dropped_share=_DROPPED)
    yield LabelledSet("ror", "ror", "ror", space.documents("ror", "train"), 1.0, dropped_share=0.1)


def _synonym_sets(space: Workspace, rng: random.Random) -> Iterator[LabelledSet]:
    """A taxonomy whose terms people put in other words: a synonym that it does not list, or a short definition."""
    senses = [sense for sense in space.entities("wordnet") if sense.name.islower()]
    distinct = list({sense.name: sense for sense in senses}.values())
    for size in (1500, 9000):
        table = rng.sample([sense for sense in distinct if " " in sense.name or rng.random() < 0.2], size)
        names, documents = {sense.name for sense in table}, []
        for sense in table:
            definition = sense.description.partition(";")[0].removeprefix("a ").removeprefix("an ")
            others = [alias for alias in sense.aliases if alias not in names and " " in alias] + [definition] * (
                definition.count(" ") < 7
            )
            if others:
                documents.append(cell(sense.name if rng.random() < 0.12 else rng.choice(others), sense.id))
        space.kb_file(f"taxonomy-{size}", partial(iter, [Entity(id=sense.id, name=sense.name) for sense in table]))
        yield LabelledSet(
            f"taxonomy-{size}", "taxonomy", f"taxonomy-{size}", documents[:2200], 0.5, dropped_share=_DROPPED
        )


@dataclass(frozen=True)
class _Product:
    brand: str
    line: str
    noun: str
    code: tuple[str, ...]
    version: str
    traits: tuple[str, ...]


def _letters(rng: random.Random, count: int) -> str:
    return "".join(rng.choices(string.ascii_uppercase, k=count))


def _family(
    brand: str, nouns: Sequence[str], words: Sequence[str], with_codes: bool, rng: random.Random
) -> Iterator[_Product]:
    """Products that differ only in a number, a code's ending, or one word."""
    number, code = rng.randrange(10, 9000), (_letters(rng, rng.randint(1, 4)), _letters(rng, rng.randint(0, 2)))
    line = " ".join(rng.sample(words, rng.randint(0, 1) if with_codes else rng.randint(1, 3)))
    base = _Product(brand, line, rng.choice(nouns), (), "", tuple(rng.sample(words[:150], rng.randint(0, 4))))
    version = rng.choice([0, rng.randint(1, 12), rng.randint(1995, 2030)])
    for step in range(rng.choice([1, 1, 2, 3, 5])):
        product = base
        if with_codes:
            code = (code[0], _letters(rng, rng.randint(1, 2))) if rng.random() < 0.4 else code
            number += rng.choice([1, 10, 100, 5])
            product = replace(product, code=tuple(filter(None, (code[0], str(number), code[1]))))
        if version and rng.random() < 0.7:
            product = replace(product, version=str(version + step))
        elif step:
            product = replace(product, line=f"{line} {rng.choice(words[:40])}".strip(), version=str(version or ""))
        yield product


def _title(product: _Product, words: Sequence[str], noise: float, rng: random.Random) -> str:
    """Each seller keeps other parts, adds words and numbers of its own, and spells the code in its own way."""
    code = "".join(piece + rng.choice(["", "", "-", " "]) for piece in product.code).strip("- ") * (
        rng.random() > noise / 3
    )
    version = (
        rng.choice(["", "", "", "v"]) + product.version + rng.choice(["", "", "", ".0"]) if product.version else ""
    )
    traits = [trait for trait in product.traits if rng.random() > noise]
    traits += rng.sample(words[:150], int(rng.random() * noise * 7))
    traits += [f"{rng.randint(1, 64)}{rng.choice(['', 'gb', ' pack', 'in'])}"] * (rng.random() < noise / 2)
    rng.shuffle(traits)
    brand = product.brand * (rng.random() > noise / 3)
    noun = product.noun if rng.random() > noise else product.noun.rpartition(" ")[2] * (rng.random() < 0.6)
    stock = f"{_letters(rng, 2)}{rng.randrange(10**5)}" * (rng.random() < noise / 3)
    named = [product.line, version * (rng.random() > noise / 6)]
    parts = rng.choice(
        [
            [brand, *named, *traits, noun, code],
            [brand, code, *named, noun, *traits],
            [stock, brand, *named, noun, *traits, code],
        ]
    )
    return " ".join(filter(None, parts))


def _product_sets(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> Iterator[LabelledSet]:
    senses = sorted(space.entities("wordnet"), key=lambda sense: -(sense.popularity or 0))
    common = list(dict.fromkeys(sense.name for sense in senses[:6000] if sense.name.isalpha() and sense.name.islower()))
    # WordNet files its artefacts at these offsets.
    artefacts = [sense.name for sense in senses if "02665985" <= sense.id < "04615866" and sense.name.islower()]
    brands = [
        entity.name
        for entity in wikidata.values()
        if "company" in entity.description and entity.name.isascii() and len(entity.name) < 16
    ]
    for number, (families, codes, noise) in enumerate(
        ((60, 0.9, 0.3), (700, 0.9, 0.5), (150, 0.3, 0.3), (900, 0.1, 0.5))
    ):
        words, nouns, makers = (
            rng.sample(common, 900),
            rng.sample(artefacts, families // 4),
            rng.sample(brands, families // 8),
        )
        made = (_family(rng.choice(makers), nouns, words, rng.random() < codes, rng) for _ in range(families))
        products = list(dict.fromkeys(product for family in made for product in family))
        table = [
            Entity(id=str(n), name=_title(product, words, noise / 2, rng).title()) for n, product in enumerate(products)
        ]
        asked = rng.choices(range(len(products)), k=min(1200, 3 * len(products)))
        documents = [cell(_title(products[n], words, noise, rng), str(n)) for n in asked]
        space.kb_file(f"products-{number}", partial(iter, [entity for entity in table if entity.name]))
        yield LabelledSet(
            f"products-{number}",
            "products",
            f"products-{number}",
            [document for document in documents if document.text],
            0.3,
            dropped_share=_DROPPED,
        )


def table_sets(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> list[LabelledSet]:
    return [*_public_sets(space, rng), *_synonym_sets(space, rng), *_product_sets(space, wikidata, rng)]
