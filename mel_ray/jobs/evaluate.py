"""The evaluate job."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow.compute as pc

from mel_ray.evaluation.intervals import comparison, intervals
from mel_ray.evaluation.outcomes import join
from mel_ray.evaluation.scores import Scores, score
from mel_ray.index.folder import IndexVersion
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.files import find_files
from mel_ray.io.readers import documents_in
from mel_ray.io.scans import InputFiles
from mel_ray.io.writers import check_free
from mel_ray.links.reading import as_linked, index_of, read_links, sources_of
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import Document
from mel_ray.records.fields import NIL, without_float_ending
from mel_ray.storage.location import Location

log = logging.getLogger(__name__)

_REPORT_TITLE = b"<title>mel-ray evaluation</title>"


def _labels(documents: Iterable[Document]) -> list[str]:
    labels = (mention.entity for document in documents for mention in document.mentions or ())
    return [label for label in labels if label and label != NIL]


def _answering_ids(ids: Sequence[str], links: Location, index: ShardedIndex | None) -> dict[str, str]:
    """For each id that is known, the one that links give for it. Without the index, those that the links name."""
    if index is None:
        return {entity: entity for batch in read_links(links) for entity in pc.unique(batch["entity_id"]).to_pylist()}
    answering = index.rows_of(index.resolve(ids), ["id"])["id"].to_pylist()
    return {entity: answer for entity, answer in zip(ids, answering, strict=True) if answer}


def _with_whole_ids(document: Document, known: Mapping[str, str]) -> Document:
    """A label "90.0" is the id "90", unless the knowledge base has it as it is."""

    def whole(label: str | None) -> str | None:
        return label and (known.get(label) or known.get(without_float_ending(label), label))

    mentions = document.mentions and [mention._replace(entity=whole(mention.entity)) for mention in document.mentions]
    return replace(document, mentions=mentions)


def _texts(index: ShardedIndex | None, ids: list[str]) -> dict[str, str]:
    if index is None:
        log.warning("The report shows entities by id alone: the index that made the links is not there.")
        return {}
    return {
        row["id"]: row["text"] for row in index.rows_of(index.resolve(ids), ("id", "text")).to_pylist() if row["id"]
    }


def _is_report(file: Location) -> bool:
    if not file.exists() or file.is_folder():
        return False
    with file.open_seekable() as stream:
        return _REPORT_TITLE in stream.read(512)


def evaluate(
    links: Location,
    gold: Sequence[str],
    options: ReadOptions,
    *,
    precision: float,
    seen: Sequence[str],
    against: Location | None,
    report: Location | None,
    overwrite: bool,
) -> Scores:
    files, seen_files = as_linked(find_files(gold, "documents"), links), find_files(seen, "documents")
    if report:
        check_free(report, overwrite or _is_report(report), [*files, *seen_files, *sources_of(links)])
    InputFiles(files, replace(options, labelled=True)).check_first()
    documents, found = list(documents_in(files, options)), index_of(links)
    index = ShardedIndex.mapped(IndexVersion(*found)) if found else None
    labels = set(_labels(documents))
    known = _answering_ids(sorted({*labels, *map(without_float_ending, labels)}), links, index)
    documents = [_with_whole_ids(document, known) for document in documents]
    outcomes = join(documents, read_links(links))
    trained_on = set(_labels(_with_whole_ids(document, known) for document in documents_in(seen_files, options)))
    scores = score(outcomes, precision, trained_on if seen else None)
    scores["intervals"] = intervals(outcomes, precision)
    scores["against"] = comparison(outcomes, join(documents, read_links(against))) if against else None
    answers = set(known.values())
    unknown = [label for label in _labels(documents) if label not in answers]
    scores["gold_not_in_kb"] = {"mentions": len(unknown), "example": min(unknown, default=None)} if index else None
    if report:
        from mel_ray.evaluation.report import html_report

        report.write_bytes(html_report(outcomes, scores, lambda ids: _texts(index, ids)).encode())
    return scores
