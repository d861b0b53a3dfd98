"""Making labelled documents teach what the ranker meets on new text."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from mel_ray.data.documents import Document, Mention
from mel_ray.data.hashes import text_hash
from mel_ray.names.spelling import Spelling
from mel_ray.names.spelling_fit import in_another_accent
from mel_ray.ranking.priors import LinkCounts, Priors, count_links

_FOLDS = 5
# From a neighbouring language to a distant one; and some names are translated, or have another root.
_CHANGED_SHARES = (0.15, 0.3, 0.45)
_UNRECOGNISABLE = 0.03


def folds_with_priors(
    documents: Sequence[Document], counts: LinkCounts | None = None
) -> Iterator[tuple[list[Document], Priors | None]]:
    """Each fold with the priors of all other labels: a mention's own label would give its answer away."""
    counts = count_links(documents) if counts is None else counts
    for fold in range(_FOLDS):
        own = [document for document in documents if text_hash(document.id, 1) % _FOLDS == fold]
        yield own, Priors.of(Counter(counts) - count_links(own))


def rewritten(document: Document, rewrite: Callable[[str, Mention], str]) -> Document:
    """With other text in each mention's place. A mention that overlaps an earlier one is dropped."""
    pieces: list[str] = []
    mentions: list[Mention] = []
    read = written = 0
    for mention in document.mentions or ():
        if mention.start >= read:
            pieces += [document.text[read : mention.start], rewrite(document.surface(mention), mention)]
            start = written + len(pieces[-2])
            read, written = mention.end, start + len(pieces[-1])
            mentions.append(mention._replace(start=start, end=written))
    return replace(document, text="".join(pieces) + document.text[read:], mentions=mentions)


def _respelled(document: Document, seed: int) -> Document:
    rng = random.Random(text_hash(document.id, seed))
    distance = rng.choice(_CHANGED_SHARES)

    @cache
    def other_spelling(surface: str) -> str:
        changed = 1 if rng.random() < _UNRECOGNISABLE else distance
        return in_another_accent(Spelling.of(surface).roman, changed, rng).title() or surface

    return rewritten(document, lambda surface, _: other_spelling(surface))


def respelled(documents: Sequence[Document], seed: int) -> list[Document]:
    """The documents with their names spelled otherwise, as another language would.

    Labels in the knowledge base's own language would else teach that an inexact match is a wrong one.
    """
    return [_respelled(document, seed) for document in documents]
