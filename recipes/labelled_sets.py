"""What every recipe for a labelled set shares."""

from collections.abc import Sequence
from dataclasses import dataclass

from mel_ray.records.documents import Document, Mention


@dataclass(frozen=True)
class LabelledSet:
    name: str
    kind: str
    """A ranker that is fitted without a kind of data leaves out all its sets."""
    kb: str
    documents: Sequence[Document]
    weight: float
    with_priors: bool = False
    hidden: tuple[str, ...] = ()
    """Entities that the index does not find."""
    respelled: bool = False
    dropped_share: float = 0
    """Of the labelled entities: they are taken out of the candidates, and their mentions become NIL."""


def cell(text: str, entity: str, number: int = 0) -> Document:
    return Document(id=f"{number} {text}", text=text, mentions=[Mention(0, len(text), "", entity)])


def sentence(before: str, text: str, after: str, entity: str) -> Document:
    mention = Mention(len(before), len(before) + len(text), "", entity)
    return Document(id=before + text + after, text=before + text + after, mentions=[mention])
