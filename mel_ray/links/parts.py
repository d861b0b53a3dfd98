"""Linking the records of one part and committing it."""

from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from mel_ray.io.raw import ReadOptions, Record, parse_records, reject
from mel_ray.links.folder import LinkFolder, PartKey
from mel_ray.records.documents import Document, parse_document
from mel_ray.records.fields import NIL
from mel_ray.records.links import link_schema

# What one strange document could cause. A lost shard or a full disk is no fault of a document, and ends the job.
_DOCUMENT_FAULTS = (ValueError, LookupError, ArithmeticError)


def link_part(
    folder: LinkFolder,
    key: PartKey,
    records: list[Record],
    detect: Callable[[Sequence[Document]], list[Document]],
    link: Callable[[Sequence[Document]], pa.Table],
) -> dict[str, int]:
    settings = folder.identity
    options = ReadOptions(encoding=settings["encoding"], columns=settings["columns"])
    parsed, rejects = parse_records(records, partial(parse_document, keep=settings["keep"]), options)
    try:
        documents = detect([document for _, document in parsed])
        tables = [link(documents)]
    except _DOCUMENT_FAULTS:
        documents, tables = [], [link_schema(settings["keep"]).empty_table()]
        for record, document in parsed:
            try:
                tables.append(link(found := detect([document])))
                documents += found
            except _DOCUMENT_FAULTS as error:
                rejects.append(reject(record, f"linking it failed ({type(error).__name__}: {error})"))
    links, linked = pa.concat_tables(tables), sum(bool(document.mentions) for document in documents)
    counts = {
        "read": len(records),
        "linked": linked,
        "empty": len(documents) - linked,
        "rejected": len(rejects),
        "mentions": len(links),
        "nil": pc.sum(pc.equal(links["entity_id"], NIL), min_count=0).as_py(),
    }
    folder.commit(key, links, rejects, counts)
    return counts
