"""Training's measures, as progress lines and as TensorBoard metrics."""

import logging
import tempfile
from collections.abc import Mapping
from types import TracebackType

from tensorboardX import SummaryWriter

from mel_ray.progress import Meter
from mel_ray.storage.location import Location
from mel_ray.training.encoder.checkpoints import Progress

log = logging.getLogger(__name__)

_STEPS_BETWEEN_COPIES = 10


def by_language(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{lang} {score:.3f}" for lang, score in scores.items())


class MetricsLogger:
    """Written to a local folder and copied, because an object store cannot append to a file."""

    def __init__(self, place: Location, steps: int) -> None:
        self._place, self._meter, self._dev_step = place, Meter("steps", steps), -1
        self._scratch = tempfile.TemporaryDirectory()
        self._writer = SummaryWriter(self._scratch.name)

    def add(self, progress: Progress, measures: Mapping[str, float] | None) -> None:
        """No measures means that the workers have just started."""
        step = progress.step
        if measures is None:
            self._meter.restart(step)
            if step:
                log.info("Resuming from the checkpoint at step %d.", step)
        else:
            for name, value in measures.items():
                self._writer.add_scalar(f"train/{name}", value, step)
            self._meter.add(1, "".join(f", {name} {value:.3f}" for name, value in measures.items()))
        if progress.dev and (dev := progress.dev[-1])["step"] > self._dev_step:
            self._dev_step = dev["step"]
            for lang, recall in (dev["recall"] | {"mean": dev["mean"]}).items():
                self._writer.add_scalar(f"dev_accuracy/{lang}", recall, dev["step"])
            log.info("Dev recall@1 at step %d: %.3f (%s)", dev["step"], dev["mean"], by_language(dev["recall"]))
        if step % _STEPS_BETWEEN_COPIES == 0:
            self._writer.flush()
            Location.of(self._scratch.name).copy_folder_to(self._place)

    def __enter__(self) -> "MetricsLogger":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._writer.close()
        with self._scratch:
            if error is None:
                Location.of(self._scratch.name).copy_folder_to(self._place)
