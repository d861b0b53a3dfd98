"""The link job: list the inputs, plan the parts that are missing, and have workers link and commit them."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

from mel_ray.detection.choice import check_detector
from mel_ray.errors import MelRayError
from mel_ray.index.folder import IndexVersion
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.files import find_files
from mel_ray.io.scans import InputFiles
from mel_ray.jobs.executor import ChooseExecutor, Executor, LocalExecutor, Read, locally
from mel_ray.jobs.index import IndexBuild
from mel_ray.jobs.listing import list_inputs
from mel_ray.jobs.pace import LARGE_BYTES, Pace
from mel_ray.jobs.part_linker import PartLinker
from mel_ray.linker import Linker
from mel_ray.links import version_1
from mel_ray.links.folder import OWN_INDEX, LinkFolder
from mel_ray.links.ledger import Ledger
from mel_ray.links.listing import ListedFile, stamp_of
from mel_ray.links.manifest import LinksManifest
from mel_ray.links.parts import Part, read_parts, rejects_file, totals_of
from mel_ray.links.plan import LinkPlan, Planner
from mel_ray.links.tasks import default_part_bytes, read_task, tasks_of
from mel_ray.progress import Meter
from mel_ray.ranking.column_weights import ColumnWeights
from mel_ray.ranking.survey import MIN_MENTIONS, Survey
from mel_ray.records.columns import ColumnUse, ReadOptions
from mel_ray.records.compared import compared_columns
from mel_ray.records.sample import Sample
from mel_ray.review.override_files import read_overrides
from mel_ray.settings import LinkOptions, LinkSettings
from mel_ray.storage.location import Location, for_each, printable, total_size
from mel_ray.storage.locks import only_writer
from mel_ray.storage.manifests import JOB, is_finished, read_json, write_json

log = logging.getLogger(__name__)

# After an update, this many NILs are encoded, to find those that a new entity translates.
_ENCODED_NILS = 2000


@dataclass(frozen=True, kw_only=True)
class LinkSummary:
    totals: Counter[str]
    """Of the whole folder."""
    new_mentions: int | None
    """None if there was nothing to do."""
    seconds: float
    changes: Counter[str]
    columns: ColumnUse
    first_rejects: Location | None
    weights: ColumnWeights
    overrides: int
    dropped: str
    """The earlier inputs whose links `overwrite` deleted."""
    index: IndexVersion


@dataclass
class _Worker:
    """Loads the model where it is first used. In this process, the survey and the links then share one."""

    index: IndexVersion
    open_index: Callable[[], ShardedIndex]
    options: LinkOptions

    @cached_property
    def linker(self) -> Linker:
        return Linker(self.index.model(), self.open_index(), self.options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the linker that the survey loaded here."""
        return _Worker, (self.index, self.open_index, self.options)


class LinkJob:
    def __init__(self, settings: LinkSettings, choose: ChooseExecutor, cleanup: ExitStack) -> None:
        self.settings, self._cleanup, self._started = settings, cleanup, time.time()
        self._executor = cache(lambda small: cleanup.enter_context(choose(small)))
        self._workers: dict[Executor, _Worker] = {}
        self.out = Location.of(settings.out)
        self.build = IndexBuild(settings.for_index(settings.kb, str(self.out / OWN_INDEX))) if settings.kb else None
        self.files, self._overrides = self._documents(), read_overrides(settings.overrides)
        self._part_bytes = settings.part_kib << 10 if settings.part_kib else default_part_bytes(total_size(self.files))

    def _documents(self) -> list[Location]:
        settings = self.settings
        keep = [*settings.keep, *settings.match]
        options = ReadOptions(encoding=settings.encoding, columns=settings.columns, keep=keep)
        entities = {*(self.build.entities.files if self.build else ()), *find_files(settings.overrides, "documents")}
        found = InputFiles.find(settings.documents, options).files
        files = [file for file in found if not file.is_within(self.out) and (file.was_named or file not in entities)]
        if not files:
            raise MelRayError(f"The documents lie inside --out {self.out}. Choose another folder for the links.")
        InputFiles(files, options).check_first()
        return files

    def existing_index(self) -> IndexVersion | None:
        if self.build is None:
            return IndexVersion.current(Location.of(self.settings.index or ""))
        # A newer release has other shipped weights, but all links of a folder come from the same ones.
        reusable = self.build.is_done() or (
            not self.settings.overwrite and self.build.differs_only_in_shipped_weights()
        )
        return self.build.previous if reusable else None

    def _worker(self, small: bool, index: IndexVersion) -> tuple[Executor, "_Worker"]:
        executor = self._executor(small)
        if executor not in self._workers:
            open_index = self._cleanup.enter_context(executor.serve(index, self.settings.shard_mode))
            self._workers[executor] = _Worker(index, open_index, self.settings.options())
        return executor, self._workers[executor]

    def _survey(self, folder: LinkFolder, index: IndexVersion, sample: Sample, small: bool) -> None:
        folder.survey_file.delete()
        if sample.has_cells or sample.may_hold(MIN_MENTIONS):
            executor, worker = self._worker(small, index)
            survey = executor.run_once(lambda: worker.linker.survey_sample(sample))
            write_json(folder.survey_file, survey.model_dump())

    def _link(
        self, folder: LinkFolder, index: IndexVersion, plan: LinkPlan, small: bool, survey: Survey | None, nils: int
    ) -> Iterator[tuple[Part, int]]:
        overrides, left = self._overrides, {part.name: part for task in plan.tasks for part in task}
        if overrides.decisions:
            folder.overrides_file(overrides.fingerprint).write_bytes(overrides.to_json())

        def link_rest(executor: Executor, worker: _Worker, read: Read) -> Iterator[tuple[Part, int]]:
            def load() -> PartLinker:
                worker.linker.surveyed, worker.linker.overrides = survey, overrides
                return PartLinker(worker.linker, folder, min(_ENCODED_NILS / max(nils, 1), 1))

            return executor.map_with_model(tasks_of(list(left.values())), load, read=read, calls=len(left))

        executor, worker = self._worker(small, index)
        read_all = partial(read_task, options=folder.read_options)
        if isinstance(executor, LocalExecutor):
            worker.linker  # noqa: B018 - its loading is no part of the pace
            pace = Pace(plan.size)
            for part, mentions in link_rest(executor, worker, lambda task: pace.while_quick(read_all(task))):
                yield part, mentions
                pace.add(left.pop(part.name).size)
            if not (pace.is_too_slow and left):
                return
            executor, worker = self._worker(False, index)
        yield from link_rest(executor, worker, read_all)

    def _prepare(self) -> tuple[LinkFolder, IndexVersion, bool]:
        """The folder, its index, and whether its links can be kept. Nothing is deleted yet."""
        settings, index = self.settings, self.existing_index()
        identity = settings.options().model_dump() | settings.model_dump(include={"encoding", "survey"})
        identity["index"] = index.manifest.fingerprint if index else self.build and self.build.fingerprint
        folder = LinkFolder(self.out, identity)
        resumes = folder.check(settings.overwrite, self.files, index.manifest.history if index else ())
        if index is None:
            assert self.build is not None
            index = self.build.run(self._executor(self.build.is_small()))
        index.check()
        index.model().encoder_files()
        if self._overrides.decisions:
            self._overrides = self._overrides.resolved(ShardedIndex.mapped(index))
        compared = compared_columns(index.manifest.further, settings.match, settings.columns) if settings.survey else {}
        folder = LinkFolder(self.out, identity | {"overrides": self._overrides.fingerprint}).comparing(compared)
        if resumes:
            folder = folder.as_stored()
            version_1.upgrade(
                self.out, self.files, folder.read_options, read_json(self.out / JOB)["index"], self._part_bytes
            )
        return folder, index, resumes

    def run(self) -> LinkSummary:
        folder, index, resumes = self._prepare()
        ledger, parts = (Ledger.read(self.out), read_parts(self.out)) if resumes else (Ledger(), [])
        planner = Planner(ledger, parts, folder.listings, folder.maker, self._part_bytes)
        sample = Sample((), folder.identity["compared"]) if self.settings.survey and not resumes else None
        listed = list_inputs(partial(self._executor, False), folder, planner.to_list(self.files), sample)
        plan = planner.plan([file for file in listed if isinstance(file, ListedFile)])
        changing = [file for file in listed if isinstance(file, Location)]
        dropped = "" if resumes else folder.unnamed_inputs(self.files)
        if not resumes:
            if dropped:
                log.warning("Deleting the links of %s.", dropped)
            folder.clear()
        small = plan.size < LARGE_BYTES
        if sample is not None:
            self._survey(folder, index, sample, small)
        survey, new_mentions = Survey.read(folder.survey_file) if folder.survey_file.exists() else None, 0
        if (
            resumes
            and plan.ledger == ledger
            and not (plan.tasks or changing or ledger.superseded)
            and is_finished(self.out)
        ):
            manifest = LinksManifest.read(self.out)
        else:
            parts = folder.begin(plan.ledger, parts)
            fresh, meter, nils = [], Meter("mentions linked"), totals_of(parts)["nil"]
            for part, mentions in self._link(folder, index, plan, small, survey, nils) if plan.tasks else ():
                fresh.append(part)
                meter.add(mentions)
                new_mentions += mentions
            stamps = {item.file: item.stamp for item in plan.wanted()}
            now = dict(zip(stamps, for_each(stamp_of, list(stamps)), strict=True))
            if changing := changing + [file for file in stamps if now[file] != stamps[file]]:
                raise MelRayError(
                    f"{printable(changing[0])} changed while it was read, so it is not finished. "
                    "Run this command again when the file is complete."
                )
            parts = list({part.name: part for part in (*parts, *fresh)}.values())
            manifest = folder.finish(plan.ledger, parts, index.place, self._started)
        rejected = sorted(
            (part.name, key) for part in parts for key, counts in part.segments.items() if counts["rejected"]
        )
        return LinkSummary(
            totals=Counter(manifest.counts),
            new_mentions=new_mentions if plan.tasks else None,
            seconds=time.time() - self._started,
            changes=plan.changes,
            columns=folder.read_options.use_of({column for known in plan.ledger.inputs for column in known.columns}),
            first_rejects=rejects_file(self.out, rejected[0][1]) if rejected else None,
            weights=survey.weights if survey else ColumnWeights(),
            overrides=len(self._overrides.decisions),
            dropped=dropped,
            index=index,
        )


def run_link(settings: LinkSettings, choose: ChooseExecutor = locally) -> LinkSummary:
    check_detector(settings)
    with only_writer(Location.of(settings.out)), ExitStack() as cleanup:
        return LinkJob(settings, choose, cleanup).run()
