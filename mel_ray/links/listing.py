"""A file's documents as hashes, by which a links folder knows the file under any name, format or compression."""

import io
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from mel_ray.errors import MelRayError, TransportError
from mel_ray.hashes import text_hash
from mel_ray.io.raw import Record, Reject, parse_record
from mel_ray.io.readers import read_records
from mel_ray.ragged import Ints
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import Document, parse_document
from mel_ray.records.sample import Sample
from mel_ray.storage.location import Location

Listing = NDArray[np.void]
"""A `RECORD` for each record of a file."""
RECORD = np.dtype([("content", "<i8"), ("id", "<i8"), ("number", "<i8"), ("size", "<i8")])
"""`content` leaves out an id that was generated, and `id` is then `GENERATED`. `size` is in bytes."""
GENERATED, REJECTED = 0, -1

Stamp = tuple[int, int | None]
"""A file's size and time of modification."""

_MAX_INLINE_RECORDS = 16
# No user's id starts so, which tells the generated ones apart.
_NO_LABEL = "\0"
_MIXER = np.int64(0x1E3779B97F4A7C15)


def stamp_of(file: Location) -> Stamp | None:
    return (info.size, info.modified) if (info := file.info()) else None


def digest(values: NDArray[Any]) -> str:
    return xxhash.xxh3_64_hexdigest(np.ascontiguousarray(values).tobytes())


def document_keys(listing: Listing) -> Ints:
    """What stays when a document is edited: its id, if the user gave one."""
    return np.where(listing["id"] == GENERATED, listing["content"], listing["id"])


def identities(listing: Listing, label: str) -> Ints:
    """Equal for records that give the same rows. Those of one file are all distinct."""
    generated = listing["id"] == GENERATED
    by_position = generated | (listing["id"] == REJECTED)
    position = listing["number"] * _MIXER + (text_hash(label) if generated.any() else 0)
    hashes = listing["content"] ^ (position * by_position)
    order = np.argsort(hashes, kind="stable")
    occurrence = np.empty(len(hashes), np.int64)
    occurrence[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    return hashes + occurrence * _MIXER


@dataclass(frozen=True)
class ListingStore:
    """Keeps listings out of the ledger, which stays small. A key is a file's name, or a short listing in hex."""

    folder: Location

    def put(self, listing: Listing) -> str:
        if len(listing) <= _MAX_INLINE_RECORDS:
            return listing.tobytes().hex()
        np.save(content := io.BytesIO(), listing)
        (self.folder / (name := f"{digest(listing)}.listing.npy")).write_bytes(content.getvalue())
        return name

    def get(self, key: str) -> Listing:
        if not key.endswith(".npy"):
            return np.frombuffer(bytes.fromhex(key), RECORD)
        return np.load(io.BytesIO((self.folder / key).read_bytes()))


class ListedFile(NamedTuple):
    file: Location
    stamp: Stamp
    records: int
    digest: str
    first: int | None
    """The key of its first document."""
    listing: str
    """Its key in the store."""
    columns: list[str]
    is_text: bool


def _hashes(parsed: Document | Reject) -> tuple[int, int]:
    if isinstance(parsed, Reject):
        return text_hash(ascii((parsed.reason, parsed.content))), REJECTED
    given = None if parsed.id.startswith(_NO_LABEL) else parsed.id
    spans = None if parsed.mentions is None else [(*mention.span, mention.type) for mention in parsed.mentions]
    about = ascii((given, parsed.lang, spans, parsed.kept, parsed.kept_by_span))
    return text_hash(parsed.text, text_hash(about)), GENERATED if given is None else text_hash(given)


class ListedRecords(NamedTuple):
    """Some consecutive records of a file."""

    listing: Listing
    columns: set[str]
    is_text: bool


def list_records(records: Iterable[Record], options: ReadOptions, sample: Sample | None) -> ListedRecords:
    """Their documents are offered to the `sample`."""
    values, is_text, parse = array("q"), False, partial(parse_document, keep=options.keep)
    columns: set[str] = set()
    for origin, alike in groupby(records, attrgetter("origin")):
        unlabelled, is_text = origin._replace(label=_NO_LABEL), origin.layout == "text"
        for _, number, content, fault in alike:
            parsed = parse_record(Record(unlabelled, number, content, fault), parse, options, columns)
            values.extend((*_hashes(parsed), number, len(content)))
            if sample is not None and isinstance(parsed, Document):
                sample.add(parsed)
    return ListedRecords(np.frombuffer(values, np.int64).astype("<i8").view(RECORD), columns, is_text)


def listed_by(
    scan: Callable[[], Sequence[ListedRecords]], file: Location, store: ListingStore
) -> ListedFile | Location:
    """`scan` reads the file. The file is given back if it changed meanwhile."""
    stamp = stamp_of(file)
    try:
        pieces = scan()
    except MelRayError as error:
        if isinstance(error, TransportError) or stamp_of(file) == stamp:
            raise
        return file
    if stamp is None or stamp_of(file) != stamp:
        return file
    listing = np.concatenate([np.empty(0, RECORD), *(piece.listing for piece in pieces)])
    first = next(iter(document_keys(listing[listing["id"] != REJECTED])[:1].tolist()), None)
    columns, is_text = {name for piece in pieces for name in piece.columns}, any(piece.is_text for piece in pieces)
    return ListedFile(
        file, stamp, len(listing), digest(listing["content"]), first, store.put(listing), sorted(columns), is_text
    )


def list_file(
    file: Location, options: ReadOptions, store: ListingStore, sample: Sample | None = None
) -> ListedFile | Location:
    return listed_by(lambda: [list_records(read_records(file, options), options, sample)], file, store)
