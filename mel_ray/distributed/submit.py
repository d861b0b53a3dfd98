"""Jobs on a cluster, through Ray's Jobs API."""

import json
import logging
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import ray
import requests
from ray.job_submission import JobDetails

import mel_ray
from mel_ray.distributed import ON_CLUSTER, PATIENCE_HOURS, WORKER_ENVIRONMENT, ray_internals
from mel_ray.distributed.resources import hidden_gpus
from mel_ray.errors import MelRayError
from mel_ray.settings import JobSettings

SETTINGS = "MEL_RAY_JOB"
# With Ray's short delays, a task's retries are used up before its lost node has been noticed.
_PATIENT_RETRIES = {
    "RAY_task_actor_unavailable_retry_delay_base_ms": "5000",
    "RAY_task_actor_unavailable_retry_max_delay_ms": "60000",
    # Ray Train counts each such wait for nodes as a failure.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(PATIENCE_HOURS * 3600),
}
_CONNECT_SECONDS, _ANSWER_SECONDS = 10, 120
_POLL_SECONDS = 1
_POLLS_BEFORE_GIVING_UP = 60
_TOKEN_REMEDY = (
    "Put the cluster's token in RAY_AUTH_TOKEN, or its file's path in RAY_AUTH_TOKEN_PATH. "
    "For a cluster without authentication, set RAY_AUTH_MODE=disabled."
)


class Cluster:
    def __init__(self, address: str) -> None:
        parts = urlsplit(address if "://" in address else f"http://{address}")
        if "@" in parts.netloc or parts.query:
            raise MelRayError(f"--address must hold no password or query. {_TOKEN_REMEDY}")
        if parts.scheme not in ("http", "https"):
            raise MelRayError(f"--address {address} is not the URL of Ray's Jobs API, such as http://127.0.0.1:8265.")
        self.address = parts.geturl().rstrip("/")
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
            os.environ.pop(name, None)  # Ray would prefer them to the address that the user named.
        with self._talking():
            self._client = ray_internals.jobs_client(self.address, (_CONNECT_SECONDS, _ANSWER_SECONDS))

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except ray.exceptions.AuthenticationError:
            raise MelRayError(f"{self.address} did not accept the token, or got none. {_TOKEN_REMEDY}") from None
        except (ConnectionError, requests.ConnectionError, requests.Timeout):
            raise MelRayError(
                f"Nothing answers at {self.address}. Check that the cluster is up and that its port 8265 is forwarded "
                "(`ray dashboard cluster.yaml`, or `kubectl port-forward`)."
            ) from None
        except (RuntimeError, requests.RequestException, KeyError, ValueError) as error:
            raise MelRayError(f"{self.address} did not answer as Ray's Jobs API should: {str(error)[:500]}") from None

    def submit(self, settings: JobSettings) -> str:
        values = settings.model_dump(exclude_unset=True, exclude={"address"})
        # In hex, because Ray expands $NAMES in environment values, and a path may hold a $.
        job = json.dumps([settings.job, values]).encode().hex()
        return self.start(settings.job, "submitted", {SETTINGS: job} | hidden_gpus(settings), settings.out)

    def start(self, name: str, command: str, environment: dict[str, str], out: str = "") -> str:
        """A shell reads `command`, so it must hold nothing that a user typed."""
        if (theirs := ray_internals.server_version(self._client)).split(".")[:2] != ray.__version__.split(".")[:2]:
            raise MelRayError(
                f"The cluster runs Ray {theirs}, and this mel-ray is built for Ray {ray.__version__}. "
                f"Install ray=={ray.__version__} on the cluster's nodes and restart it."
            )
        environment = environment | WORKER_ENVIRONMENT | _PATIENT_RETRIES
        with self._talking():
            job_id: str = self._client.submit_job(
                submission_id=f"mel-ray-{name}-{uuid.uuid4().hex[:10]}",
                entrypoint=f"python -m mel_ray {command}",
                runtime_env={
                    "py_modules": [str(Path(mel_ray.__file__).parent)],
                    "excludes": ["__pycache__"],
                    "env_vars": environment | {ON_CLUSTER: "1", "RAY_USAGE_STATS_ENABLED": "0"},
                },
                metadata={"out": out},
            )
        return job_id

    def jobs(self) -> list[JobDetails]:
        with self._talking():
            return sorted(
                (job for job in self._client.list_jobs() if job.submission_id), key=lambda job: job.start_time or 0
            )

    def job(self, job_id: str) -> JobDetails:
        with self._talking():
            try:
                return self._client.get_job_info(job_id)
            except RuntimeError as error:
                if "status code 404" not in str(error):
                    raise
        raise MelRayError(f"{self.address} has no job {job_id!r}. `mel-ray jobs list` shows those that it has.")

    def logs(self, job_id: str) -> str:
        self.job(job_id)
        with self._talking():
            text: str = self._client.get_job_logs(job_id)
        return text

    def follow(self, job_id: str) -> Iterator[str]:
        """New log text until the job ends. Polling outlives a dropped tunnel, where Ray's own stream would end."""
        self.job(job_id)
        shown = failures = 0
        while True:
            try:
                ended, text = self.job(job_id).status.is_terminal(), self.logs(job_id)
            except MelRayError:
                if (failures := failures + 1) > _POLLS_BEFORE_GIVING_UP:
                    raise
            else:
                yield text[shown:]
                shown, failures = max(shown, len(text)), 0
                if ended:
                    return
            time.sleep(_POLL_SECONDS)

    def stop(self, job_id: str) -> None:
        self.job(job_id)
        with self._talking():
            self._client.stop_job(job_id)
        for _ in self.follow(job_id):
            pass
