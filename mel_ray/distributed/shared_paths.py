"""Checking, before a submitted job starts, that every node sees its inputs and its output."""

import os
from contextlib import suppress

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mel_ray.distributed.runtime import join_cluster
from mel_ray.errors import MelRayError
from mel_ray.settings import JobSettings
from mel_ray.storage.location import Location, match_glob, temporary_name

_REMEDY = "Put it on storage that every node can reach, such as s3://, and give the nodes the credentials."
_SECONDS_TO_ANSWER = 60


def _unseen(places: list[Location]) -> Location | None:
    for place in places:
        with suppress(OSError, MelRayError):
            if place.exists() or match_glob(place):
                continue
        return place
    return None


def check_shared(settings: JobSettings) -> None:
    join_cluster()
    named = (getattr(settings, key) or [] for key in settings.input_paths)
    inputs = [Location.of(path) for value in named for path in ([value] if isinstance(value, str) else value)]
    if os.path.isabs(detector := getattr(settings, "detector", None) or ""):
        inputs.append(Location.of(detector))
    if missing := _unseen(inputs):
        raise MelRayError(f"The cluster cannot see {missing}. {_REMEDY}")
    written = filter(None, (settings.out, settings.vector_cache))
    probes = [Location.of(folder) / temporary_name() for folder in written]
    try:
        for probe in probes:
            probe.write_bytes(b"")
        look = ray.remote(num_cpus=0)(_unseen)
        for node in (node for node in ray.nodes() if node["Alive"]):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            with suppress(ray.exceptions.GetTimeoutError):  # A node that was just lost still counts as alive.
                if missing := ray.get(
                    look.options(scheduling_strategy=there).remote([*inputs, *probes]), timeout=_SECONDS_TO_ANSWER
                ):
                    unseen = missing.parent if missing in probes else missing
                    raise MelRayError(f"The node {node['NodeManagerAddress']} cannot see {unseen}. {_REMEDY}")
    finally:
        for probe in probes:
            probe.delete()
