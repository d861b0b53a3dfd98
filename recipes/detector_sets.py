"""The text and the knowledge bases that the shipped detectors learn from."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from mel_ray.hashes import hash_fraction
from mel_ray.records.documents import Document
from mel_ray.records.entities import Entity
from recipes.workspace import Workspace

_CHARACTERS_PER_CORPUS, _HELD_OUT_CHARACTERS = 520_000, 60_000
_HELD_OUT, _RECASED = 0.1, 0.12
_SENTENCES_PER_DOCUMENT = 4


class Corpus(NamedTuple):
    name: str
    language: str
    train: list[Document]
    held_out: list[Document]


def _up_to(documents: Sequence[Document], characters: int) -> list[Document]:
    """A random choice."""
    shuffled = sorted(documents, key=lambda document: hash_fraction(document.id, 3))
    before = accumulate((len(document.text) for document in shuffled), initial=0)
    return [document for document, size in zip(shuffled, before, strict=False) if size < characters]


def _recased(document: Document, rng: random.Random) -> Document:
    """As in a headline, or as people type in a hurry."""
    text = rng.choice([str.lower, str.lower, str.upper, str.title])(document.text)
    return replace(document, text=text) if len(text) == len(document.text) and rng.random() < _RECASED else document


def _joined(sentences: Sequence[Document]) -> Iterator[Document]:
    """Corpora hold single sentences, whereas the detector must find where one ends."""
    for first in range(0, len(sentences), _SENTENCES_PER_DOCUMENT):
        text, mentions = "", []
        for sentence in sentences[first : first + _SENTENCES_PER_DOCUMENT]:
            shift = len(text)
            mentions += [one._replace(start=one.start + shift, end=one.end + shift) for one in sentence.mentions or ()]
            text += sentence.text + (" " if sentence.text.endswith(".") else "\n")
        yield replace(sentences[first], text=text, mentions=mentions)


def _prepared(documents: Sequence[Document], characters: int) -> list[Document]:
    rng, chosen = random.Random(0), _up_to(documents, characters)
    return list(_joined([_recased(document, rng) if len(document.text) < 1000 else document for document in chosen]))


def _is_usable(document: Document) -> bool:
    """The licence of hipe2020 allows no shipped weights, and a few long pages are marked only in part."""
    return not document.id.startswith("hipe2020") and len(document.text) < 1000 * (len(document.mentions or ()) + 5)


def corpora(space: Workspace) -> Iterator[Corpus]:
    """Those in which every name is marked."""
    files = [*space.data.glob("ner/*/train/*.jsonl.gz"), *space.data.glob("hipe/train/*.jsonl.gz")]
    for file in sorted(files):
        name, language = str(file.parents[1].relative_to(space.data)), file.name.partition(".")[0]
        has_dev = (file.parents[1] / "dev" / file.name).exists()
        train, dev = (
            [one for one in space.documents(name, split, language) if _is_usable(one)]
            for split in ("train", "dev" if has_dev else "train")
        )
        if not has_dev:
            dev = [document for document in train if hash_fraction(document.id) < _HELD_OUT]
            train = [document for document in train if hash_fraction(document.id) >= _HELD_OUT]
        if train:
            held_out = _prepared(dev, _HELD_OUT_CHARACTERS)
            yield Corpus(name.removeprefix("ner/"), language, _prepared(train, _CHARACTERS_PER_CORPUS), held_out)


def _as_a_table_has_it(mention: str, other: str, rng: random.Random) -> Entity:
    """Not always as the text has it, or that alone would tell a mention: it may be an alias, or uninflected."""
    name = mention.title() if mention.islower() or (mention.isupper() and len(mention) > 5) else mention
    last_word, popularity = name.split()[-1], rng.choice([None, round(100 ** rng.random())])
    if last_word.isalpha() and last_word.lower() != last_word.upper() and len(last_word) > 6 and rng.random() < 0.25:
        name = name[: -rng.randint(1, 3)]
    if rng.random() < 0.4:
        return Entity(id=mention, name=f"{other.title()} {len(name)}", aliases=[name], popularity=popularity)
    return Entity(id=mention, name=name, popularity=popularity)


def own_names(space: Workspace, corpus: Corpus, common_words: Callable[[], Sequence[Entity]]) -> str:
    """A user's small table: half of the names in the text, and names that are also common words."""

    def entities() -> Iterator[Entity]:
        names = {document.surface(mention) for document in corpus.held_out for mention in document.mentions or ()}
        chosen, rng = sorted(name for name in names if hash_fraction(name.casefold()) < 0.5), random.Random(0)
        yield from (_as_a_table_has_it(name, rng.choice(chosen), rng) for name in chosen)
        yield from common_words()

    space.kb_file(kb := f"names-of-{corpus.name}-{corpus.language}", entities)
    return kb


class TermSet(NamedTuple):
    kb: str
    documents: list[Document]
    """Just the mentions of its entities are marked."""
    complete: bool
    """Whether an unmarked name of the knowledge base is known not to be a mention."""


def _marking(documents: Sequence[Document], ids: set[str]) -> list[Document]:
    return [replace(one, mentions=[each for each in one.mentions or () if each.entity in ids]) for one in documents]


def _capitalised(entity: Entity) -> Entity:
    return replace(entity, name=entity.name[:1].upper() + entity.name[1:], popularity=None)


def term_sets(space: Workspace) -> Iterator[TermSet]:
    """Knowledge bases of things that no NER corpus marks, as a taxonomy or a product list is."""
    # Only some nouns are labelled in the dev text, and nearly all in the train text.
    documents = _up_to(space.documents("wordnet", "train"), 250_000)
    used = {mention.entity for document in documents for mention in document.mentions or ()}
    senses = list(space.entities("wordnet"))
    terms = [sense for sense in senses if sense.name.islower()]
    names = [sense for sense in senses if not sense.name.islower() and " " in sense.name]
    for number, (size, proper_names) in enumerate([(0, 0), (0, 0), (8000, 0), (20_000, 0), (0, 2500)]):
        # Whoever lists a term mostly means the word's usual sense, so its other senses are listed too.
        words = {sense.name for sense in terms if sense.id in used and hash_fraction(sense.name, number) < 0.25}
        chosen = [sense for sense in terms if sense.name in words or hash_fraction(sense.name, 9) < size / len(terms)]
        chosen = [replace(sense, aliases=[], related=[]) for sense in chosen + names[:proper_names]]
        space.kb_file(kb := f"terms-{number}", partial(list, map(_capitalised, chosen) if number % 2 else chosen))
        yield TermSet(kb, _marking(documents, {sense.id for sense in chosen}), True)
    for language in ("el", "ja", "mr", "vi", "en"):
        articles = _up_to(space.documents("wikipedia", "train", language), 60_000)
        linked = {article.surface(mention) for article in articles for mention in article.mentions or ()}
        space.kb_file(kb := f"links-{language}", partial(list, (Entity(id=name, name=name) for name in sorted(linked))))
        yield TermSet(kb, articles, False)
