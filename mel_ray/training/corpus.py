"""The passes over documents and entities that come before training. None holds the corpus."""

import heapq
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa

from mel_ray.data.documents import Document, Mention, parse_document
from mel_ray.data.hashes import text_hash
from mel_ray.data.records import NIL, ReadOptions, Record, Reject, check_reject_budget, parse_records
from mel_ray.data.scans import Scan, Source
from mel_ray.errors import MelRayError
from mel_ray.settings import Recipe
from mel_ray.training.examples import (
    Example,
    Group,
    SourceMentions,
    TargetMentions,
    draw_examples,
    is_held_out,
    mention_lottery,
    sampling_rates,
)
from mel_ray.training.guide import Guide
from mel_ray.training.pool import Member, Pool, find_labelled, gather_pool

log = logging.getLogger(__name__)

Detect = Callable[[list[Document]], list[Document]]
Mentions = Callable[[Iterable[Document]], Iterator[tuple[Document, Mention, Group]]]


@dataclass(frozen=True)
class Corpus:
    """What every training worker holds."""

    pool: Pool
    dev: list[Example]
    has_target: bool
    guide: Guide | None


@dataclass
class Tally:
    labels: Counter[str] = field(default_factory=Counter)
    records: int = 0
    characters: int = 0
    without_mentions: int = 0
    rejects: list[Reject] = field(default_factory=list)


def documents_of(chunk: list[Record], options: ReadOptions) -> list[Document]:
    return [document for _, document in parse_records(chunk, partial(parse_document, labelled=True), options)[0]]


def _tally(chunk: list[Record], options: ReadOptions) -> Tally:
    parsed, rejects = parse_records(chunk, partial(parse_document, labelled=True), options)
    labels = Counter(mention.entity for _, one in parsed for mention in one.mentions or () if mention.entity)
    characters = sum(len(one.text) for _, one in parsed)
    return Tally(labels, len(chunk), characters, sum(one.mentions is None for _, one in parsed), rejects)


def tally(scan: Scan, source: Source, max_rejected: float) -> Tally:
    total = Tally()
    for part in scan(source, partial(_tally, options=source.options)):
        total.labels.update(part.labels)
        total.records += part.records
        total.characters += part.characters
        total.without_mentions += part.without_mentions
        total.rejects += part.rejects
    if total.rejects:
        check_reject_budget(len(total.rejects), total.records, max_rejected, f"One is {total.rejects[0]}.")
        log.warning("Skipped %d bad records. One is %s.", len(total.rejects), total.rejects[0])
    return total


def sample_documents(scan: Scan, source: Source, share: float) -> list[Document]:
    drawn = scan(source, lambda chunk: [one for one in documents_of(chunk, source.options) if is_held_out(one, share)])
    return sorted(chain.from_iterable(drawn), key=lambda document: (document.id, document.text))


def usable_labels(scan: Scan, kb: Source, train: Tally, dev: Tally) -> dict[str, Member]:
    labelled = find_labelled(scan, kb, [*train.labels, *dev.labels])
    unknown = Counter({gold: count for gold, count in train.labels.items() if gold != NIL and gold not in labelled})
    example = f", such as {min(unknown)!r}" if unknown else ""
    if not any(gold in labelled for gold in train.labels):
        raise MelRayError(
            f"The training documents have no usable label: {train.labels[NIL]:,} mentions are NIL and "
            f"{unknown.total():,} name an id that the knowledge base lacks{example}. "
            "Give mentions an `entity` that is an id of --kb."
        )
    if unknown:
        log.warning("Skipped %d mentions whose gold id the knowledge base lacks%s.", unknown.total(), example)
    return labelled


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
    chosen = sorted((example for held in by_language.values() for example in held), key=lambda example: example.draw)
    if dev.files and not chosen:
        raise MelRayError(
            "No mention in --dev is labelled with an id of the knowledge base. Label some, or drop --dev."
        )
    return chosen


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
