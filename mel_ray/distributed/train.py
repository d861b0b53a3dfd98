"""The train job on Ray."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from mel_ray.data.locks import only_writer
from mel_ray.data.manifests import read_manifest
from mel_ray.data.storage import Location
from mel_ray.distributed.index import RayEngine
from mel_ray.distributed.runtime import plan_for, ray_session
from mel_ray.distributed.train_encoder import train_encoder
from mel_ray.refit.job import TrainJob
from mel_ray.settings import TrainSettings


def run_train(settings: TrainSettings) -> dict[str, Any]:
    """Returns the model's manifest."""
    plan, out = plan_for(settings), Location.of(settings.out)
    with only_writer(out):
        job = TrainJob(settings, RayEngine(plan), plan.workers, partial(train_encoder, settings, plan))
        if not job.finished_before():
            for source in (job.kb, job.train):
                source.check_first()
            with ray_session(), tempfile.TemporaryDirectory() as scratch:
                job.execute(Path(scratch))
    return read_manifest(out, "model")
