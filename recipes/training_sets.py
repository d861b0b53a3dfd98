"""The labelled sets that shipped rankers learn from.

Nothing here comes from `xct`, from `hipe2020`, or from `bible` in another language than English.
"""

import pickle
import random
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache, partial

from mel_ray.hashes import hash_fraction
from mel_ray.names.name_model import Spelling
from mel_ray.records.documents import Document, Mention
from mel_ray.records.entities import Entity, unqualified
from mel_ray.records.fields import NIL
from mel_ray.records.types import type_class
from mel_ray.storage.location import Location
from mel_ray.training.augmentation import respell
from recipes.contrast_sets import contrast_sets
from recipes.labelled_sets import LabelledSet, cell
from recipes.name_model import benchmarked_ids, kept_for_the_ranker
from recipes.sense_sets import sense_sets, twin_set
from recipes.table_sets import table_sets
from recipes.workspace import Workspace

_TABLES = (10, 20, 40, 80, 160, 1000, 2000)
_SMALL_KBS = (12, 30, 60, 150, 400, 3000)


def _names_alone(entities: Sequence[Entity]) -> list[Entity]:
    return [Entity(id=entity.id, name=entity.name) for entity in entities]


def _relabelled(documents: Sequence[Document], kept: set[str]) -> list[Document]:
    def label(mention: Mention) -> Mention:
        return mention if mention.entity in kept or not mention.entity else mention._replace(entity=NIL)

    return [replace(document, mentions=list(map(label, document.mentions or []))) for document in documents]


def _sentences(documents: Sequence[Document], count: int, rng: random.Random) -> list[Document]:
    """One mention with a line of context, as in a question or a cell."""
    labelled = [(document, mention) for document in documents for mention in document.mentions or [] if mention.entity]
    short = []
    for number, (document, mention) in enumerate(rng.sample(labelled, min(count, len(labelled)))):
        start = max(0, mention.start - rng.randrange(80))
        moved = mention._replace(start=mention.start - start, end=mention.end - start)
        text = document.text[start : mention.end + rng.randrange(20, 80)]
        short.append(Document(id=f"{document.id}#{number}", text=text, mentions=[moved]))
    return short


def _cells(
    documents: Sequence[Document], count: int, rng: random.Random, skipped: Container[str] = ()
) -> list[Document]:
    """Mentions without their context, so that having none is no evidence for NIL."""
    labelled = [
        (doc.surface(mention), mention)
        for doc in documents
        for mention in doc.mentions or []
        if mention.entity and mention.entity not in skipped
    ]
    return [
        Document(id=f"cell {number}", text=text, mentions=[mention._replace(start=0, end=len(text))])
        for number, (text, mention) in enumerate(rng.sample(labelled, min(count, len(labelled))))
    ]


def _typed_name(entity: Entity, known: bool, rng: random.Random) -> Document:
    """As people type a name into a table: mostly right, or by an alias, misspelled, reordered or abbreviated."""
    draw, name = rng.random(), unqualified(entity.name)
    first, _, last = name.rpartition(" ")
    if draw < 0.2 and entity.names:
        return _bare_name(entity, known, rng)
    if draw < 0.35 and entity.aliases:
        name = rng.choice(entity.aliases)
    elif 0.35 <= draw < 0.55 and (spelling := Spelling.of(name)).roman:
        name = respell(spelling, rng).roman
    elif 0.55 <= draw < 0.75 and first and "human" in entity.types:
        name = rng.choice([f"{last}, {first}", f"{first[0]}. {last}", last])
    return Document(
        id=f"{entity.id} {name}", text=name, mentions=[Mention(0, len(name), "", entity.id if known else NIL)]
    )


def _table_sets(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> Iterator[LabelledSet]:
    """Cells against a user's own table, with and without descriptions, and with popularity on any scale."""
    spare = [entity for entity in wikidata.values() if kept_for_the_ranker(entity) and entity.description]
    spare = [entity for entity in spare if entity.id not in benchmarked_ids(space.data)]
    for number, size in enumerate(_TABLES):
        drawn, scale = rng.sample(spare, size * 5 // 4), rng.choice([1, 30, 1000])
        table = [
            Entity(id=entity.id, name=entity.name, aliases=entity.aliases) if number % 3 == 2
            else replace(entity, names=entity.names if number % 2 else {}, popularity=scale * len(entity.all_names()))
            for entity in drawn[:size]
        ]  # fmt: skip
        space.kb_file(f"table-{size}", partial(iter, table))
        rounds = max(1, 300 // size)
        documents = [
            _typed_name(entity, position < size, rng) for position, entity in enumerate(drawn) for _ in range(rounds)
        ]
        yield LabelledSet(f"table-{size}", "names", f"table-{size}", documents, 0.25 if size >= 1000 else 0.08)


def _near_miss_sets(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> Iterator[LabelledSet]:
    """Strangers to the small tables, most of whom share a word with a name there: Pierre Curie is not Marie Curie."""
    by_word, spare = (
        defaultdict(list),
        [entity for entity in wikidata.values() if entity.id not in benchmarked_ids(space.data)],
    )
    for entity in spare:
        for word in unqualified(entity.name).split() if " " in unqualified(entity.name) else ():
            by_word[word].append(entity)
    for kb in (*(f"table-{size}" for size in _TABLES), *(f"names-{size}" for size in _SMALL_KBS)):
        table = list(space.entities(kb))
        names = {unqualified(name).casefold() for entity in table for name in wikidata[entity.id].all_names()}
        words = [
            word for entity in table for word in unqualified(entity.name).split() if len(word) > 3 and by_word[word]
        ]
        strangers = [rng.choice(by_word[rng.choice(words)] if rng.random() < 0.65 else spare) for _ in range(300)]
        documents = [
            _bare_name(entity if rng.random() < 0.3 else replace(entity, names={}), False, rng)
            for entity in strangers
            if unqualified(entity.name).casefold() not in names
        ]
        yield LabelledSet(f"near-{kb}", "names", kb, documents, 0.03)


def _bare_name(entity: Entity, known: bool, rng: random.Random) -> Document:
    foreign = [names[0] for names in entity.names.values() if names[0] != entity.name]
    text = unqualified(rng.choice(foreign if foreign and rng.random() < 0.85 else [entity.name]))
    kind = type_class(entity.types[0]) if entity.types and rng.random() < 0.3 else ""
    return Document(
        id=f"{entity.id} {text}", text=text, mentions=[Mention(0, len(text), kind, entity.id if known else NIL)]
    )


def _name_sets(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> Iterator[LabelledSet]:
    """Names in other languages, without context, against knowledge bases of English names alone."""
    unseen = benchmarked_ids(space.data)
    spare = [entity for entity in wikidata.values() if kept_for_the_ranker(entity) and entity.id not in unseen]
    translated = [entity for entity in spare if entity.names]
    rng.shuffle(translated)
    for size in _SMALL_KBS:
        asked = [translated.pop() for _ in range(size // 2 + 30)]
        known = asked[: min(size, len(asked) * 5 // 6)]
        filler = rng.sample(translated + [entity for entity in spare if not entity.names], size - len(known))
        space.kb_file(f"names-{size}", partial(_names_alone, known + filler))
        documents = [_bare_name(entity, True, rng) for entity in known * (4 if size < 1000 else 1)]
        documents += (_bare_name(entity, False, rng) for entity in asked[len(known) :])
        yield LabelledSet(f"names-{size}", "names", f"names-{size}", documents, 0.4 if size > 1000 else 0.05)
    asked = translated[:5000]
    documents = [_bare_name(entity, position % 6 > 0, rng) for position, entity in enumerate(asked)]
    yield LabelledSet(
        "names", "names", "wikidata-no-names", documents, 1.2, hidden=tuple(entity.id for entity in asked[::6])
    )


def _translated_sets(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> Iterator[LabelledSet]:
    """Works, institutions and things, whose names are translated rather than respelled."""
    things = [
        entity
        for entity in wikidata.values()
        if entity.names and "human" not in entity.types and entity.id not in benchmarked_ids(space.data)
    ]
    # The name model learned no common noun.
    unlearned = [
        entity for entity in things if kept_for_the_ranker(entity) or (entity.name.islower() and rng.random() < 0.08)
    ]
    for size, count in ((25_000, 3500), (1500, 700)):
        asked = rng.sample(unlearned, min(count, len(unlearned)))
        missing, ids = {entity.id for entity in asked[::8]}, {entity.id for entity in asked}
        table = [entity for entity in asked if entity.id not in missing]
        table += rng.sample([entity for entity in things if entity.id not in ids], size - len(table))
        space.kb_file(f"translated-{size}", partial(_names_alone, table))
        documents = {
            doc.id: doc
            for entity in asked
            for doc in (_bare_name(entity, entity.id not in missing, rng) for _ in range(2))
        }
        yield LabelledSet(
            f"translated-{size}",
            "translated",
            f"translated-{size}",
            list(documents.values()),
            2 if size > 2000 else 0.4,
        )


def _title_set(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> LabelledSet:
    """Longer names that share no spelling with the English one, so that only their meaning can link them."""
    titles = []
    for entity in (wikidata[entity.id] for entity in space.entities("translated-25000")):
        roman = Spelling.of(unqualified(entity.name)).roman
        foreign = [unqualified(name) for names in entity.names.values() for name in names[:2]]
        unlike = [name for name in foreign if SequenceMatcher(None, roman, Spelling.of(name).roman).ratio() < 0.4]
        if " " in roman and unlike:
            titles.append((entity.id, rng.choice(unlike)))
    titles = rng.sample(titles, min(4000, len(titles)))
    hidden = {entity for entity, _ in titles[::9]}
    documents = [
        Document(
            id=f"{entity_id} {text}",
            text=text,
            mentions=[Mention(0, len(text), "", NIL if entity_id in hidden else entity_id)],
        )
        for entity_id, text in titles
    ]
    return LabelledSet("titles", "translated", "translated-25000", documents, 2, hidden=tuple(sorted(hidden)))


def _cognate_set(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> LabelledSet:
    """Phrases in related languages. Some words look alike, and the others are translated and not substituted."""
    phrases = []
    for entity in (wikidata[entity.id] for entity in space.entities("translated-25000")):
        name = unqualified(entity.name).lower()
        foreign = sorted({unqualified(names[0]) for names in entity.names.values()}) if " " in name else []
        partly = [
            other
            for other in foreign
            if 0.35 < SequenceMatcher(None, name, other.lower()).ratio() < 0.8
            and len(set(name.split()) & set(other.lower().split())) <= 1
        ]
        phrases += [
            (other, entity.id) for other in rng.sample(partly, min(len(partly), 3 if entity.name.islower() else 1))
        ]
    documents = [cell(*phrase) for phrase in rng.sample(phrases, min(3000, len(phrases)))]
    return LabelledSet("cognates", "cognates", "translated-25000", documents, 2, dropped_share=0.1)


def _namesake_set(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> LabelledSet:
    """Sentences that give an entity's very name, where the table's only entity of that name may be another one."""

    def is_named(document: Document, mention: Mention) -> bool:
        entity = wikidata.get(mention.entity or "")
        return bool(entity and entity.description and document.surface(mention) in entity.all_names()[:3])

    articles = [
        replace(doc, mentions=[mention for mention in doc.mentions or [] if is_named(doc, mention)])
        for doc in space.documents("wikipedia", "train")
    ]
    sentences = _sentences(articles, 2000, rng)
    real = [
        wikidata[entity_id]
        for entity_id in sorted({str(mention.entity) for doc in sentences for mention in doc.mentions or []})
    ]
    table: list[Entity] = []
    kept: set[str] = set()
    for entity in real:
        other = entity
        if rng.random() < (0.25 if "human" in entity.types else 0.1):
            other = rng.choice([other for other in real if ("human" in other.types) == ("human" in entity.types)])
        kept |= {entity.id} & {other.id}
        named = Entity(
            id=entity.id, name=entity.name, aliases=entity.aliases[:2], popularity=rng.choice([None, 50, 300])
        )
        table.append(replace(named, description=other.description, types=other.types[:1], related=other.related[:2]))
    space.kb_file("namesakes", lambda: table)
    return LabelledSet("namesakes", "wikipedia", "namesakes", _relabelled(sentences, kept), 0.5)


def _domain_sets(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> Iterator[LabelledSet]:
    """Articles against small knowledge bases, in which some entities are missing and some are mere namesakes."""
    articles = space.documents("wikipedia", "train")
    for name, count, keep_names in (
        ("a", 4, False),
        ("b", 8, True),
        ("c", 16, False),
        ("d", 120, False),
        ("e", 120, True),
    ):
        documents = rng.sample(articles, count)
        ids = sorted(
            {str(mention.entity) for document in documents for mention in document.mentions or []} & set(wikidata)
        )
        described = [wikidata[entity_id] for entity_id in ids if wikidata[entity_id].description]
        entities, real, namesakes = [], set(), set()
        for entity in (
            wikidata[entity_id] if keep_names else replace(wikidata[entity_id], names={}) for entity_id in ids
        ):
            draw, other = rng.random(), rng.choice(described)
            if draw < 0.1 and entity.description:
                namesakes.add(entity.id)
                entities.append(
                    replace(entity, description=other.description, types=other.types, related=other.related)
                )
            elif draw > 0.2:
                entities.append(entity)
                real.add(entity.id)
        if name in "ace":
            entities = [replace(entity, popularity=10 * len(wikidata[entity.id].all_names())) for entity in entities]
        space.kb_file(f"domain-{name}", partial(iter, entities))
        cells = _relabelled(_cells(documents, 1200, random.Random(count), namesakes), real)
        documents = _relabelled(documents, real)
        weight = 0.3 if count > 100 else 0.06
        yield LabelledSet(f"domain-{name}", "wikipedia", f"domain-{name}", documents, weight / 2)
        yield LabelledSet(f"cells-{name}", "wikipedia", f"domain-{name}", cells, weight / 2)
        yield LabelledSet(f"sentences-{name}", "wikipedia", f"domain-{name}", _sentences(documents, 1200, rng), weight)


@cache
def training_sets(space: Workspace) -> list[LabelledSet]:
    if not (file := Location.of(space.work / "ranker-data" / "sets.pickle")).exists():
        file.write_bytes(pickle.dumps(_make_sets(space)))
    return pickle.loads(file.read_bytes())


def _make_sets(space: Workspace) -> list[LabelledSet]:
    rng = random.Random(0)
    wikidata = {entity.id: entity for entity in space.entities("wikidata")}
    bible, articles = space.documents("bible", "train"), space.documents("wikipedia", "train")
    newspapers = [
        replace(document, mentions=[mention._replace(type="") for mention in document.mentions or []])
        if hash_fraction(document.id) < 0.3
        else document
        for document in space.documents("hipe", "train")
        if not document.id.startswith("hipe2020")
    ]
    spare = [entity for entity in wikidata.values() if entity.id not in benchmarked_ids(space.data)]
    sets = list(_name_sets(space, wikidata, rng)) + list(_domain_sets(space, wikidata, rng))
    sets += _table_sets(space, wikidata, rng)
    for benchmark, kb, documents in (("wikipedia", "wikidata", articles), ("bible", "bible", bible)):
        sets.append(LabelledSet(f"{benchmark}-cells", benchmark, kb, _cells(documents, 2000, rng), 0.2))
        sets.append(LabelledSet(f"{benchmark}-sentences", benchmark, kb, _sentences(documents, 1500, rng), 0.2))
    for name, benchmark, kb, documents, weight in (
        ("bible", "bible", "bible", bible[::2], 1.0),
        ("bible-respelled", "bible", "bible", bible[1::2], 1.4),
        ("wikipedia", "wikipedia", "wikidata", articles[::3], 1.8),
        ("wikipedia-no-names", "wikipedia", "wikidata-no-names", articles[1::4], 1.0),
        ("hipe", "hipe", "wikidata", newspapers, 1.4),
    ):
        plain = LabelledSet(name, benchmark, kb, documents, weight, respelled=name.endswith("respelled"))
        sets += [plain, replace(plain, name=f"{name}-priors", weight=weight / 2, with_priors=True)]
    return [
        *sets,
        *_translated_sets(space, wikidata, rng),
        _namesake_set(space, wikidata, rng),
        *_near_miss_sets(space, wikidata, rng),
        _title_set(space, wikidata, random.Random(0)),
        *table_sets(space, wikidata, random.Random(0)),
        *contrast_sets(space, spare, random.Random(0)),
        *sense_sets(space, wikidata, random.Random(0)),
        _cognate_set(space, wikidata, random.Random(0)),
        twin_set(space, random.Random(0)),
    ]
