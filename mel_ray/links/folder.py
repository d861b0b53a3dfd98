"""A links folder, written exactly once.

A part's name follows from its input and its place in it, and its content from the job's identity. So whoever
writes it, however often, the folder holds each row once.
"""

import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mel_ray.errors import MelRayError
from mel_ray.io.raw import ReadOptions, Record, Reject, chunked, write_rejects
from mel_ray.io.readers import read_records, told_apart
from mel_ray.links.inputs import FileState, Input, Task, find_moves, new_tasks
from mel_ray.links.manifest import LinksManifest
from mel_ray.records.links import link_schema
from mel_ray.storage.location import TEMPORARY_PREFIX, Location, is_hidden
from mel_ray.storage.manifests import MANIFEST, differences, read_json, write_json

JOB, INPUTS, REJECTS, OWN_INDEX = "_job.json", "_inputs", "_rejects", "_index"
COUNTS = ("read", "linked", "empty", "rejected", "mentions", "nil")
_PART = re.compile(r"part-([0-9a-f]{16})-(\d{6,})\.parquet")
_COUNTS_KEY = b"mel_ray.counts"
_BYTES_PER_RECORD = 128
_REMEDY = "Add --overwrite to link everything anew, or choose another --out."
_PARALLEL_READS = 16

PartKey = tuple[str, int]


def stored_inputs(place: Location) -> list[Input]:
    files = [place / INPUTS / name for name in (place / INPUTS).names() if not is_hidden(name)]
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        return list(map(Input.from_fields, pool.map(read_json, files)))


@dataclass(frozen=True)
class LinkFolder:
    place: Location
    identity: dict[str, Any]
    """All that decides the rows and their parts, apart from the documents."""

    def _part(self, key: PartKey) -> Location:
        return self.place / f"part-{key[0]}-{key[1]:06d}.parquet"

    def _rejects(self, key: PartKey) -> Location:
        return self.place / REJECTS / f"{key[0]}-{key[1]:06d}.jsonl"

    def _record(self, name: str) -> Location:
        return self.place / INPUTS / f"{name}.json"

    def _parts(self) -> defaultdict[str, set[int]]:
        parts = defaultdict(set)
        for match in filter(None, map(_PART.fullmatch, self.place.names())):
            parts[match[1]].add(int(match[2]))
        return parts

    def check(self, overwrite: bool) -> bool:
        """Whether what is here can be kept. Raises if it can neither be kept nor replaced."""
        if (self.place / MANIFEST).exists():
            LinksManifest.read(self.place)
        if overwrite:
            return False
        if not (self.place / JOB).exists():
            if foreign := [name for name in self.place.names() if not is_hidden(name)]:
                raise MelRayError(f"{self.place} holds other files, such as {foreign[0]}. Choose a new or empty --out.")
            return False
        changed = differences(read_json(self.place / JOB), self.identity)
        if changed and self._parts():
            raise MelRayError(f"{self.place} holds links that were made otherwise: {changed}. {_REMEDY}")
        return not changed

    def clear(self) -> None:
        """Deletes only what mel-ray wrote. The job's record goes first, so that no part can be taken for finished."""
        if (self.place / JOB).exists():
            write_json(self.place / JOB, {})
        for name in (MANIFEST, *filter(_PART.fullmatch, self.place.names()), INPUTS, REJECTS):
            (self.place / name).delete()

    def plan(self, files: Sequence[Location]) -> list[Task]:
        """What is left to do."""
        unseen, parts, inputs = {str(file): file for file in files}, self._parts(), []
        for known in stored_inputs(self.place):
            # An input that could not be read is expected to change: the user mends it.
            if known.unreadable or (not parts[known.name] and known.parts is None):
                self._forget(known.name, parts[known.name])
                continue
            inputs.append(known)
            for state in known.files:
                if (file := unseen.pop(state.uri, None)) and not state.holds(file):
                    raise MelRayError(f"{file} has changed since it was linked into {self.place}. {_REMEDY}")
        named = set(map(str, files))
        gone = [state for known in inputs for state in known.files if state.uri not in named]
        moves = find_moves(gone, unseen)
        tasks, earlier = [], []
        for known in inputs:
            if (moved := known.moved(moves)) != known:
                write_json(self._record(known.name), moved.fields())
            places = [state.location() for state in moved.files]
            earlier += places
            if known.parts is None or len(parts[known.name]) < known.parts:
                if lost := [file for file, state in zip(places, moved.files, strict=True) if not state.holds(file)]:
                    raise MelRayError(f"{lost[0]} is only partly linked, and is now gone or changed. {_REMEDY}")
                tasks.append(Task(known.name, places, frozenset(parts[known.name])))
        return tasks + list(new_tasks(told_apart(list(unseen.values()), earlier), {known.name for known in inputs}))

    def _forget(self, name: str, numbers: set[int]) -> None:
        for number in numbers:
            self._rejects((name, number)).delete()
            self._part((name, number)).delete()
        self._record(name).delete()

    def begin(self) -> None:
        (self.place / MANIFEST).delete()
        write_json(self.place / JOB, self.identity)

    def chunks(self, task: Task) -> Iterator[tuple[PartKey, list[Record]]]:
        """The records of each part that is still to be linked."""
        record = Input(name=task.name, files=list(map(FileState.of, task.files)))
        write_json(self._record(task.name), record.fields())
        options = ReadOptions(encoding=self.identity["encoding"], columns=self.identity["columns"])
        records = chain.from_iterable(read_records(file, "documents", options) for file in task.files)
        size, parts = self.identity["part_kib"] << 10, 0
        try:
            for parts, chunk in enumerate(chunked(records, size // _BYTES_PER_RECORD, size), 1):
                if parts - 1 not in task.finished:
                    yield (task.name, parts - 1), chunk
        except MelRayError:
            write_json(self._record(task.name), replace(record, unreadable=True).fields())
            raise
        if not parts:
            yield (task.name, 0), []  # Even a folder without links is a table with their columns.
        write_json(self._record(task.name), replace(record, parts=max(parts, 1)).fields())

    def commit(self, key: PartKey, links: pa.Table, rejects: Sequence[Reject], counts: Mapping[str, int]) -> None:
        self._check_ours()
        if rejects:
            write_rejects(self._rejects(key), rejects)
        with (
            self._part(key).writing() as path,
            pq.ParquetWriter(path, link_schema(self.identity["keep"]), compression="zstd") as writer,
        ):
            writer.write_table(links)
            writer.add_key_value_metadata({_COUNTS_KEY: json.dumps(counts)})

    def _check_ours(self) -> None:
        if differences(read_json(self.place / JOB), self.identity):
            raise MelRayError(f"Another job with other settings has taken over {self.place}. Choose another --out.")

    def _stored_counts(self, key: PartKey) -> Mapping[str, int]:
        try:
            with self._part(key).open_seekable() as stream:
                counts: dict[str, int] = json.loads(pq.read_metadata(stream).metadata[_COUNTS_KEY])
        except (OSError, pa.ArrowException) as error:
            raise MelRayError(
                f"{self._part(key)} is damaged ({error}). Delete it and run this command again."
            ) from None
        return counts

    def finish(self, fresh: Mapping[PartKey, Mapping[str, int]], index: Location, started: float) -> Counter[str]:
        """Writes the manifest, and returns the counts of the whole folder."""
        self._check_ours()
        inputs, parts = stored_inputs(self.place), self._parts()
        if short := [known for known in inputs if known.parts != len(parts[known.name])]:
            raise MelRayError(
                f"{short[0].files[0].uri} is not wholly linked: another job is writing to {self.place} too. "
                "Run this command again when it has ended."
            )
        older = [(known.name, n) for known in inputs for n in parts[known.name] if (known.name, n) not in fresh]
        totals = Counter(dict.fromkeys(COUNTS, 0))
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            for counts in chain(fresh.values(), pool.map(self._stored_counts, older)):
                totals.update(counts)
        for folder in (self.place, self.place / INPUTS, self.place / REJECTS):
            for leftover in (folder / name for name in folder.names() if name.startswith(TEMPORARY_PREFIX)):
                if (leftover.info().mtime_ns or time.time_ns()) < started * 1e9:
                    leftover.delete()
        files = {state.uri: state.hash for known in inputs for state in known.files}
        LinksManifest(settings=self.identity, index=str(index), inputs=files, counts=totals).write(self.place)
        return totals
