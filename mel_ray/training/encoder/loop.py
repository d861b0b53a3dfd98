"""A run on one worker: steps, refreshed negatives, and the best weights on dev."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from mel_ray.encoder.encoder import Encoder
from mel_ray.encoder.folders import load_encoder
from mel_ray.hardware import best_device
from mel_ray.model.folder import Model
from mel_ray.settings import Precision, Recipe, TrainSettings
from mel_ray.storage.location import Location
from mel_ray.training.encoder import group
from mel_ray.training.encoder.checkpoints import Progress, load_checkpoint, save_checkpoint
from mel_ray.training.encoder.corpus import Corpus, Preparation
from mel_ray.training.encoder.examples import Example
from mel_ray.training.encoder.metrics import MetricsLogger
from mel_ray.training.encoder.negatives import PoolIndex
from mel_ray.training.encoder.step import Batch, Trainer, encode_entities, encode_examples


def encoder_to_train(base: Path, recipe: Recipe, device: torch.device) -> Encoder:
    torch.manual_seed(recipe.seed)  # Weights that the folder lacks are drawn alike on every worker.
    config = recipe.model_dump(include={"markers", "pooling"}, exclude_none=True)
    return load_encoder(base, device, torch.float32, **config, **{} if recipe.names_only else {"trained": True})


def batch_rows(recipe: Recipe, workers: int) -> int:
    """The batch of all workers together, rounded up so that they can share it evenly."""
    return -(-recipe.batch_size // workers) * workers


class Run:
    def __init__(
        self, encoder: Encoder, corpus: Corpus, recipe: Recipe, precision: Precision, checkpoint: Path | None = None
    ) -> None:
        self.corpus, self.recipe = corpus, recipe
        self.trainer = Trainer(encoder, corpus, recipe, precision)
        self.kept: dict[str, Tensor] = {}
        if checkpoint is None:
            self.progress = Progress()
            self._refresh()
        else:
            self.progress, self.kept, vectors = load_checkpoint(checkpoint, self.trainer)
            self.negatives = PoolIndex(vectors)

    def steps(
        self, source: Iterable[list[Example]], target: Iterable[list[Example]] | None
    ) -> Iterator[dict[str, float]]:
        """Takes the joined batches from the run's very first, and yields each step's measures."""
        recipe, progress = self.recipe, self.progress
        joined = zip(source, repeat([]) if target is None else target, strict=False)
        batches = islice(joined, progress.step * recipe.accumulate, None)
        while progress.step < recipe.steps:
            local = [Batch(*map(group.local_share, next(batches))) for _ in range(recipe.accumulate)]
            measures = self.trainer.step(progress.step, local, self.negatives)
            progress.step += 1
            if progress.step % recipe.refresh_every == 0 or progress.step == recipe.steps:
                self._refresh()
            yield measures

    def save(self, folder: Path) -> None:
        save_checkpoint(folder, self.trainer, self.progress, self.kept, self.negatives.vectors)

    def _refresh(self) -> None:
        trainer, progress = self.trainer, self.progress
        if self.corpus.dev or progress.step < self.recipe.steps:
            encode = partial(encode_entities, trainer.encoder)
            with trainer.autocast():
                self.negatives = PoolIndex(group.encode_together(self.corpus.pool.members, encode))
        if self.corpus.dev:
            recall = self.recall(self.corpus.dev)
            progress.dev.append({"step": progress.step, "recall": recall, "mean": fmean(recall.values())})
            if max(progress.dev, key=lambda measured: measured["mean"])["step"] != progress.step:
                return
        progress.kept_step = progress.step
        self.kept = {name: weight.detach().to("cpu", copy=True) for name, weight in trainer.weights.items()}

    def recall(self, examples: Sequence[Example]) -> dict[str, float]:
        with self.trainer.autocast():
            vectors = group.encode_together(examples, partial(encode_examples, self.trainer.encoder))
        hits = defaultdict(list)
        for example, (row,) in zip(examples, self.negatives.nearest(vectors, 1), strict=True):
            hits[example.lang].append(self.corpus.pool.members[row].id == example.entity)
        return {lang: fmean(found) for lang, found in sorted(hits.items())}


class TrainedEncoder(NamedTuple):
    progress: Progress
    encoder: Encoder

    @classmethod
    def of(cls, progress: Progress, encoder: Encoder, kept: dict[str, Tensor]) -> "TrainedEncoder":
        """`kept` holds only the weights that were trained."""
        loaded = encoder.load_state_dict(kept, strict=False)
        assert not loaded.unexpected_keys
        return cls(progress, encoder)


@dataclass(frozen=True, kw_only=True)
class EncoderTask:
    """What an executor needs to train an encoder."""

    settings: TrainSettings
    base: Location
    """The stored model to start from."""
    preparation: Preparation
    folder: Location
    """For checkpoints. It is named after the settings and the data."""
    metrics: MetricsLogger

    def encoder(self, device: torch.device) -> Encoder:
        files = Model.load(self.base).encoder_files()
        assert files is not None
        return encoder_to_train(files, self.settings.recipe(), device)

    def run_here(self) -> TrainedEncoder:
        """Without checkpoints, so only for a run that would end before its first."""
        recipe, encoder = self.settings.recipe(), self.encoder(best_device())
        run = Run(encoder, self.preparation.corpus, recipe, self.settings.precision)
        self.metrics.add(run.progress, None)
        for measures in run.steps(*self.preparation.batches_here(batch_rows(recipe, 1))):
            self.metrics.add(run.progress, measures)
        return TrainedEncoder.of(run.progress, encoder, run.kept)
