"""The project job: labels, or confident links, carried onto translations."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from mel_ray.detection.weights import DetectorWeights
from mel_ray.errors import MelRayError
from mel_ray.io.readers import read_strictly
from mel_ray.io.scans import InputFiles
from mel_ray.io.writers import check_output, write_records
from mel_ray.links.reading import inputs_of, read_links
from mel_ray.model.folder import Model
from mel_ray.progress import Meter
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import Document, Mention, parse_document
from mel_ray.storage.location import Location
from mel_ray.storage.manifests import JOB
from mel_ray.training.projection.names import Aligned, Aligner, Projector

_PARALLEL_ID = "parallel_id"
_CONFIDENT = 0.9


def _documents(inputs: InputFiles, labelled: bool) -> Iterator[Document]:
    options = replace(inputs.options, keep=[_PARALLEL_ID], labelled=labelled)
    return read_strictly(inputs.files, partial(parse_document, keep=options.keep, labelled=labelled), options)


def _key(document: Document) -> str:
    return (document.kept.get(_PARALLEL_ID) or "").strip() or document.id


def _with_links(links: Location, inputs: InputFiles) -> Iterator[Document]:
    """A doubtful link stays as a mention without a label, so that no other name takes its translation."""
    mentions = defaultdict(list)
    for row in (row for batch in read_links(links) for row in batch.to_pylist()):
        entity = row["entity_id"] if row["confidence"] >= _CONFIDENT else None
        mentions[row["doc_id"]].append(Mention(row["start"], row["end"], entity=entity))
    return (replace(document, mentions=mentions[document.id]) for document in _documents(inputs, False))


def _record(document: Document) -> dict[str, Any]:
    mentions = [
        {"start": one.start, "end": one.end}
        | {key: own for key, own in (("type", one.type), ("entity", one.entity)) if own}
        for one in document.mentions or ()
    ]
    # Translations often share their original's id, and `train` needs to tell them apart.
    own_id = document.id if document.kept.get(_PARALLEL_ID) else f"{document.id}@{document.language}"
    fields = {"id": own_id, "text": document.text, "lang": document.lang, "mentions": mentions}
    return fields | {_PARALLEL_ID: _key(document), "labelled_by": "model"}


def project(
    labelled: str, onto: Sequence[str], out: Location, model_name: str, options: ReadOptions, overwrite: bool
) -> Counter[str]:
    is_links = (place := Location.of(labelled)).is_folder() and (place / JOB).exists()
    sources, targets = (
        inputs_of(place) if is_links else InputFiles.find([labelled], options),
        InputFiles.find(onto, options),
    )
    check_output(out, overwrite, [*sources.files, *targets.files, *[place] * is_links])
    originals: dict[str, Document] = {}
    for document in _with_links(place, sources) if is_links else _documents(sources, True):
        if originals.setdefault(_key(document), document) is not document:
            raise MelRayError(
                f"Two labelled documents have the id {_key(document)!r}. Project from one language at a time."
            )
    if not any(mention.entity for document in originals.values() for mention in document.mentions or ()):
        raise MelRayError(f"{place} has no labels. Give mentions an `entity`, or name a links folder.")
    translations, counts = defaultdict(list), Counter[str]()
    for document in _documents(
        replace(targets, files=[file for file in targets.files if file not in sources.files]), False
    ):
        if _key(document) in originals:
            translations[_key(document)].append(document)
        else:
            counts["unpaired"] += 1
    if not translations:
        raise MelRayError(
            f"No document of --onto has the id of a labelled one, such as {next(iter(originals))!r}. "
            f"Give a document and its translations the same `{_PARALLEL_ID}`."
        )
    model = Model.named(model_name)
    align = Aligner(model.load_encoder("auto"), DetectorWeights.load(model.detector).tagger)
    corpus: list[Aligned] = []
    meter = Meter("documents aligned", sum(map(len, translations.values())))
    for key, own in translations.items():
        corpus += align(originals[key], own)
        meter.add(len(own))
    projected = list(map(Projector(model.load_name_model("auto"), corpus), corpus))
    counts["labels"] = sum(bool(mention.entity) for document in projected for mention in document.mentions or ())
    marks = [pa.field(name, pa.string()) for name in (_PARALLEL_ID, "labelled_by")]
    counts["documents"] = write_records(out, "documents", map(_record, projected), marks)
    return counts
