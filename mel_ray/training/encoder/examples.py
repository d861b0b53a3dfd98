"""Which mentions training sees, and in which order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mel_ray.hashes import hash_fraction, text_hash
from mel_ray.names.keys import native_key
from mel_ray.records.documents import Document, Mention
from mel_ray.records.fields import NIL

_CONTEXT_CHARACTERS = 300
# Bounds the table of surfaces, however large the corpus.
_SURFACE_BUCKETS = 1 << 18

Group = tuple[str, str | int]
"""Mentions that are counted together: of one entity, or where there is none, of one surface."""


class Example(NamedTuple):
    text: str
    start: int
    end: int
    lang: str
    entity: str
    """Empty for a target mention."""
    draw: float
    """A random number that orders the examples and seeds every choice about this one, on any worker."""

    @classmethod
    def of(cls, document: Document, mention: Mention, draw: float) -> "Example":
        first = max(0, mention.start - _CONTEXT_CHARACTERS)
        end = min(mention.end, mention.start + _CONTEXT_CHARACTERS)
        text = document.text[first : end + _CONTEXT_CHARACTERS]
        return cls(text, mention.start - first, end - first, document.language, mention.entity or "", draw)


_SCHEMA = pa.schema([
    *zip(Example._fields, (pa.string(), pa.int32(), pa.int32(), pa.string(), pa.string(), pa.float64()), strict=True),
    ("draws", pa.list_(pa.float64())),
])  # fmt: skip


def example_batches(read: Callable[[], Iterable[pa.Table]], passes: int, rows: int) -> Iterator[list[Example]]:
    """A mention is stored once with all its draws. Each pass over the tables gives those in its share of [0, 1)."""

    def in_pass(table: pa.Table, number: int) -> Iterator[Example]:
        draws = table["draws"].combine_chunks()
        now = (draws.flatten().to_numpy() * passes).astype(int) == number
        due = table.take(pc.list_parent_indices(draws).filter(now)).select(Example._fields[:-1]).to_pylist()
        return (
            Example(**row, draw=draw) for row, draw in zip(due, draws.flatten().filter(now).to_pylist(), strict=True)
        )

    examples = (example for number in range(passes) for table in read() for example in in_pass(table, number))
    return iter(lambda: list(islice(examples, rows)), [])


def mention_fraction(document: Document, mention: Mention, seed: int) -> float:
    return hash_fraction(f"{document.id}\n{mention.start}\n{mention.end}", seed)


def _bucket(document: Document, mention: Mention) -> int:
    return text_hash(native_key(document.surface(mention))) % _SURFACE_BUCKETS


def is_for_ranker(document: Document, share: float) -> bool:
    """Whether the document is the ranker's, and hidden from the encoder."""
    return hash_fraction(document.id) < share


@dataclass(frozen=True, kw_only=True)
class SourceMentions:
    held_out_share: float
    known: Container[str]
    by_language: bool = False
    with_nils: bool = False

    def __call__(self, documents: Iterable[Document]) -> Iterator[tuple[Document, Mention, Group]]:
        for document in documents:
            if not is_for_ranker(document, self.held_out_share):
                lang = document.language if self.by_language else ""
                for mention in document.mentions or ():
                    if mention.entity == NIL and self.with_nils:
                        yield document, mention, (lang, _bucket(document, mention))
                    elif mention.entity != NIL and mention.entity in self.known:
                        yield document, mention, (lang, str(mention.entity))


@dataclass(frozen=True, kw_only=True)
class TargetMentions:
    fraction: float
    seed: int

    def __call__(self, documents: Iterable[Document]) -> Iterator[tuple[Document, Mention, Group]]:
        for document in documents:
            for mention in document.mentions or ():
                if mention_fraction(document, mention, self.seed) < self.fraction:
                    yield document, mention._replace(entity=None), (document.language, _bucket(document, mention))


def sampling_rates(counts: Counter[Group], wanted: int) -> dict[Group, float]:
    """How often to draw each mention: by its group's frequency^-1/2, and equally for each language.

    Flattening both sides alike matters: otherwise the critic tells them apart by the entities they mention.
    """
    mass: defaultdict[str, float] = defaultdict(float)
    for lang, count in sorted((lang, count) for (lang, _), count in counts.items()):
        mass[lang] += count**0.5
    # The number drawn is Poisson, so ask for five standard deviations more than are wanted.
    each = (wanted + 5 * wanted**0.5 + 10) / max(len(mass), 1)
    return {group: each * count**-0.5 / mass[group[0]] for group, count in counts.items()}


def draw_examples(
    mentions: Iterable[tuple[Document, Mention, Group]], rates: Mapping[Group, float], seed: Any
) -> pa.Table:
    rng = np.random.default_rng(seed)
    drawn = [
        Example.of(document, mention, rng.random())._asdict() | {"draws": rng.random(count)}
        for document, mention, group in mentions
        if (count := rng.poisson(rates[group]))
    ]
    return pa.Table.from_pylist(drawn, _SCHEMA)
