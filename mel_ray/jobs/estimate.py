"""What a link job would cost, from linking a small sample. Nothing is left behind."""

import heapq
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from mel_ray.errors import MelRayError
from mel_ray.hashes import text_hash
from mel_ray.index.folder import IndexVersion
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.files import compression_of, format_of
from mel_ray.io.raw import Record, parse_records
from mel_ray.io.readers import read_records
from mel_ray.io.scans import InputFiles
from mel_ray.io.writers import write_records
from mel_ray.jobs.executor import locally
from mel_ray.jobs.index import run_index
from mel_ray.jobs.link import LinkJob
from mel_ray.jobs.pace import WORKERS_START_SECONDS, gains_from_workers
from mel_ray.linker import Linker
from mel_ray.process import use_threads
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import parse_document
from mel_ray.records.entities import parse_entity
from mel_ray.records.sample import MENTIONS
from mel_ray.settings import LinkSettings
from mel_ray.storage.location import Location, total_size

_READ_BYTES, _SAMPLE_BYTES, _SAMPLE_RECORDS = 32 << 20, 96 << 10, 600
_USUAL_COMPRESSION = 4
_RAY_BYTES = 1 << 30
# About as many as the threads of one process keep busy.
_LOCAL_CORES = 2


@dataclass(frozen=True, kw_only=True)
class Estimate:
    sampled_mentions: int
    documents: float
    mentions: float
    index_seconds: float
    seconds: float
    memory: float
    output: float
    """In bytes, as `memory` is."""


class _Drawn(NamedTuple):
    records: list[Record]
    total_bytes: float

    @property
    def scale(self) -> float:
        return self.total_bytes / max(sum(len(record.content) for record in self.records), 1)


def _draw(inputs: InputFiles) -> _Drawn:
    """From the first records. The size of the rest follows from the files' sizes."""
    records: list[Record] = []
    read = whole = stored = 0
    for file in inputs.files:
        for record in read_records(file, inputs.options):
            records.append(record)
            if (read := read + len(record.content)) > _READ_BYTES:
                break
        if read > _READ_BYTES:
            break
        whole, stored = read, stored + file.size()
    packed = compression_of(file) or format_of(file) in ("parquet", "excel")
    ratio = whole / stored if stored else _USUAL_COMPRESSION if packed else 1
    count = min(_SAMPLE_RECORDS, max(2, _SAMPLE_BYTES * len(records) // max(read, 1)))
    chosen = heapq.nsmallest(count, records, key=lambda record: text_hash(record.origin.file, record.number))
    return _Drawn(chosen, max(read, ratio * total_size(inputs.files)))


def _index_of_a_sample(settings: LinkSettings, entities: InputFiles, folder: Path) -> tuple[IndexVersion, float, float]:
    """Also the seconds that indexing all entities would take on one core, and how much larger that index would be."""
    drawn, seconds = _draw(entities), 0.0
    parsed = [entity.fields() for _, entity in parse_records(drawn.records, parse_entity, entities.options)[0]]
    # The first round loads the model.
    for name, some in (("first", parsed[:1]), ("sample", parsed)):
        write_records(Location.of(file := folder / f"{name}.jsonl"), "entities", some)
        changes: dict[str, Any] = {"encoding": "utf-8", "columns": {}, "vector_cache": None, "shards": None}
        started = time.perf_counter()
        index = run_index(settings.for_index([str(file)], str(folder / name), **changes))
        seconds = time.perf_counter() - started
    return index, seconds * drawn.scale, drawn.scale


def _parquet_bytes(links: pa.Table) -> int:
    pq.write_table(links, sink := pa.BufferOutputStream(), compression="zstd")
    return sink.tell()


def _timed(linker: Linker, records: Sequence[Record], options: ReadOptions) -> tuple[pa.Table, float]:
    started = time.perf_counter()
    parsed = parse_records(records, partial(parse_document, keep=options.keep), options)[0]
    return linker.link_documents([document for _, document in parsed]), time.perf_counter() - started


def estimate(settings: LinkSettings, workers: int, threads: int) -> Estimate:
    """Of the whole job, as if nothing were done yet but an index that can be kept."""
    use_threads(1)
    with ExitStack() as cleanup:
        job = LinkJob(settings, locally, cleanup)
        options = ReadOptions(encoding=settings.encoding, columns=settings.columns, keep=settings.keep)
        if not (drawn := _draw(InputFiles(job.files, options))).records:
            raise MelRayError("There are no documents.")
        index, index_seconds, index_scale = job.existing_index(), 0.0, 1.0
        if index is None:
            assert job.build is not None
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            index, index_seconds, index_scale = _index_of_a_sample(settings, job.build.entities, scratch)
        linker = Linker(index.model(), ShardedIndex.mapped(index), settings.options().model_copy(update={"match": {}}))
        linker.link_text("Kernels load when Paris is first linked.")
        links, seconds = _timed(linker, drawn.records, options)
    process, cores, mentions = psutil.Process(), workers * threads, len(links) * drawn.scale
    work, here = seconds * drawn.scale, min(cores, _LOCAL_CORES)
    on_ray = settings.asks_for_workers or gains_from_workers(drawn.total_bytes, work / here, work)
    surveyed = settings.survey * min(MENTIONS, mentions) / max(len(links), 1)
    start = time.time() - process.create_time() - seconds + on_ray * WORKERS_START_SECONDS
    each = process.memory_full_info().uss
    return Estimate(
        sampled_mentions=len(links),
        documents=len(drawn.records) * drawn.scale,
        mentions=mentions,
        index_seconds=index_seconds / cores,
        seconds=start + seconds * surveyed + (index_seconds + work) / (cores if on_ray else here),
        memory=each + on_ray * (_RAY_BYTES + workers * each) + index.total_bytes * index_scale,
        output=_parquet_bytes(links) * drawn.scale,
    )
