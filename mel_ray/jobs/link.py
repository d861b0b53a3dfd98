"""The link job: readers cut inputs into parts, and workers link and commit them."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mel_ray.detection.tagger import tagger_files
from mel_ray.errors import MelRayError
from mel_ray.index.folder import IndexVersion
from mel_ray.io.raw import ReadOptions, Record
from mel_ray.io.readers import find_files
from mel_ray.io.scans import InputFiles
from mel_ray.jobs.executor import ChooseExecutor, Executor, locally, small_job_bytes
from mel_ray.jobs.index import IndexBuild
from mel_ray.linker import Linker
from mel_ray.links.folder import OWN_INDEX, LinkFolder, PartKey
from mel_ray.links.inputs import Task
from mel_ray.links.manifest import LinksManifest
from mel_ray.links.parts import link_part
from mel_ray.progress import Meter
from mel_ray.settings import LinkSettings
from mel_ray.storage.location import Location
from mel_ray.storage.locks import only_writer
from mel_ray.storage.manifests import is_finished

log = logging.getLogger(__name__)

_BEST_COMPRESSION = 20
PartCounts = dict[PartKey, dict[str, int]]


@dataclass(frozen=True, kw_only=True)
class LinkSummary:
    totals: Counter[str]
    """Of the whole folder."""
    new_mentions: int
    seconds: float


def _link_parts(
    settings: LinkSettings, executor: Executor, index: IndexVersion, folder: LinkFolder, tasks: Sequence[Task]
) -> PartCounts:
    options, part_bytes = settings.options(), settings.part_kib << 10
    most_parts = sum(1 + file.info().size * _BEST_COMPRESSION // part_bytes for task in tasks for file in task.files)
    with executor.serve(index, settings.shard_mode) as open_index:

        def load() -> Callable[[tuple[PartKey, list[Record]]], tuple[PartKey, dict[str, int]]]:
            linker = Linker(index.model(), open_index(), options)
            return lambda part: (part[0], link_part(folder, *part, linker.detect, linker.link_documents))

        counts, meter = {}, Meter("mentions linked")
        for key, counted in executor.map_with_model(tasks, load, read=folder.chunks, calls=most_parts):
            counts[key] = counted
            meter.add(counted["mentions"])
    return counts


def _documents(settings: LinkSettings, out: Location) -> list[Location]:
    files = [file for file in find_files(settings.documents, "documents") if not file.is_within(out)]
    if not files:
        raise MelRayError(f"The documents lie inside --out {out}. Choose another folder for the links.")
    InputFiles(files, "documents", ReadOptions(encoding=settings.encoding, columns=settings.columns)).check_first(
        settings.keep
    )
    return files


def run_link(settings: LinkSettings, choose: ChooseExecutor = locally) -> LinkSummary:
    started, out = time.time(), Location.of(settings.out)
    files = _documents(settings, out)
    if settings.detector:
        tagger_files(settings.detector)
    with only_writer(out):
        build = IndexBuild(settings.for_index(settings.kb, str(out / OWN_INDEX))) if settings.kb else None
        index_place = build.place if build else Location.of(settings.index or "")
        index = None if build and not build.is_done() else IndexVersion.current(index_place)
        if index is not None:
            index.check()
            index.model().encoder_files()
        identity = settings.options().model_dump() | settings.model_dump(include={"encoding", "columns", "part_kib"})
        identity["index"] = index.manifest.fingerprint if index else build and build.fingerprint
        folder = LinkFolder(out, identity)
        if not folder.check(settings.overwrite):
            folder.clear()
        tasks, fresh = folder.plan(files), {}
        if not tasks and is_finished(out):
            return LinkSummary(totals=Counter(LinksManifest.read(out).counts), new_mentions=0, seconds=0)
        folder.begin()
        if tasks:
            model = index.model() if index else build and build.model
            options = ReadOptions(encoding=settings.encoding, columns=settings.columns)
            left = InputFiles([file for task in tasks for file in task.files], "documents", options)
            small = left.holds_less_than(small_job_bytes(bool(model and model.encoder)))
            with choose(small and (index is not None or bool(build and build.is_small()))) as executor:
                if index is None:
                    assert build is not None
                    index = build.run(executor)
                fresh = _link_parts(settings, executor, index, folder, tasks)
        totals = folder.finish(fresh, index_place, started)
    mentions = sum(counts["mentions"] for counts in fresh.values())
    return LinkSummary(totals=totals, new_mentions=mentions, seconds=time.time() - started)
