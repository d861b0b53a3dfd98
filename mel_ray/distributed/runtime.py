"""Starting Ray: a private one that contacts nothing, or the cluster that this job was submitted to."""

import logging
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import psutil
import ray

from mel_ray.distributed import WORKER_ENVIRONMENT, ray_internals
from mel_ray.distributed.nodes import cluster_nodes, this_machine
from mel_ray.distributed.resources import Node, Plan, plan_resources
from mel_ray.errors import MelRayError
from mel_ray.settings import JobSettings

_OBJECT_STORE_BYTES = 256 << 20


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {key: os.environ.get(key) for key in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for key, value in before.items():
            os.environ.pop(key) if value is None else os.environ.update({key: value})


def _init(**options: Any) -> None:
    """Ray's core logs harmless notes as errors, so it is quietened; it would announce even that on stderr."""
    warnings.filterwarnings("ignore", module=r"ray\.")
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    stderr = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


@contextmanager
def embedded_ray(machine: Node) -> Iterator[None]:
    # Not under TMPDIR: a long path breaks Ray's sockets.
    folder = Path(tempfile.mkdtemp(prefix="mel-", dir="/tmp"))
    # Without this file in their home, Ray's daemons probe cloud metadata addresses.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    workers = {"HOME": str(Path.home())}
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    daemons = {"HOME": str(folder), "GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    others = set(psutil.Process().children(recursive=True))
    try:
        with _environment(WORKER_ENVIRONMENT | daemons):
            _init(
                address="local",
                include_dashboard=False,
                num_cpus=int(machine.cpus),
                num_gpus=int(machine.gpus),
                object_store_memory=_OBJECT_STORE_BYTES * max(1, int(machine.cpus) // 4),
                runtime_env={"env_vars": workers},
                **ray_internals.temporary_folder_option(str(folder)),
            )
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        yield
    finally:
        started = set(psutil.Process().children(recursive=True)) - others
        ray.shutdown()
        for process in psutil.wait_procs(list(started), timeout=0.2)[1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        shutil.rmtree(folder, ignore_errors=True)


def join_cluster() -> None:
    _init(address="auto")


def plan_for(settings: JobSettings) -> Plan:
    return plan_resources(settings, cluster_nodes() if ray.is_initialized() else [this_machine()])


@contextmanager
def ray_session() -> Iterator[None]:
    """Uses the Ray that is running, or else an embedded one for this block."""
    try:
        with nullcontext() if ray.is_initialized() else embedded_ray(this_machine()):
            yield
    except ray.exceptions.RayError as error:
        raise MelRayError(
            f"Ray gave up after retrying: {type(error).__name__}: {str(error).strip()[-1500:]}\n"
            "A worker that dies again and again is usually out of memory: lower --workers. "
            "Finished work is kept; the same command goes on from there."
        ) from error
