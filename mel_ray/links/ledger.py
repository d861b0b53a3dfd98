"""The ledger of a links folder: each input that it has taken in, and the segments of it that have rows here."""

import json
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mel_ray.links.listing import ListedFile, Stamp
from mel_ray.links.parts import INPUTS
from mel_ray.storage.location import Location
from mel_ray.storage.manifests import read_json

_LEDGER = "ledger.json"


class Segment(NamedTuple):
    """Neighbouring records of one file, which are linked and stored together."""

    hash: str
    """Of the records, so it outlives a move or a change elsewhere in the file."""
    start: int
    end: int
    size: int


@dataclass(frozen=True, kw_only=True)
class Input:
    uri: str
    stamp: Stamp | None
    """None if the file at `uri` is not known to be this one."""
    label: str
    """What generated ids are made from. It stays when the file moves."""
    records: int
    digest: str
    first: int | None
    listing: str
    columns: list[str]
    segments: list[Segment] = field(default_factory=list)
    """They leave out the records that another input holds."""
    sample: list[int] = field(default_factory=list)
    """Some identities of the records in `segments`, to notice a file that repeats them."""
    replaced: bool = False
    """Another file has taken its name. Its links stay."""

    @classmethod
    def of(cls, listed: ListedFile, label: str, earlier: "Input | None" = None) -> "Input":
        return cls(
            uri=str(listed.file),
            stamp=listed.stamp,
            label=label,
            records=listed.records,
            digest=listed.digest,
            first=listed.first,
            listing=listed.listing,
            columns=listed.columns,
            segments=earlier.segments if earlier else [],
        )

    @property
    def file(self) -> Location:
        return replace(Location.of(self.uri), found_as=self.label)

    @property
    def is_whole(self) -> bool:
        return sum(segment.end - segment.start for segment in self.segments) == self.records


@dataclass(frozen=True)
class Ledger:
    inputs: list[Input] = field(default_factory=list)
    superseded: list[str] = field(default_factory=list)
    """The segments whose rows are still to be deleted. No others ever are."""

    @staticmethod
    def file_in(folder: Location) -> Location:
        return folder / INPUTS / _LEDGER

    @classmethod
    def read(cls, folder: Location) -> "Ledger":
        if not cls.file_in(folder).exists():
            return cls()
        stored = read_json(cls.file_in(folder))
        for fields in stored["inputs"]:
            fields["stamp"] = fields["stamp"] and tuple(fields["stamp"])
            fields["segments"] = [Segment(*segment) for segment in fields["segments"]]
        return cls([Input(**fields) for fields in stored["inputs"]], stored["superseded"])

    def write(self, folder: Location) -> None:
        self.file_in(folder).write_bytes(json.dumps(self, default=vars).encode())

    def segment_hashes(self) -> set[str]:
        return {segment.hash for known in self.inputs for segment in known.segments}
