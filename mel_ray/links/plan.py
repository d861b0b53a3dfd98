"""From what a links folder holds and the files that are named to its next ledger, and the parts to link."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from mel_ray.links.ledger import Input, Ledger
from mel_ray.links.listing import ListedFile, ListingStore, identities, stamp_of
from mel_ray.links.matching import match_files
from mel_ray.links.parts import Part
from mel_ray.links.segments import Segmenter, with_segments
from mel_ray.links.tasks import PartPlan, Task, Wanted, pack, tasks_of
from mel_ray.storage.location import Location, for_each

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LinkPlan:
    ledger: Ledger
    tasks: list[Task]
    changes: Counter[str]
    """How many files are new, changed, moved or only touched."""

    @property
    def size(self) -> int:
        return sum(plan.size for task in self.tasks for plan in task)

    def wanted(self) -> list[Wanted]:
        return [item for task in self.tasks for plan in task for item in plan.wanted]


class Planner:
    def __init__(self, ledger: Ledger, parts: Sequence[Part], store: ListingStore, maker: str, part_bytes: int) -> None:
        self._ledger, self._parts, self._store, self._part_bytes = ledger, parts, store, part_bytes
        self._held = {key for part in parts for key in part.segments}
        self._current = {key for part in parts if part.made_by == maker for key in part.segments}
        self._stamp = cache(stamp_of)

    def _is_readable(self, known: Input) -> bool:
        return known.stamp is not None and self._stamp(known.file) == known.stamp

    def to_list(self, named: Sequence[Location]) -> list[Location]:
        """The files that are new or may have changed. An earlier one with work left counts even if it is not named."""
        at = {known.uri: known for known in self._ledger.inputs if not known.replaced}
        unfinished = (
            known.file for known in at.values() if any(segment.hash not in self._current for segment in known.segments)
        )
        for_each(self._stamp, [file for file in named if str(file) in at])  # Asks for them all at once.
        files = dict.fromkeys([*named, *filter(self._stamp, unfinished)])
        return [file for file in files if str(file) not in at or not self._is_readable(at[str(file)])]

    def _without_lost_work(self, known: Input) -> Input:
        """A file that is gone keeps the links that it has."""
        held = [segment for segment in known.segments if segment.hash in self._held]
        if len(held) == len(known.segments) or self._is_readable(known):
            return known
        log.warning("%s is gone or has changed, and only some of it was linked.", known.uri)
        return with_segments(replace(known, stamp=None), held, identities(self._store.get(known.listing), known.label))

    def plan(self, listed: Sequence[ListedFile]) -> LinkPlan:
        matches = match_files(self._ledger.inputs, listed, self._store)
        inputs = [
            known if number in matches.earlier else self._without_lost_work(known)
            for number, known in enumerate(matches.inputs)
        ]
        to_cut = dict(matches.earlier)
        if matches.changes["changed"] or inputs != matches.inputs:
            # Records that a copy left to another input may be gone from that one.
            to_cut = {
                n: known for n, known in enumerate(inputs) if not known.is_whole and self._is_readable(known)
            } | to_cut
        segmenter = Segmenter(self._store, self._part_bytes)
        for known in (known for number, known in enumerate(inputs) if number not in to_cut):
            segmenter.add(known)
        for number, earlier in sorted(to_cut.items()):
            inputs[number] = segmenter.cut(inputs[number], earlier)
        kept = Ledger(inputs).segment_hashes()
        superseded = {*self._ledger.superseded, *self._ledger.segment_hashes()} - kept
        fresh = {str(file.file) for file in listed}
        wanted = {
            segment.hash: Wanted.of(known, segment)
            for known in inputs
            for segment in known.segments
            if segment.hash not in self._current and known.stamp and (known.uri in fresh or self._is_readable(known))
        }
        # After a change, a part is replaced under its own name, so that its rows are never missing or there twice.
        again = [
            PartPlan(part.name, [wanted.pop(key) for key in part.segments], part.made_by)
            for part in self._parts
            if part.segments and part.segments.keys() <= wanted.keys()
        ]
        superseded |= {key for part in self._parts for key in part.segments if key in wanted}
        tasks = tasks_of([*again, *pack(list(wanted.values()), self._part_bytes)])
        return LinkPlan(ledger=Ledger(inputs, sorted(superseded)), tasks=tasks, changes=matches.changes)
