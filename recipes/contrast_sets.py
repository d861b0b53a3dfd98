"""Real names that look alike and are different things, beside other ways to write the same one."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from mel_ray.names.keys import native_key, roman_key
from mel_ray.records.documents import Document
from mel_ray.records.entities import Entity, unqualified
from mel_ray.records.fields import NIL
from recipes.labelled_sets import LabelledSet, cell, sentence
from recipes.name_model import kept_for_the_ranker
from recipes.workspace import Workspace

_NUMBER = re.compile(r"\d+|\b[IVX]+\b|\b[JS]r\b")
_NUMERALS = ("I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X")
_LEGAL_FORMS = ("Inc.", "Ltd", "GmbH", "AG", "S.A.", "LLC", "plc", "Corp.", "Corporation", "Limited", "Co.", "B.V.")
_SIBLINGS = (
    ("{} Jr.", "{} Sr.", "{} III", "{} II"),
    ("North {}", "South {}", "East {}", "West {}"),
    ("Northern {}", "Southern {}", "Eastern {}", "Western {}", "Central {}"),
    ("Upper {}", "Lower {}", "New {}", "{}"),
    ("{} East", "{} West", "{} North", "{} South"),
    ("Nord{}", "Süd{}", "Ost{}", "West{}"),
)
_TABLES = (40, 150, 300, 400, 1500)


def _words(name: str) -> list[str]:
    return name.split() if " " in name else []


# Each gives the keys under which names that differ in one such way meet.
_DIFFERENCES: dict[str, Callable[[str], Sequence[Hashable]]] = {
    "number": lambda name: [_NUMBER.sub("#", name)] * bool(_NUMBER.search(name)),
    "added number": lambda name: [" ".join(_NUMBER.sub("", name).strip(".,").split())],
    "one word": lambda name: [(*words[:n], "", *words[n + 1 :]) for words in [_words(name)] for n in range(len(words))],
    "added word": lambda name: [name, *(" ".join(words) for words in (_words(name)[1:], _words(name)[:-1]) if words)],
    "few letters": lambda name: [(name[:3], name[-2:], len(name) // 3)] * (" " not in name and len(name) > 5),
    "order": lambda name: [frozenset(_words(name)) - {"of", "the"}] * (" of " in name or "University" in name),
    "han": lambda name: [roman_key(native_key(name))] * all("\u4e00" <= letter <= "\u9fff" for letter in name),
}


def _typo(name: str, rng: random.Random) -> str:
    letters = [n for n in range(1, len(name) - 1) if name[n : n + 2].isalpha() and name[n].islower()]
    if len(letters) < 3:
        return name
    n, other = rng.choice(letters), rng.choice("aeiourstnl")
    return (
        name[:n]
        + rng.choice([name[n + 1], name[n + 1] + name[n], name[n] + name[n : n + 2], other + name[n + 1]])
        + name[n + 2 :]
    )


def _rewritten(entity: Entity, rng: random.Random) -> str:
    """The same thing, as someone else might write it."""
    name, draw = unqualified(entity.name), rng.random()
    first, _, last = name.rpartition(" ")
    if draw < 0.35:
        return name
    if draw < 0.55:
        return _typo(name, rng)
    if last in _NUMERALS:
        return f"{first} {_NUMERALS.index(last) + 1}"
    if "human" in entity.types and first and not _NUMBER.search(name):
        given = first.split()[0]
        return rng.choice(
            [
                f"{last}, {first}",
                f"{last} {first}",
                f"{given[0]}. {last}",
                f"{given} {rng.choice('ABCDEJM')}. {last}",
                f"{given} {last}",
                last,
            ]
        )
    if aliases := [alias for alias in entity.aliases if set(alias.split()) & set(name.split())]:
        return rng.choice(aliases)
    if first and len(last) > 6 and draw < 0.8:
        return f"{first} {last[: rng.randint(3, 4)]}."
    return rng.choice([f"the {name}", name.replace(" ", "-"), name.replace(" of ", " "), name])


def _look_alikes(
    entities: Sequence[Entity], keys: Callable[[str], Sequence[Hashable]], rng: random.Random
) -> list[list[Entity]]:
    groups: defaultdict[Hashable, dict[str, Entity]] = defaultdict(dict)
    for entity in entities:
        for key in keys(name := unqualified(entity.name)):
            groups[key].setdefault(native_key(name), entity)
    found = [
        rng.sample(list(group.values()), min(len(group), rng.randint(2, 4)))
        for group in groups.values()
        if len(group) > 1
    ]
    rng.shuffle(found)
    return found


def _siblings(entities: Sequence[Entity], rng: random.Random) -> list[list[Entity]]:
    """Made up from real names: generations of one family, and parts of one place."""
    groups = []
    for entity in rng.sample([entity for entity in entities if entity.description and entity.name.istitle()], 1000):
        forms = _SIBLINGS[0] if "human" in entity.types else rng.choice(_SIBLINGS[1:])
        names = [form.format(unqualified(entity.name)) for form in rng.sample(forms, 2)]
        groups.append([Entity(id=name, name=name, description=entity.description) for name in names])
    return groups


def _in_some_text(text: str, entity: Entity, prose: Sequence[str], rng: random.Random) -> Document:
    """Alone, beside words of its description, which fit its look-alikes too, or in words that say nothing of it."""
    if (draw := rng.random()) < 0.3:
        return cell(text, entity.id)
    if draw < 0.65 and entity.description:
        words = entity.description.replace(unqualified(entity.name), "").split()[: rng.randint(4, 20)]
    else:
        start = rng.randrange(len(prose) - 12)
        words = list(prose[start : start + rng.randint(2, 11)])
    cut = rng.randint(0, len(words))
    return sentence(" ".join([*words[:cut], ""]), text, " ".join(["", *words[cut:]]), entity.id)


def _firms(entities: Sequence[Entity], rng: random.Random) -> Iterator[tuple[Entity, Document]]:
    """One side or both state a legal form."""
    for entity in entities:
        if "company" in entity.description and entity.name.isascii():
            form = rng.choice(_LEGAL_FORMS)
            ours, theirs = rng.choice([(form, ""), ("", form), (form, form.replace(".", "").upper())])
            yield (
                Entity(id=entity.id, name=f"{entity.name} {theirs}".strip()),
                cell(f"{entity.name} {ours}".strip(), entity.id),
            )


def _places(space: Workspace, entities: Sequence[Entity], rng: random.Random) -> LabelledSet:
    """A town that the text places in its region, where the table may only have one of that name elsewhere."""
    towns = [
        entity
        for entity in entities
        if re.fullmatch(r"[\w .-]+, [A-Z][\w ]+", entity.name) and "human" not in entity.types
    ]
    towns, articles = rng.sample(towns, min(len(towns), 900)), space.documents("wikipedia", "train", "en")
    table, documents = [], []
    for town in towns:
        name, _, region = town.name.partition(", ")
        others = [
            other
            for _ in range(rng.choice([0, 1, 2]))
            if (other := rng.choice(towns).name.partition(", ")[2]) != region
        ]
        known, qualified = not others or rng.random() < 0.6, rng.random() < 0.6
        for number, where in enumerate([region] * known + others):
            label = f"{name}, {where}" if qualified else name
            table.append(
                Entity(
                    id=town.id + "*" * (number + (not known)),
                    name=label,
                    description=f"{rng.choice(['town', 'city'])} in {where}",
                )
            )
        words = rng.choice(articles).text.split()
        start = rng.randrange(max(len(words) - 20, 1))
        before, after = (
            " ".join(words[start : start + rng.randint(0, 10)]),
            " ".join(words[start + 10 : start + rng.randint(10, 20)]),
        )
        documents.append(sentence(f"{before} in ", name, f", {region}, {after}", town.id if known else NIL))
    space.kb_file("towns", partial(iter, table))
    return LabelledSet("towns", "contrasts", "towns", documents, 0.25)


def _in_passing(space: Workspace, entities: Sequence[Entity], prose: Sequence[str], rng: random.Random) -> LabelledSet:
    """Names with no look-alike in the table, mostly in words that neither confirm nor deny its description."""
    described = [entity for entity in entities if 10 < len(entity.description) < 80]
    people = [entity for entity in described if "human" in entity.types and entity.name.count(" ") == 1]
    drawn = {entity.id: entity for entity in rng.sample(described, 700) + rng.sample(people, 400)}
    table, documents = [], []
    for entity in drawn.values():
        table.append(Entity(id=entity.id, name=entity.name, aliases=entity.aliases[:1], description=entity.description))
        forms = [entity.name, *entity.aliases[:1]]
        if "human" in entity.types:
            first, _, last = entity.name.rpartition(" ")
            forms = [entity.name, last, f"{last} {first}".strip()]
        documents.append(_in_some_text(unqualified(rng.choice(forms)), replace(entity, description=""), prose, rng))
    space.kb_file("in-passing", partial(iter, table))
    return LabelledSet("in-passing", "contrasts", "in-passing", documents, 0.7, dropped_share=0.25)


def _generations(space: Workspace, entities: Sequence[Entity], prose: Sequence[str], rng: random.Random) -> LabelledSet:
    """Long names that differ in just one short word. Too few real ones do."""
    people = [one for one in entities if "human" in one.types and one.name.istitle() and 10 < len(one.description) < 80]
    table, documents = [], []
    for person in rng.sample(people, 500):
        ours, theirs = rng.sample(rng.choice([["Jr.", "Sr."], ["Jr.", "Sr.", "III"], ["Senior", "Junior"]]), 2)
        table.append(entity := Entity(id=person.id, name=f"{person.name} {ours}", description=person.description))
        documents.append(_in_some_text(rng.choice([entity.name, _typo(entity.name, rng)]), entity, prose, rng))
        documents.append(_in_some_text(f"{person.name} {theirs}", replace(entity, id=NIL), prose, rng))
    space.kb_file("generations", partial(iter, table))
    return LabelledSet("generations", "contrasts", "generations", documents, 0.5)


def _surnames(
    space: Workspace, entities: Sequence[Entity], prose: Sequence[str], rng: random.Random
) -> Iterator[LabelledSet]:
    """People by their surname alone, in any language, against small tables."""
    people = [one for one in entities if "human" in one.types and one.name.count(" ") == 1 and kept_for_the_ranker(one)]
    for size in (25, 80, 400):
        drawn, documents = rng.sample([person for person in people if person.names], size), []
        for person in drawn * (400 // size + 1):
            name = rng.choice([person.name, rng.choice(list(person.names.values()))[0]])
            if "," not in name and len(words := unqualified(name).replace("・", " ").replace("·", " ").split()) == 2:
                documents.append(_in_some_text(words[1], person, prose, rng))
        table = [
            Entity(id=one.id, name=one.name, description=one.description) for one in drawn + rng.sample(entities, size)
        ]
        space.kb_file(f"surnames-{size}", partial(iter, {entity.id: entity for entity in table}.values()))
        yield LabelledSet(f"surnames-{size}", "contrasts", f"surnames-{size}", documents, 0.25, dropped_share=0.25)


def _numbers(space: Workspace, entities: Sequence[Entity], prose: Sequence[str], rng: random.Random) -> LabelledSet:
    """A number alone does not name what has it in its name."""
    numbered = rng.sample([one for one in entities if re.fullmatch(r"\D{3,20} \d{1,4}", one.name)], 150)
    table = {
        one.id: Entity(id=one.id, name=one.name, description=one.description)
        for one in numbered + rng.sample(entities, 200)
    }
    documents = [_in_some_text(one.name, table[one.id], prose, rng) for one in numbered]
    documents += (_in_some_text(one.name.split()[-1], Entity(id=NIL, name=one.name), prose, rng) for one in numbered)
    space.kb_file("numbers", partial(iter, table.values()))
    return LabelledSet("numbers", "contrasts", "numbers", documents, 0.2)


def contrast_sets(space: Workspace, entities: Sequence[Entity], rng: random.Random) -> Iterator[LabelledSet]:
    chinese = [
        replace(entity, name=entity.names["zh"][0], aliases=[])
        for entity in entities
        if "zh" in entity.names and "ja" in entity.names
    ]
    # Simplified and traditional forms of one name meet too, but they belong to one entity.
    groups = {
        kind: _look_alikes(chinese if kind == "han" else entities, keys, rng) for kind, keys in _DIFFERENCES.items()
    }
    groups["sibling"] = _siblings(entities, rng)
    prose = [word for document in space.documents("wordnet", "dev") for word in document.text.split()]
    firms = list(_firms(entities, rng))
    rng.shuffle(firms)
    for size in _TABLES:
        table: dict[str, Entity] = {}
        documents = []
        for kind, found in groups.items():
            for group in (
                found.pop()
                for _ in range(min(len(found), size // (8 if kind in ("number", "one word", "sibling") else 16)))
            ):
                # A part of a name is usually short for it, so only a name that is no part of another may be missing.
                whole = [one for one in group if not any(one.name in other.name for other in group if other is not one)]
                absent = rng.choice(whole) if whole and rng.random() < 0.7 else None
                for entity in (entity for entity in group if entity.id not in table):
                    if entity is not absent:
                        table[entity.id] = Entity(
                            id=entity.id, name=entity.name, description=entity.description * (size != 400)
                        )
                    text = unqualified(entity.name) if entity is absent else _rewritten(entity, rng)
                    documents.append(_in_some_text(text, entity, prose, rng))
        for entity, document in (firms.pop() for _ in range(size // 12)):
            table[entity.id] = entity
            documents.append(document)
        documents = [
            document if mention.entity in table else replace(document, mentions=[mention._replace(entity=NIL)])
            for document in documents
            for mention in document.mentions or ()
        ]
        space.kb_file(f"contrasts-{size}", partial(iter, list(table.values())))
        yield LabelledSet(f"contrasts-{size}", "contrasts", f"contrasts-{size}", documents, 0.25 + size / 1500)
    yield _places(space, entities, rng)
    yield _in_passing(space, entities, prose, rng)
    yield _generations(space, entities, prose, rng)
    yield from _surnames(space, entities, prose, rng)
    yield _numbers(space, entities, prose, rng)
