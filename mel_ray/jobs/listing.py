"""Listing a link job's inputs: here if they are small, and else by workers, who share files or one file's records."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from mel_ray.io.raw import Record, chunked
from mel_ray.io.readers import read_records
from mel_ray.jobs.executor import Executor, Read
from mel_ray.links.folder import LinkFolder
from mel_ray.links.listing import ListedFile, list_file, list_records, listed_by
from mel_ray.records.columns import ReadOptions
from mel_ray.records.sample import Sample
from mel_ray.storage.location import Location, total_size

Result = TypeVar("Result")

# As stored. One process lists this much in about the time that Ray takes to start.
_SMALL_BYTES = 32 << 20
_BATCHES = 1024
# Each chunk sends its own sample back, so it must be much larger than one.
_CHUNK_RECORDS, _CHUNK_BYTES = 50_000, 16 << 20


def _list_files(folder: LinkFolder, files: Sequence[Location], sample: Sample | None) -> list[ListedFile | Location]:
    return [list_file(file, folder.read_options, folder.listings, sample) for file in files]


def _chunks(options: ReadOptions, records: int, file: Location) -> Iterator[tuple[int, list[Record]]]:
    return enumerate(chunked(read_records(file, options), records, _CHUNK_BYTES))


def _in_order(
    executor: Executor,
    work: Callable[[Any, Sample | None], Result],
    numbered: Iterable[Any],
    sample: Sample | None,
    read: Read | None = None,
) -> list[Result]:
    """Each piece of work takes a sample of its own, which is merged into `sample`."""
    empty, done = sample and sample.empty(), {}

    def one(item: tuple[int, Any]) -> tuple[int, Result, Sample | None]:
        own = empty and empty.empty()
        return item[0], work(item[1], own), own

    for number, result, own in executor.map(list(numbered), one, read=read):
        done[number] = result
        if sample and own:
            sample.merge(own)
    return [done[number] for number in sorted(done)]


def list_inputs(
    workers: Callable[[], Executor], folder: LinkFolder, files: Sequence[Location], sample: Sample | None
) -> list[ListedFile | Location]:
    if (size := total_size(files)) < _SMALL_BYTES:
        return _list_files(folder, files, sample)
    executor, options = workers(), folder.read_options
    if len(files) < executor.workers and size / len(files) >= _SMALL_BYTES:
        scan = partial(_in_order, executor, lambda records, own: list_records(records, options, own))
        read = partial(_chunks, options, _CHUNK_RECORDS)
        return [listed_by(partial(scan, [file], sample, read), file, folder.listings) for file in files]
    step = -(-len(files) // _BATCHES)
    batches = enumerate(files[start : start + step] for start in range(0, len(files), step))
    return [listed for own in _in_order(executor, partial(_list_files, folder), batches, sample) for listed in own]
