"""The passes that choose the encoder's examples and pool. None holds the corpus."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from mel_ray.data.documents import Document, Mention
from mel_ray.data.hashes import text_hash
from mel_ray.data.records import Record
from mel_ray.data.scans import Scan, Source
from mel_ray.errors import MelRayError
from mel_ray.settings import Recipe
from mel_ray.training.examples import (
    Example,
    Group,
    SourceMentions,
    TargetMentions,
    draw_examples,
    mention_lottery,
    sampling_rates,
)
from mel_ray.training.guide import Guide
from mel_ray.training.labels import documents_of
from mel_ray.training.pool import Member, Pool, gather_pool

Detect = Callable[[list[Document]], list[Document]]
Mentions = Callable[[Iterable[Document]], Iterator[tuple[Document, Mention, Group]]]


@dataclass(frozen=True)
class Corpus:
    """What every training worker holds."""

    pool: Pool
    dev: list[Example]
    has_target: bool
    guide: Guide | None


@dataclass(frozen=True)
class Stream:
    """The mentions of one side, source or target."""

    source: Source
    mentions: Mentions
    detect: Detect | None = None

    def _mentions(self, chunk: list[Record]) -> Iterator[tuple[Document, Mention, Group]]:
        documents = documents_of(chunk, self.source.options)
        return self.mentions(self.detect(documents) if self.detect else documents)

    def count(self, scan: Scan) -> Counter[Group]:
        total: Counter[Group] = Counter()
        for groups in scan(self.source, lambda chunk: Counter(group for *_, group in self._mentions(chunk))):
            total.update(groups)
        return total

    def sampler(self, counts: Counter[Group], wanted: int, seed: int) -> Callable[[list[Record]], pa.Table]:
        """From a chunk to its examples, which are then sorted by their `draw`."""
        rates = sampling_rates(counts, wanted)
        return lambda chunk: draw_examples(
            self._mentions(chunk), rates, (seed, chunk[0].number, text_hash(chunk[0].content.hex()))
        )


def _dev_examples(scan: Scan, dev: Source, known: frozenset[str], each: int) -> list[Example]:
    def examples(chunk: list[Record]) -> list[Example]:
        mentions = SourceMentions(held_out_share=0, known=known)(documents_of(chunk, dev.options))
        return [Example.of(document, one, mention_lottery(document, one, 0)) for document, one, _ in mentions]

    by_language: defaultdict[str, list[Example]] = defaultdict(list)
    for found in scan(dev, examples):
        for example in found:
            by_language[example.lang].append(example)
        for lang, held in by_language.items():
            by_language[lang] = heapq.nsmallest(each, held, key=lambda example: example.draw)
    return sorted((example for held in by_language.values() for example in held), key=lambda example: example.draw)


@dataclass(frozen=True)
class Preparation:
    corpus: Corpus
    samplers: dict[str, tuple[Source, Callable[[list[Record]], pa.Table]]]
    """For "source", and for "target" if the critic is on."""


def prepare(
    scan: Scan,
    *,
    kb: Source,
    train: Source,
    target: Source,
    dev: Source,
    labelled: dict[str, Member],
    held_out_share: float,
    spelling: Path,
    recipe: Recipe,
    examples: int,
    detect: Detect | None = None,
) -> Preparation:
    known = frozenset(labelled)
    source = Stream(train, SourceMentions(held_out_share=held_out_share, known=known))
    counts = source.count(scan)
    if not counts:
        raise MelRayError("All labelled documents were held out for the ranker. Split the text into more documents.")
    samplers = {"source": (train, source.sampler(counts, examples, recipe.seed))}
    if target.files and recipe.adversary_weight:
        stream = Stream(target, TargetMentions(fraction=recipe.target_fraction, seed=recipe.seed), detect)
        if not (surfaces := stream.count(scan)):
            raise MelRayError("--target holds no mention for the critic. Add text, or raise --target-fraction.")
        samplers["target"] = (target, stream.sampler(surfaces, examples, recipe.seed))
    dev_examples = _dev_examples(scan, dev, known, recipe.dev_mentions)
    frequencies = Counter({str(entity): count for (_, entity), count in counts.items()})
    pool = gather_pool(scan, kb, labelled, frequencies, [one.entity for one in dev_examples], recipe.pool_size)
    has_target = "target" in samplers
    guide = Guide(spelling, pool, frequencies) if has_target and recipe.critic_view == "residual" else None
    return Preparation(Corpus(pool, dev_examples, has_target, guide), samplers)
