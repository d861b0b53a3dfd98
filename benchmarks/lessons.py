"""The labelled sets that shipped rankers learn from, and their candidates, gathered once and kept.

Nothing here comes from `xct`, from `hipe2020`, or from `bible` in another language than English.
"""

import pickle
import random
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cache, cached_property

import numpy as np
import torch

from benchmarks.fit_name_model import benchmarked_ids, kept_for_the_ranker
from benchmarks.workspace import ENCODERS, Workspace
from mel_ray.data.batches import mention_batches
from mel_ray.data.documents import Document, Mention
from mel_ray.data.entities import Entity, unqualified
from mel_ray.data.hashes import lottery, text_hashes
from mel_ray.data.records import NIL
from mel_ray.data.storage import Location
from mel_ray.dense.folders import load_for_inference
from mel_ray.dense.hub import model_files
from mel_ray.index.catalog import Catalog
from mel_ray.names.spelling import Spelling, SpellingModel
from mel_ray.names.spelling_fit import respell
from mel_ray.ranking.candidates import gather_candidates, read_contexts
from mel_ray.ranking.entity_types import type_class
from mel_ray.ranking.fit import Lesson
from mel_ray.ranking.lessons import folds_with_priors, respelled
from mel_ray.ranking.shortlists import Shortlister
from mel_ray.settings import LinkOptions

_TABLES = (10, 20, 40, 80, 160, 1000, 2000)
_SMALL_KBS = (12, 30, 60, 150, 400, 3000)


@dataclass(frozen=True)
class LabelledSet:
    name: str
    benchmark: str
    """A ranker that is fitted without this benchmark leaves the set out."""
    kb: str
    documents: Sequence[Document]
    weight: float
    with_priors: bool = False
    hidden: tuple[str, ...] = ()
    respelled: bool = False


def _relabelled(documents: Sequence[Document], kept: set[str]) -> list[Document]:
    def label(mention: Mention) -> Mention:
        return mention if mention.entity in kept or not mention.entity else mention._replace(entity=NIL)

    return [replace(document, mentions=list(map(label, document.mentions))) for document in documents]


def _sentences(documents: Sequence[Document], count: int, rng: random.Random) -> list[Document]:
    """One mention with a line of context, as in a question or a cell."""
    labelled = [(document, one) for document in documents for one in document.mentions if one.entity]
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
        (doc.surface(one), one) for doc in documents for one in doc.mentions if one.entity and one.entity not in skipped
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
    spare = [one for one in wikidata.values() if kept_for_the_ranker(one) and one.description]
    spare = [one for one in spare if one.id not in benchmarked_ids(space.data)]
    for number, size in enumerate(_TABLES):
        drawn, scale = rng.sample(spare, size * 5 // 4), rng.choice([1, 30, 1000])
        table = [
            Entity(id=one.id, name=one.name, aliases=one.aliases) if number % 3 == 2
            else replace(one, names=one.names if number % 2 else {}, popularity=scale * len(one.all_names()))
            for one in drawn[:size]
        ]  # fmt: skip
        space.kb_file(f"table-{size}", lambda table=table: table)
        rounds = max(1, 300 // size)
        documents = [_typed_name(one, place < size, rng) for place, one in enumerate(drawn) for _ in range(rounds)]
        yield LabelledSet(f"table-{size}", "", f"table-{size}", documents, 0.25 if size >= 1000 else 0.08)


def _near_miss_sets(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> Iterator[LabelledSet]:
    """Strangers to the small tables, most of whom share a word with a name there: Pierre Curie is not Marie Curie."""
    by_word, spare = defaultdict(list), [one for one in wikidata.values() if one.id not in benchmarked_ids(space.data)]
    for entity in spare:
        for word in unqualified(entity.name).split() if " " in unqualified(entity.name) else ():
            by_word[word].append(entity)
    for kb in (*(f"table-{size}" for size in _TABLES), *(f"names-{size}" for size in _SMALL_KBS)):
        table = list(space.entities(kb))
        names = {unqualified(name).casefold() for one in table for name in wikidata[one.id].all_names()}
        words = [word for one in table for word in unqualified(one.name).split() if len(word) > 3 and by_word[word]]
        strangers = [rng.choice(by_word[rng.choice(words)] if rng.random() < 0.65 else spare) for _ in range(300)]
        documents = [
            _bare_name(one if rng.random() < 0.3 else replace(one, names={}), False, rng)
            for one in strangers
            if unqualified(one.name).casefold() not in names
        ]
        yield LabelledSet(f"near-{kb}", "", kb, documents, 0.03)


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
    spare = [one for one in wikidata.values() if kept_for_the_ranker(one) and one.id not in unseen]
    translated = [one for one in spare if one.names]
    rng.shuffle(translated)
    for size in _SMALL_KBS:
        asked = [translated.pop() for _ in range(size // 2 + 30)]
        known = asked[: min(size, len(asked) * 5 // 6)]
        filler = rng.sample(translated + [one for one in spare if not one.names], size - len(known))
        space.kb_file(f"names-{size}", lambda kb=known + filler: (Entity(id=one.id, name=one.name) for one in kb))
        documents = [_bare_name(one, True, rng) for one in known * (4 if size < 1000 else 1)]
        documents += (_bare_name(one, False, rng) for one in asked[len(known) :])
        yield LabelledSet(f"names-{size}", "", f"names-{size}", documents, 0.4 if size > 1000 else 0.05)
    asked = translated[:5000]
    documents = [_bare_name(one, place % 6 > 0, rng) for place, one in enumerate(asked)]
    yield LabelledSet("names", "", "wikidata-no-names", documents, 1.2, hidden=tuple(one.id for one in asked[::6]))


def _translated_sets(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> Iterator[LabelledSet]:
    """Works, institutions and things, whose names are translated rather than respelled."""
    things = [
        one
        for one in wikidata.values()
        if one.names and "human" not in one.types and one.id not in benchmarked_ids(space.data)
    ]
    # The name model learned no common noun.
    unlearned = [one for one in things if kept_for_the_ranker(one) or (one.name.islower() and rng.random() < 0.08)]
    for size, count in ((25_000, 3500), (1500, 700)):
        asked = rng.sample(unlearned, min(count, len(unlearned)))
        missing, ids = {one.id for one in asked[::8]}, {one.id for one in asked}
        table = [one for one in asked if one.id not in missing]
        table += rng.sample([one for one in things if one.id not in ids], size - len(table))
        space.kb_file(f"translated-{size}", lambda table=table: (Entity(id=one.id, name=one.name) for one in table))
        documents = {
            doc.id: doc for one in asked for doc in (_bare_name(one, one.id not in missing, rng) for _ in range(2))
        }
        yield LabelledSet(
            f"translated-{size}", "", f"translated-{size}", list(documents.values()), 2 if size > 2000 else 0.4
        )


def _title_set(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> LabelledSet:
    """Longer names that share no spelling with the English one, so that only their meaning can link them."""
    titles = []
    for entity in (wikidata[one.id] for one in space.entities("translated-25000")):
        own = Spelling.of(unqualified(entity.name)).roman
        foreign = [unqualified(name) for names in entity.names.values() for name in names[:2]]
        unlike = [name for name in foreign if SequenceMatcher(None, own, Spelling.of(name).roman).ratio() < 0.4]
        if " " in own and unlike:
            titles.append((entity.id, rng.choice(unlike)))
    titles = rng.sample(titles, min(4000, len(titles)))
    hidden = {entity for entity, _ in titles[::9]}
    documents = [
        Document(id=f"{one} {text}", text=text, mentions=[Mention(0, len(text), "", NIL if one in hidden else one)])
        for one, text in titles
    ]
    return LabelledSet("titles", "", "translated-25000", documents, 2, hidden=tuple(sorted(hidden)))


def _namesake_set(space: Workspace, wikidata: dict[str, Entity], rng: random.Random) -> LabelledSet:
    """Sentences that give an entity's very name, where the table's only entity of that name may be another one."""

    def is_named(document: Document, mention: Mention) -> bool:
        entity = wikidata.get(mention.entity)
        return bool(entity and entity.description and document.surface(mention) in entity.all_names()[:3])

    articles = [
        replace(doc, mentions=[one for one in doc.mentions if is_named(doc, one)])
        for doc in space.documents("wikipedia", "train")
    ]
    sentences = _sentences(articles, 2000, rng)
    real = [wikidata[one] for one in sorted({doc.mentions[0].entity for doc in sentences})]
    table, kept = [], set()
    for entity in real:
        other = entity
        if rng.random() < (0.25 if "human" in entity.types else 0.1):
            other = rng.choice([one for one in real if ("human" in one.types) == ("human" in entity.types)])
        kept |= {entity.id} & {other.id}
        own = {
            "id": entity.id,
            "name": entity.name,
            "aliases": entity.aliases[:2],
            "popularity": rng.choice([None, 50, 300]),
        }
        table.append(Entity(**own, description=other.description, types=other.types[:1], related=other.related[:2]))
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
        ids = sorted({one.entity for document in documents for one in document.mentions} & set(wikidata))
        described = [wikidata[one] for one in ids if wikidata[one].description]
        entities, real, namesakes = [], set(), set()
        for entity in (wikidata[one] if keep_names else replace(wikidata[one], names={}) for one in ids):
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
            entities = [replace(one, popularity=10 * len(wikidata[one.id].all_names())) for one in entities]
        space.kb_file(f"domain-{name}", lambda entities=entities: entities)
        cells = _relabelled(_cells(documents, 1200, random.Random(count), namesakes), real)
        documents = _relabelled(documents, real)
        weight = 0.3 if count > 100 else 0.06
        yield LabelledSet(f"domain-{name}", "wikipedia", f"domain-{name}", documents, weight / 2)
        yield LabelledSet(f"cells-{name}", "wikipedia", f"domain-{name}", cells, weight / 2)
        yield LabelledSet(f"sentences-{name}", "wikipedia", f"domain-{name}", _sentences(documents, 1200, rng), weight)


@cache
def training_sets(space: Workspace) -> list[LabelledSet]:
    if not (file := Location.of(space.work / "lessons" / "sets.pickle")).exists():
        file.write_bytes(pickle.dumps(_make_sets(space)))
    return pickle.loads(file.read_bytes())


def _make_sets(space: Workspace) -> list[LabelledSet]:
    rng = random.Random(0)
    wikidata = {entity.id: entity for entity in space.entities("wikidata")}
    bible, articles = space.documents("bible", "train"), space.documents("wikipedia", "train")
    newspapers = [
        replace(one, mentions=[mention._replace(type="") for mention in one.mentions]) if lottery(one.id) < 0.3 else one
        for one in space.documents("hipe", "train")
        if not one.id.startswith("hipe2020")
    ]
    sets = list(_name_sets(space, wikidata, rng)) + list(_domain_sets(space, wikidata, rng))
    sets += _table_sets(space, wikidata, rng)
    for benchmark, kb, documents in (("wikipedia", "wikidata", articles), ("bible", "bible", bible)):
        sets.append(LabelledSet(f"{benchmark}-cells", benchmark, kb, _cells(documents, 2000, rng), 0.2))
        sets.append(LabelledSet(f"{benchmark}-sentences", benchmark, kb, _sentences(documents, 1500, rng), 0.2))
    for name, benchmark, kb, documents, weight in (
        ("bible", "bible", "bible", bible, 0.5),
        ("bible-respelled", "bible", "bible", bible, 0.5),
        ("wikipedia", "wikipedia", "wikidata", articles, 1.0),
        ("wikipedia-no-names", "wikipedia", "wikidata-no-names", articles, 1.0),
        ("hipe", "hipe", "wikidata", newspapers, 1.0),
    ):
        plain = LabelledSet(name, benchmark, kb, documents, weight, respelled=name.endswith("respelled"))
        sets += [plain, replace(plain, name=f"{name}-priors", weight=weight / 3, with_priors=True)]
    return [
        *sets,
        *_translated_sets(space, wikidata, rng),
        _namesake_set(space, wikidata, rng),
        *_near_miss_sets(space, wikidata, rng),
        _title_set(space, wikidata, random.Random(0)),
    ]


class _Remembering:
    """An encoder that reads each name and each mention once, however many sets and fits ask for it."""

    def __init__(self, name: str, file: Location) -> None:
        self._name, self.file = name, file
        self.names_read, self.mentions_read = pickle.loads(file.read_bytes()) if file.exists() else ({}, {})

    @cached_property
    def _encoder(self):
        return load_for_inference(model_files(self._name), "auto")

    @property
    def reading(self):
        return self._encoder.reading

    def names(self, names):
        if new := [name for name in dict.fromkeys(names) if name not in self.names_read]:
            self.names_read |= dict(zip(new, self._encoder.names(new).half().numpy(), strict=True))
        return torch.from_numpy(np.stack([self.names_read[name] for name in names]))

    def reader(self, documents: Sequence[Document]):
        keys = [(doc.id, doc.offset + one.start, doc.surface(one)) for doc in documents for one in doc.mentions]

        def read(wanted):
            new = wanted & np.array([key not in self.mentions_read for key in keys])
            if new.any():
                vectors = np.stack(read_contexts(self._encoder, documents, new), axis=1).astype(np.float16)
                self.mentions_read |= {keys[n]: pair for n, pair in zip(np.flatnonzero(new), vectors, strict=True)}
            pairs = np.stack([self.mentions_read[keys[n]] for n in np.flatnonzero(wanted)])
            return tuple(np.ascontiguousarray(pairs[:, kind], np.float32) for kind in (0, 1))

        return read

    def save(self) -> None:
        self.file.write_bytes(pickle.dumps((self.names_read, self.mentions_read)))


class Classroom:
    """Lessons for one encoder. Its scratch files are this program's own."""

    def __init__(self, space: Workspace, encoder: str) -> None:
        self.space, self.name, self.scratch = space, encoder, Location.of(space.work / "lessons" / encoder)
        self.encoder = None if encoder == "names" else _Remembering(ENCODERS[encoder], self.scratch / "vectors.pickle")
        self._shortlisters: dict[tuple, Shortlister] = {}

    def _shortlister(self, kb: str, hidden: tuple[str, ...]) -> Shortlister:
        if (kb, hidden) not in self._shortlisters:
            # Without an encoder, any index of the knowledge base will do.
            index = self.space.index(kb, self.name if self.encoder else "minilm")
            spelling = SpellingModel.load(index.model().spelling).for_inference(exact=False)
            self._shortlisters[kb, hidden] = Shortlister(
                Catalog.mapped(index, text_hashes(hidden)), spelling, self.encoder, LinkOptions().dense_k
            )
        return self._shortlisters[kb, hidden]

    def lessons(self, labelled: LabelledSet, priors=None) -> list[Lesson]:
        shortlister, file = self._shortlister(labelled.kb, labelled.hidden), self.scratch / f"{labelled.name}.pickle"
        if file.exists():
            gathered = pickle.loads(file.read_bytes())
        else:
            folds = folds_with_priors(labelled.documents) if labelled.with_priors else [(labelled.documents, priors)]
            with torch.no_grad():
                gathered = [
                    gather_candidates(batch, shortlister, counted)
                    for documents, counted in folds
                    for batch in mention_batches(respelled(documents, 0) if labelled.respelled else documents)
                ]
            file.write_bytes(pickle.dumps(gathered))
        distinct = sum(
            len({document.surface(one) for one in document.mentions if one.entity}) for document in labelled.documents
        )
        return [
            Lesson(
                candidates=candidates,
                catalog=shortlister.catalog,
                read=self.encoder.reader(candidates.documents) if self.encoder else None,
                weight=labelled.weight / distinct,
            )
            for candidates in gathered
        ]

    def save(self) -> None:
        if self.encoder:
            self.encoder.save()
