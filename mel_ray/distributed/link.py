"""The link job on Ray Data: readers cut inputs into parts, and a pool of actors links and commits them."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from mel_ray.data.locks import only_writer
from mel_ray.data.manifests import is_finished, read_manifest
from mel_ray.data.readers import find_files
from mel_ray.data.records import ReadOptions, Record
from mel_ray.data.scans import Source
from mel_ray.data.storage import Location
from mel_ray.detection.tagger import tagger_files
from mel_ray.distributed.index import RayEngine
from mel_ray.distributed.resources import Plan
from mel_ray.distributed.runtime import plan_for, ray_session
from mel_ray.distributed.shards import needs_actors, shard_actors
from mel_ray.distributed.stages import Stream
from mel_ray.errors import MelRayError
from mel_ray.index.build import IndexBuild
from mel_ray.index.catalog import Catalog
from mel_ray.index.folder import IndexVersion
from mel_ray.linker import Linker
from mel_ray.output.folder import OWN_INDEX, LinkFolder, PartKey
from mel_ray.output.inputs import Task
from mel_ray.output.parts import link_part
from mel_ray.progress import Meter
from mel_ray.settings import LinkSettings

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
    settings: LinkSettings, plan: Plan, index: IndexVersion, folder: LinkFolder, tasks: Sequence[Task]
) -> PartCounts:
    options = settings.options()
    # A small input cannot keep many workers busy, and each would load the model.
    most_parts = sum(
        1 + file.info().size * _BEST_COMPRESSION // (settings.part_kib << 10) for task in tasks for file in task.files
    )
    plan = replace(plan, workers=settings.workers or min(plan.workers, most_parts))
    served = settings.shard_mode == "actors" or (settings.shard_mode == "auto" and needs_actors(index, plan))
    log.info("Linking %d input(s) on %s; shards are %s.", len(tasks), plan, "served by actors" if served else "mapped")
    with shard_actors(index, plan) if served else nullcontext() as ask:

        def start() -> Callable[[tuple[PartKey, list[Record]]], tuple[PartKey, dict[str, int]]]:
            linker = Linker(index.model(), Catalog(index, ask) if ask else Catalog.mapped(index), options)
            return lambda part: (part[0], link_part(folder, *part, linker.detect, linker.link_documents))

        counts, meter = {}, Meter("mentions linked")
        for key, counted in Stream.of(tasks, plan).read(folder.chunks).in_actors(start):
            counts[key] = counted
            meter.add(counted["mentions"])
    return counts


def _documents(settings: LinkSettings, out: Location) -> list[Location]:
    files = [file for file in find_files(settings.documents, "documents") if not file.is_within(out)]
    if not files:
        raise MelRayError(f"The documents lie inside --out {out}. Choose another folder for the links.")
    Source(files, "documents", ReadOptions(encoding=settings.encoding, columns=settings.columns)).check_first(
        settings.keep
    )
    return files


def run_link(settings: LinkSettings) -> LinkSummary:
    started, out = time.time(), Location.of(settings.out)
    plan, files = plan_for(settings), _documents(settings, out)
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
        identity["index"] = index.manifest["fingerprint"] if index else build and build.fingerprint
        folder = LinkFolder(out, identity)
        if not folder.check(settings.overwrite):
            folder.clear()
        tasks, fresh = folder.plan(files), {}
        if not tasks and is_finished(out):
            return LinkSummary(totals=Counter(read_manifest(out, "links")["counts"]), new_mentions=0, seconds=0)
        folder.begin()
        if tasks:
            with ray_session():
                if index is None:
                    assert build is not None
                    index = build.run(RayEngine(plan))
                fresh = _link_parts(settings, plan, index, folder, tasks)
        totals = folder.finish(fresh, index_place, started)
    mentions = sum(counts["mentions"] for counts in fresh.values())
    return LinkSummary(totals=totals, new_mentions=mentions, seconds=time.time() - started)
