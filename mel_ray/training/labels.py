"""Counting, checking and sampling the documents that `train` is given."""

import logging
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from mel_ray.errors import MelRayError
from mel_ray.hashes import hash_fraction
from mel_ray.io.raw import Record, Reject, check_reject_budget, parse_records
from mel_ray.io.scans import InputFiles, Scan
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import Document, parse_document
from mel_ray.records.fields import NIL, without_float_ending
from mel_ray.training.encoder.pool import PoolEntity, find_labelled

log = logging.getLogger(__name__)

_LONG_CHARACTERS = 100_000


@dataclass
class Tally:
    labels: Counter[str] = field(default_factory=Counter)
    records: int = 0
    characters: int = 0
    without_mentions: int = 0
    rejects: list[Reject] = field(default_factory=list)

    def labels_among(self, ids: Container[str]) -> int:
        return sum(count for entity, count in self.labels.items() if entity in ids)


def documents_of(chunk: list[Record], options: ReadOptions) -> list[Document]:
    return [document for _, document in parse_records(chunk, partial(parse_document, labelled=True), options)[0]]


def _tally(chunk: list[Record], options: ReadOptions) -> Tally:
    parsed, rejects = parse_records(chunk, partial(parse_document, labelled=True), options)
    labels = Counter(mention.entity for _, document in parsed for mention in document.mentions or () if mention.entity)
    characters = sum(len(document.text) for _, document in parsed)
    return Tally(labels, len(chunk), characters, sum(document.mentions is None for _, document in parsed), rejects)


def tally(scan: Scan, inputs: InputFiles, max_rejected: float) -> Tally:
    total = Tally()
    for part in scan(inputs, partial(_tally, options=inputs.options)):
        total.labels.update(part.labels)
        total.records += part.records
        total.characters += part.characters
        total.without_mentions += part.without_mentions
        total.rejects += part.rejects
    if total.rejects:
        check_reject_budget(len(total.rejects), total.records, max_rejected, f"One is {total.rejects[0]}.")
        log.warning("Skipped %d bad records. One is %s.", len(total.rejects), total.rejects[0])
    return total


def _drawn(documents: list[Document], share: float) -> Iterator[Document]:
    """A long document gives its start, since drawing among a few of them could leave out a whole language."""
    for document in documents:
        if len(document.text) > _LONG_CHARACTERS:
            end = int(share * len(document.text))
            mentions = document.mentions and [mention for mention in document.mentions if mention.end <= end]
            yield replace(document, text=document.text[:end], mentions=mentions)
        elif hash_fraction(document.id) < share:
            yield document


def sample_documents(scan: Scan, inputs: InputFiles, share: float) -> list[Document]:
    """About this share of the text, in a random order that is the same each time."""
    drawn = scan(inputs, lambda chunk: list(_drawn(documents_of(chunk, inputs.options), share)))
    return sorted(chain.from_iterable(drawn), key=lambda document: (hash_fraction(document.id), document.text))


def usable_labels(scan: Scan, kb: InputFiles, train: Tally, dev: Tally) -> dict[str, PoolEntity]:
    labelled = find_labelled(scan, kb, [*train.labels, *dev.labels])
    unknown = Counter({gold: count for gold, count in train.labels.items() if gold != NIL and gold not in labelled})
    example = f", such as {min(unknown)!r}" if unknown else ""
    if floats := find_labelled(scan, kb, set(map(without_float_ending, unknown)) - set(unknown)) if unknown else {}:
        raise MelRayError(
            f"The label for {min(floats)!r} ends in .0, as pandas writes whole numbers in a column with gaps. "
            "Save the labels as text, or as Int64."
        )
    if not any(gold in labelled for gold in train.labels):
        raise MelRayError(
            f"The training documents have no usable label: {train.labels[NIL]:,} mentions are NIL and "
            f"{unknown.total():,} name an id that the knowledge base lacks{example}. "
            "Give mentions an `entity` that is an id of --kb."
        )
    if dev.records and not any(gold in labelled for gold in dev.labels):
        raise MelRayError(
            "No mention in --dev is labelled with an id of the knowledge base. Label some, or drop --dev."
        )
    if unknown:
        log.warning("Skipped %d mentions whose gold id the knowledge base lacks%s.", unknown.total(), example)
    return labelled
