"""A links folder, in which each document has its rows exactly once."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mel_ray.errors import MelRayError
from mel_ray.io.raw import write_rejects
from mel_ray.links import version_1
from mel_ray.links.ledger import Input, Ledger
from mel_ray.links.listing import ListingStore
from mel_ray.links.manifest import LinksManifest
from mel_ray.links.parts import (
    INPUTS,
    OLD_FOOTERS,
    PART_NAME,
    REJECTS,
    SURVEY,
    Maker,
    Part,
    read_parts,
    rejects_file,
    stored_schema,
    totals_of,
    without_segments,
    write_part,
)
from mel_ray.links.segments import in_segments
from mel_ray.links.tasks import LinkedPart
from mel_ray.records.columns import ReadOptions
from mel_ray.records.links import link_schema
from mel_ray.storage.location import Location, for_each, is_hidden, printable
from mel_ray.storage.manifests import JOB, MANIFEST, differences, read_json, write_json

log = logging.getLogger(__name__)

OWN_INDEX = "_index"
# Even a folder without links is a table with their columns.
_EMPTY_PART = f"part-{0:016d}-{0:06d}.parquet"
_OWN_FILE = re.compile(r"[0-9a-f]{16}\.(listing\.npy|overrides\.json)")
_MAX_IDS_COMPARED = 20_000_000


def read_options_of(identity: Mapping[str, Any]) -> ReadOptions:
    keep = [*identity["keep"], *identity.get("compared", ())]
    return ReadOptions(encoding=identity["encoding"], columns=identity["columns"], keep=keep)


def labels_in(place: Location) -> dict[str, str]:
    """What the generated ids of each input were made from, by its URI."""
    if not Ledger.file_in(place).exists():
        return version_1.labels_in(place)
    return {known.uri: known.label for known in Ledger.read(place).inputs if not known.replaced}


@dataclass(frozen=True)
class LinkFolder:
    place: Location
    identity: dict[str, Any]
    """All that decides the rows, apart from the documents."""
    columns: list[str] | None = None
    """Those that its parts have. A folder of version 1 lacks some, and all its parts must agree."""

    def comparing(self, compared: dict[str, str]) -> "LinkFolder":
        """With the documents' columns that it reads in order to compare them, each with the entities'."""
        return replace(self, identity=self.identity | {"compared": compared})

    def as_stored(self) -> "LinkFolder":
        """Which columns it reads and writes was settled when it began."""
        names, folder = self._part_names(), self.comparing(read_json(self.place / JOB).get("compared", {}))
        return replace(folder, columns=stored_schema(self.place / names[0]).names) if names else folder

    @property
    def maker(self) -> str:
        return str(Maker(self.identity["index"], self.identity["overrides"]))

    @property
    def survey_file(self) -> Location:
        return self.place / SURVEY

    def overrides_file(self, fingerprint: str) -> Location:
        return self.place / INPUTS / f"{fingerprint}.overrides.json"

    @property
    def listings(self) -> ListingStore:
        return ListingStore(self.place / INPUTS)

    @property
    def read_options(self) -> ReadOptions:
        return read_options_of(self.identity)

    def _part_names(self) -> list[str]:
        return list(filter(PART_NAME.fullmatch, self.place.names()))

    def unnamed_inputs(self, named: Sequence[Location]) -> str:
        """The earlier inputs whose links starting anew would drop, in words; empty if there are none."""
        uris = sorted(labels_in(self.place).keys() - set(map(str, named))) if self._part_names() else []
        return (
            f"{len(uris):,} earlier input(s) that this command does not name, such as {printable(uris[0])}"
            if uris
            else ""
        )

    def check(self, overwrite: bool, named: Sequence[Location], index_history: Collection[str]) -> bool:
        """Whether what is here can be kept. Raises if it can neither be kept nor replaced."""
        if (self.place / MANIFEST).exists():
            LinksManifest.read(self.place)
        if overwrite:
            return False
        if not (self.place / JOB).exists():
            if foreign := [name for name in self.place.names() if not is_hidden(name)]:
                raise MelRayError(f"{self.place} holds other files, such as {foreign[0]}. Choose a new or empty --out.")
            return False
        stored = read_json(self.place / JOB)
        if stored.get("index") in index_history:
            del stored["index"]
        changed = differences(stored, {key: value for key, value in self.identity.items() if key != "overrides"})
        if changed and self._part_names():
            unnamed = self.unnamed_inputs(named)
            raise MelRayError(
                f"{self.place} holds links that were made otherwise: {changed}. Choose another --out, "
                "or add --overwrite to link anew."
                + (f" That would delete the links of {unnamed}: name them too." if unnamed else "")
            )
        return bool(stored) and not changed

    def clear(self) -> None:
        """Deletes only what the job's records list. An empty job marks the folder, in case this is cut short."""
        if not (self.place / JOB).exists():
            return
        (self.place / MANIFEST).delete()
        write_json(self.place / JOB, {})
        version_1.clear(self.place)
        ledger, rejects = Ledger.read(self.place), set((self.place / REJECTS).names())
        for file in (rejects_file(self.place, key) for key in (*ledger.segment_hashes(), *ledger.superseded)):
            if file.name in rejects:
                file.delete()
        for_each(Location.delete, [self.place / part.name for part in read_parts(self.place)])
        (self.place / OLD_FOOTERS).delete()
        self.survey_file.delete()
        Ledger.file_in(self.place).delete()

    def begin(self, ledger: Ledger, parts: Sequence[Part]) -> list[Part]:
        """Records the plan, and deletes the rows that it supersedes. Returns the parts that are left."""
        (self.place / MANIFEST).delete()
        write_json(self.place / JOB, self.identity)
        ledger.write(self.place)
        superseded, rejects = set(ledger.superseded), set((self.place / REJECTS).names())
        left = [without_segments(self.place, part, superseded) for part in parts]
        for file in (rejects_file(self.place, key) for key in superseded):
            if file.name in rejects:
                file.delete()
        if superseded:
            replace(ledger, superseded=[]).write(self.place)
        return [part for part in left if part.segments]

    def _check_ours(self) -> None:
        if not (stored := read_json(self.place / JOB)) or differences(stored, self.identity):
            raise MelRayError(f"Another job with other settings has taken over {self.place}. Choose another --out.")

    def commit(self, name: str, linked: LinkedPart) -> Part:
        self._check_ours()
        for key, rejects in linked.rejects.items():
            write_rejects(rejects_file(self.place, key), rejects)
        write_part(self.place, part := Part(name, self.maker, linked.counts), linked.links)
        return part

    def _repeated_ids(self, inputs: Sequence[Input]) -> int:
        """In a very large folder, estimated from the ids with the lowest hashes."""
        share = min(1.0, _MAX_IDS_COMPARED / max(sum(known.records for known in inputs), 1))
        ids = [np.empty(0, np.int64)]
        for known in inputs:
            held = self.listings.get(known.listing)["id"][in_segments(known.segments, known.records)]
            ids.append(held[(held > 0) & (held <= share * 2.0**63)])
        return round((np.unique(np.concatenate(ids), return_counts=True)[1] > 1).sum() / share)

    def finish(self, ledger: Ledger, parts: Sequence[Part], index: Location, started: float) -> LinksManifest:
        self._check_ours()
        if Ledger.read(self.place).inputs != ledger.inputs:
            raise MelRayError(f"Another job is writing to {self.place} too. Run this command again when it has ended.")
        if set(self._part_names()) != {part.name for part in parts}:
            parts = read_parts(self.place)
        # Where there is no lock, two jobs may have put one segment into different parts.
        seen: set[str] = set()
        distinct = []
        for part in sorted(parts, key=lambda part: (part.made_by != self.maker, part.name)):
            distinct.append(without_segments(self.place, part, seen))
            seen.update(part.segments)
        if not seen:
            write_part(self.place, Part(_EMPTY_PART, "", {}), link_schema(self.identity["keep"]).empty_table())
        for folder in (self.place, self.place / INPUTS, self.place / REJECTS):
            folder.delete_leftovers(before=started)
        in_use = {known.listing for known in ledger.inputs}
        in_use |= {self.overrides_file(Maker.of(part.made_by).overrides).name for part in distinct}
        for name in set(filter(_OWN_FILE.fullmatch, self.listings.folder.names())) - in_use:
            (self.listings.folder / name).delete()
        outdated = totals_of([part for part in distinct if part.made_by != self.maker])["mentions"]
        counts = dict(totals_of(distinct), repeated_ids=self._repeated_ids(ledger.inputs), outdated=outdated)
        manifest = LinksManifest(settings=self.identity, index=printable(index), counts=counts)
        manifest.write(self.place)
        return manifest
