"""Upgrading a links folder of format version 1, which knew each input by its path and its stored bytes.

Its parts stay as they are, and one file lists their segments. The ledger is written last, so an
upgrade that was cut short is simply done again.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from mel_ray.hashes import text_hash, text_hashes
from mel_ray.io.files import compression_of, format_of, open_bytes
from mel_ray.links.ledger import Input, Ledger, Segment
from mel_ray.links.listing import GENERATED, RECORD, ListedFile, Listing, ListingStore, digest, identities, list_file
from mel_ray.links.parts import (
    INPUTS,
    OLD_FOOTERS,
    REJECTS,
    Counts,
    read_footer,
    read_parts,
    read_rows,
    rejects_file,
    segment_counts,
)
from mel_ray.links.segments import Segmenter, with_segments
from mel_ray.ragged import Ints
from mel_ray.records.columns import ReadOptions
from mel_ray.storage.location import Location, printable
from mel_ray.storage.manifests import fingerprint, read_json, write_json

_RECORD_NAME = re.compile(r"[0-9a-f]{16}\.json")
_PART_NAME = re.compile(r"part-([0-9a-f]{16})-(\d{6,})\.parquet")
_COUNTS_KEY = b"mel_ray.counts"


def _records(place: Location) -> list[dict[str, Any]]:
    return [read_json(place / INPUTS / name) for name in filter(_RECORD_NAME.fullmatch, (place / INPUTS).names())]


def labels_in(place: Location) -> dict[str, str]:
    return {state["uri"]: state["found_as"] for record in _records(place) for state in record["files"]}


def _parts(place: Location) -> defaultdict[str, dict[int, Location]]:
    parts: defaultdict[str, dict[int, Location]] = defaultdict(dict)
    for match in filter(None, map(_PART_NAME.fullmatch, place.names())):
        parts[match[1]][int(match[2])] = place / match[0]
    return parts


def _old_rejects(part: Location) -> Location:
    return part.parent / REJECTS / f"{part.name.removeprefix('part-').removesuffix('.parquet')}.jsonl"


def clear(place: Location, keep: frozenset[Location] = frozenset()) -> None:
    """Deletes version 1's records, and their rejects and parts, but for the parts in `keep`."""
    records = _records(place)
    parts = _parts(place) if records else {}
    for record in records:
        for part in parts[record["name"]].values():
            _old_rejects(part).delete()
            if part not in keep:
                part.delete()
        (place / INPUTS / f"{record['name']}.json").delete()


@cache
def _hashes_of(file: Location, stamp: object) -> set[str]:
    """As it is stored, and as it was before it was compressed."""
    hashes, plain = {file.content_hash()}, xxhash.xxh3_64()
    if compression_of(file):
        with open_bytes(file) as stream:
            while block := stream.read(1 << 20):
                plain.update(block)
        hashes.add(plain.hexdigest())
    return hashes


def _id_hashes(listed: ListedFile, listing: Listing, label: str) -> Ints:
    generated = text_hashes(label if listed.is_text else f"{label}:{number}" for number in listing["number"].tolist())
    return np.where(listing["id"] == GENERATED, generated, listing["id"])


@dataclass(frozen=True)
class _Piece:
    """The rows that one file has in one part."""

    part: Location
    counts: Counts
    ids: Ints
    follows: bool
    """Whether all parts before it are there."""


@dataclass
class _Upgrade:
    place: Location
    options: ReadOptions
    store: ListingStore
    segmenter: Segmenter
    unknown: list[Location]
    """Named files at paths that the folder does not know."""

    def __post_init__(self) -> None:
        self.kept: defaultdict[Location, dict[str, Counts]] = defaultdict(dict)
        """For each part, its segments' counts, in the order of their rows."""
        self.superseded: list[str] = []

    def _find(self, state: dict[str, Any]) -> Location | None:
        """The file with the bytes that were linked, where it was or where it has moved to."""
        old = Location.of(state["uri"])
        if (info := old.info()) and (
            (info.size, info.modified) == (state["size"], state["modified"]) or old.content_hash() == state["hash"]
        ):
            return old
        possible = (file for file in self.unknown if compression_of(file) or file.size() == state["size"])
        if moved := next((file for file in possible if state["hash"] in _hashes_of(file, file.info())), None):
            self.unknown.remove(moved)
        return moved

    def _list(self, file: Location | None) -> ListedFile | None:
        listed = list_file(file, self.options, self.store) if file and file.exists() else None
        return listed if isinstance(listed, ListedFile) else None

    def _keep(self, piece: _Piece, segment: Segment) -> Segment:
        self.kept[piece.part][segment.hash] = piece.counts
        if piece.counts["rejected"] and _old_rejects(piece.part).exists():
            rejects_file(self.place, segment.hash).write_bytes(_old_rejects(piece.part).read_bytes())
        return segment

    def input_of(self, state: dict[str, Any], pieces: Sequence[_Piece]) -> Input:
        label = printable(state["found_as"] or Location.of(state["uri"]).name)
        same = self._list(self._find(state))
        if listed := same or self._list(Location.of(state["uri"])):
            listing = self.store.get(listed.listing)
            ids, hashes = _id_hashes(listed, listing, label), identities(listing, label)
            known, segments, start = Input.of(listed, label), [], 0
            # A part after a gap, or one whose records are now read otherwise, is linked again.
            for piece in pieces if same else ():
                end = start + piece.counts["read"]
                if not piece.follows or end > len(ids) or not np.isin(piece.ids, ids[start:end]).all():
                    break
                if end > start:
                    size = int(listing["size"][start:end].sum())
                    segments.append(self._keep(piece, Segment(digest(hashes[start:end]), start, end, size)))
                start = end
            # A file with mostly other documents has only taken the name.
            if (
                same
                or not pieces
                or np.isin(np.concatenate([piece.ids for piece in pieces]), ids).sum() * 2
                >= sum(len(piece.ids) for piece in pieces)
            ):
                return self.segmenter.cut(known, replace(known, segments=segments))
        return self._gone(state, label, pieces)

    def _gone(self, state: dict[str, Any], label: str, pieces: Sequence[_Piece]) -> Input:
        """Its links stay. Of its documents, only the ids are known."""
        segments = []
        ids: list[int] = []
        for piece in pieces:
            start = len(ids)
            ids += piece.ids.tolist() or [text_hash(piece.part.name)]
            segments.append(self._keep(piece, Segment(fingerprint(piece.part.name, label), start, len(ids), 0)))
        listing = np.zeros(len(ids), RECORD)
        listing["id"] = listing["content"] = ids
        known = Input(
            uri=state["uri"], stamp=None, label=label, records=len(ids), digest=state["hash"], first=None,
            listing=self.store.put(listing), columns=[],
        )  # fmt: skip
        return with_segments(known, segments, identities(listing, label))

    def inputs_of(self, record: dict[str, Any], parts: dict[int, Location]) -> Iterator[Input]:
        if format_of(Location.of(record["files"][0]["uri"])) != "text":
            pieces = [
                _Piece(part, read_footer(part, _COUNTS_KEY), _ids_in(read_rows(part)), number == position)
                for position, (number, part) in enumerate(sorted(parts.items()))
            ]
            yield self.input_of(record["files"][0], pieces)
            return
        # Text files shared their parts. One that has no rows is read again.
        tables = {part: read_rows(part) for part in parts.values()}
        for state in record["files"]:
            doc_id = state["found_as"]
            found = ((part, table.filter(pc.equal(table["doc_id"], doc_id))) for part, table in tables.items())
            pieces = [
                _Piece(part, segment_counts(rows, linked=1, empty=0, rejected=0), _ids_in(rows), True)
                for part, rows in found
                if len(rows)
            ]
            yield (known := self.input_of(state, pieces))
            for piece in (
                piece
                for piece in pieces
                if not any(segment.hash in self.kept[piece.part] for segment in known.segments)
            ):
                # Its file has changed, but its rows stand among those of others.
                self.superseded.append(key := fingerprint(piece.part.name, doc_id))
                self.kept[piece.part][key] = piece.counts


def _ids_in(rows: pa.Table) -> Ints:
    return text_hashes(pc.unique(rows["doc_id"]).to_pylist())


def upgrade(place: Location, named: Sequence[Location], options: ReadOptions, index: str, part_bytes: int) -> None:
    """Does nothing to a folder that is not of version 1."""
    if not (records := _records(place)):
        return
    if not Ledger.file_in(place).exists():
        store, parts, known = ListingStore(place / INPUTS), _parts(place), labels_in(place)
        work = _Upgrade(
            place, options, store, Segmenter(store, part_bytes), [file for file in named if str(file) not in known]
        )
        inputs = [known for record in records for known in work.inputs_of(record, parts[record["name"]])]
        footers = {}
        for part, segments in work.kept.items():
            footers[part.name] = {"made_by": index, "segments": segments}
        write_json(place / OLD_FOOTERS, footers)
        Ledger(inputs, work.superseded).write(place)
    clear(place, keep=frozenset(place / part.name for part in read_parts(place)))
