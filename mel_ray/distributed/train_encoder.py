"""Encoder training on Ray Train: DDP workers that Ray Data feeds, and that resume from their checkpoints."""

import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
import ray.train
import torch
from ray.data import Dataset, ExecutionOptions
from ray.train import Checkpoint, CheckpointConfig, DataConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.queue import Queue
from torch import distributed

from mel_ray.distributed import ON_CLUSTER
from mel_ray.distributed.nodes import here
from mel_ray.distributed.resources import Plan
from mel_ray.distributed.streams import RETRIES, Stream, configure_ray_data
from mel_ray.errors import MelRayError
from mel_ray.io.raw import Record
from mel_ray.io.scans import InputFiles
from mel_ray.model.folder import Model
from mel_ray.process import use_threads
from mel_ray.settings import TrainSettings
from mel_ray.storage.location import Location
from mel_ray.training.encoder import group
from mel_ray.training.encoder.checkpoints import read_outcome
from mel_ray.training.encoder.corpus import Corpus, drawn_here
from mel_ray.training.encoder.examples import Example, example_batches
from mel_ray.training.encoder.loop import EncoderTask, Run, TrainedEncoder, batch_rows, encoder_to_train

_SORTED_BLOCK_BYTES = 16 << 20
_ROWS_AT_ONCE, _MAX_HELD_ROWS = 4096, 200_000
_RUN_NAME = "encoder"


@dataclass(frozen=True, kw_only=True)
class _Work:
    settings: TrainSettings
    base: Location
    corpus: "ray.ObjectRef[Corpus]"
    small_sides: set[str]
    threads: int
    news: Queue


class _OneMachine(TorchConfig().backend_cls):  # type: ignore[misc]
    """Workers meet in a file, because torch's usual TCP store would listen on every interface."""

    def on_start(self, workers: Any, config: TorchConfig) -> None:
        self._meeting = tempfile.TemporaryDirectory()
        backend = "nccl" if workers.get_resources_per_worker().get("GPU") else "gloo"
        join = partial(
            distributed.init_process_group, backend, f"file://{self._meeting.name}/store", world_size=len(workers)
        )
        workers.execute(lambda: join(rank=ray.train.get_context().get_world_rank()))


class _OneMachineConfig(TorchConfig):  # type: ignore[misc]
    backend_cls = _OneMachine


def _batches(side: str, passes: int, is_small: bool, rows: int) -> Iterator[list[Example]]:
    """Every worker reads the joined batches and keeps its share, so the order is the same after a restart."""
    configure_ray_data(_SORTED_BLOCK_BYTES)
    shard = ray.train.get_dataset_shard(side)
    read = partial(shard.iter_batches, batch_size=_ROWS_AT_ONCE, batch_format="pyarrow")
    # Starting a pass costs Ray Data more than holding a small side does.
    return example_batches(cache(lambda: list(read())) if is_small else read, passes, rows)


def _worker(config: dict[str, _Work]) -> None:
    work = config["work"]
    settings, recipe, corpus = work.settings, work.settings.recipe(), ray.get(work.corpus)
    use_threads(work.threads)
    files = Model.load(work.base).encoder_files()
    assert files is not None
    encoder = encoder_to_train(files, recipe, get_device())
    if (checkpoint := ray.train.get_checkpoint()) is None:
        run = Run(encoder, corpus, recipe, settings.precision)
    else:
        with checkpoint.as_directory() as folder:
            run = Run(encoder, corpus, recipe, settings.precision, Path(folder))
    tell = work.news.put if group.rank() == 0 else lambda _: None
    tell((run.progress, None))
    rows = batch_rows(recipe, group.size())
    batches = {side: _batches(side, passes, side in work.small_sides, rows) for side, passes in corpus.passes.items()}
    for measures in run.steps(batches["source"], batches.get("target")):
        tell((run.progress, measures))
        if (step := run.progress.step) % settings.checkpoint_every == 0 or step == recipe.steps:
            with tempfile.TemporaryDirectory() as scratch:
                if group.rank() == 0:
                    run.save(Path(scratch))
                ray.train.report({"step": step}, Checkpoint.from_directory(scratch) if group.rank() == 0 else None)


@contextmanager
def _listening(handle: Callable[..., None]) -> Iterator[Queue]:
    """Brings the first worker's measures to the driver, which has the user's terminal."""
    news = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here()})

    def listen() -> None:
        for message in iter(news.get, None):
            handle(*message)

    thread = threading.Thread(target=listen, daemon=True)
    thread.start()
    try:
        yield news
    finally:
        news.put(None)
        thread.join()
        news.shutdown()


def _ordered(plan: Plan, inputs: InputFiles, sample: Callable[[list[Record]], pa.Table]) -> Dataset:
    if inputs.held is not None:
        configure_ray_data(_SORTED_BLOCK_BYTES)
        return ray.data.from_arrow(drawn_here(inputs, sample))
    chunks = Stream.of(inputs.files, plan).read(inputs.without_files().chunks_of)
    drawn = chunks.in_tasks(sample).tables(_SORTED_BLOCK_BYTES)
    return drawn.repartition(1 + drawn.size_bytes() // _SORTED_BLOCK_BYTES).sort("draw").materialize()


def train_encoder(task: EncoderTask, plan: Plan) -> TrainedEncoder:
    """Ray resumes the run that it finds in the task's folder, or returns it if it is finished."""
    settings, base, preparation, run = task.settings, task.base, task.preparation, task.folder
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    system, path = run.resolve()
    datasets = {side: _ordered(plan, *sampler) for side, sampler in preparation.samplers.items()}
    with _listening(task.metrics.add) as news:
        small = {side for side, dataset in datasets.items() if dataset.count() <= _MAX_HELD_ROWS}
        work = _Work(
            settings=settings,
            base=base,
            small_sides=small,
            corpus=ray.put(preparation.corpus),
            threads=plan.threads,
            news=news,
        )
        trainer = TorchTrainer(
            _worker,
            train_loop_config={"work": work},
            torch_config=TorchConfig() if os.environ.get(ON_CLUSTER) else _OneMachineConfig(),
            datasets=datasets,
            dataset_config=DataConfig(datasets_to_split=[], execution_options=ExecutionOptions(preserve_order=True)),
            scaling_config=ScalingConfig(
                num_workers=plan.workers,
                use_gpu=plan.gpus > 0,
                resources_per_worker={"CPU": plan.cpus} | ({"GPU": plan.gpus} if plan.gpus else {}),
            ),
            run_config=RunConfig(
                name=_RUN_NAME,
                storage_path=path,
                storage_filesystem=system,
                checkpoint_config=CheckpointConfig(num_to_keep=1),
                failure_config=FailureConfig(max_failures=RETRIES, controller_failure_limit=RETRIES),
            ),
        )
        try:
            checkpoint = trainer.fit().checkpoint
        except ray.train.TrainingFailedError as error:
            raise MelRayError(
                f"Training failed {RETRIES + 1} times. The last failure: {str(error).strip()[-1500:]}\n"
                "The same command resumes from the last checkpoint."
            ) from error
    with checkpoint.as_directory() as folder:
        progress, weights = read_outcome(Path(folder))
        return TrainedEncoder.of(progress, task.encoder(torch.device("cpu")), weights)
