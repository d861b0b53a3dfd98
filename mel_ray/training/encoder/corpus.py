"""The passes that choose the encoder's examples and pool. None holds the corpus."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from mel_ray.errors import MelRayError
from mel_ray.hashes import text_hash
from mel_ray.io.raw import Record
from mel_ray.io.scans import InputFiles, Scan, scan_here
from mel_ray.records.documents import Document, Mention
from mel_ray.settings import Recipe
from mel_ray.training.encoder.examples import (
    Example,
    Group,
    SourceMentions,
    TargetMentions,
    draw_examples,
    example_batches,
    mention_fraction,
    sampling_rates,
)
from mel_ray.training.encoder.pool import Pool, PoolEntity, gather_pool
from mel_ray.training.encoder.pseudo_labels import PseudoLabeller
from mel_ray.training.labels import documents_of

_PASSES_PER_EPOCH = 8

Mentions = Callable[[Iterable[Document]], Iterator[tuple[Document, Mention, Group]]]


@dataclass(frozen=True)
class Corpus:
    """What every training worker holds."""

    pool: Pool
    dev: list[Example]
    passes: dict[str, int]
    """Over each side's drawn mentions."""
    pseudo_labeller: PseudoLabeller | None

    @property
    def has_target(self) -> bool:
        return "target" in self.passes


@dataclass(frozen=True)
class Side:
    """The mentions of one side, source or target."""

    inputs: InputFiles
    mentions: Mentions

    def _mentions(self, chunk: list[Record]) -> Iterator[tuple[Document, Mention, Group]]:
        return self.mentions(documents_of(chunk, self.inputs.options))

    def count(self, scan: Scan) -> Counter[Group]:
        total: Counter[Group] = Counter()
        for groups in scan(self.inputs, lambda chunk: Counter(group for *_, group in self._mentions(chunk))):
            total.update(groups)
        return total

    def sampler(self, counts: Counter[Group], wanted: int, seed: int) -> Callable[[list[Record]], pa.Table]:
        """From a chunk to its examples, which are then sorted by their `draw`."""
        rates, side = sampling_rates(counts, wanted), replace(self, inputs=self.inputs.without_files())
        return lambda chunk: draw_examples(
            side._mentions(chunk), rates, (seed, chunk[0].number, text_hash(chunk[0].content.hex()))
        )


def _passes(counts: Counter[Group], wanted: int) -> int:
    """Enough that few mentions come twice in one, and so twice in a row."""
    return 1 + _PASSES_PER_EPOCH * wanted // counts.total()


def _dev_examples(scan: Scan, dev: InputFiles, known: frozenset[str], each: int) -> list[Example]:
    def examples(chunk: list[Record]) -> list[Example]:
        mentions = SourceMentions(held_out_share=0, known=known)(documents_of(chunk, dev.options))
        return [
            Example.of(document, mention, mention_fraction(document, mention, 0)) for document, mention, _ in mentions
        ]

    by_language: defaultdict[str, list[Example]] = defaultdict(list)
    for found in scan(dev, examples):
        for example in found:
            by_language[example.lang].append(example)
        for lang, held in by_language.items():
            by_language[lang] = heapq.nsmallest(each, held, key=lambda example: example.draw)
    return sorted((example for held in by_language.values() for example in held), key=lambda example: example.draw)


def drawn_here(inputs: InputFiles, sample: Callable[[list[Record]], pa.Table]) -> pa.Table:
    return pa.concat_tables(scan_here(inputs, sample)).sort_by("draw")


@dataclass(frozen=True)
class Preparation:
    corpus: Corpus
    samplers: dict[str, tuple[InputFiles, Callable[[list[Record]], pa.Table]]]
    """For "source", and for "target" if the critic is on."""

    def batches_here(self, rows: int) -> tuple[Iterator[list[Example]], Iterator[list[Example]] | None]:
        """The source's and the target's, drawn in this process."""

        def batches(side: str) -> Iterator[list[Example]]:
            table = drawn_here(*self.samplers[side])
            return example_batches(lambda: [table], self.corpus.passes[side], rows)

        return batches("source"), batches("target") if self.corpus.has_target else None


def prepare(
    scan: Scan,
    *,
    kb: InputFiles,
    train: InputFiles,
    target: InputFiles,
    dev: InputFiles,
    labelled: dict[str, PoolEntity],
    held_out_share: float,
    name_model: Path,
    recipe: Recipe,
    examples: int,
) -> Preparation:
    known = frozenset(labelled)
    has_target = bool(target.files and recipe.adversary_weight)
    # Pushing NILs away works against the critic, which pulls unknown spellings in, and drowns max pooling's signal.
    with_nils = not has_target and recipe.pooling != "max"
    mentions = SourceMentions(
        held_out_share=held_out_share, known=known, by_language=recipe.names_only, with_nils=with_nils
    )
    source = Side(train, mentions)
    counts = source.count(scan)
    if not counts:
        raise MelRayError("All labelled documents were held out for the ranker. Split the text into more documents.")
    samplers = {"source": (train, source.sampler(counts, examples, recipe.seed))}
    passes = {"source": _passes(counts, examples)}
    if has_target:
        side = Side(target, TargetMentions(fraction=recipe.target_fraction, seed=recipe.seed))
        if not (surfaces := side.count(scan)):
            raise MelRayError("--target holds no mention for the critic. Add text, or raise --target-fraction.")
        samplers["target"] = (target, side.sampler(surfaces, examples, recipe.seed))
        passes["target"] = _passes(surfaces, examples)
    dev_examples = _dev_examples(scan, dev, known, recipe.dev_mentions)
    frequencies: Counter[str] = Counter()
    for (_, entity), count in counts.items():
        if isinstance(entity, str):
            frequencies[entity] += count
    pool = gather_pool(scan, kb, labelled, frequencies, [example.entity for example in dev_examples], recipe.pool_size)
    pseudo_labeller = (
        PseudoLabeller(name_model, pool, frequencies) if has_target and recipe.critic_view == "residual" else None
    )
    return Preparation(Corpus(pool, dev_examples, passes, pseudo_labeller), samplers)
