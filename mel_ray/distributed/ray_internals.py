"""Every use of an API that Ray does not promise to keep. Check each against its source when Ray is upgraded."""

from collections.abc import Iterator, Mapping
from typing import Any

import ray
from ray._common.utils import get_system_memory
from ray._private.utils import get_num_cpus
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_HEAD = "node:__internal_head__"


def machine_cpus() -> float:
    """Within a container's limit, as is `machine_memory`."""
    return get_num_cpus(override_docker_cpu_warning=True)


def machine_memory() -> float:
    return get_system_memory()


def head_resources() -> Mapping[str, float]:
    return next(node["Resources"] for node in ray.nodes() if node["Alive"] and _HEAD in node["Resources"])


def temporary_folder_option(folder: str) -> dict[str, str]:
    """For `ray.init`."""
    return {"_temp_dir": folder}


def preferably_on(node_id: str) -> NodeAffinitySchedulingStrategy:
    """Elsewhere if that node is lost or full."""
    return NodeAffinitySchedulingStrategy(node_id, soft=True, _spill_on_unavailable=True)


def blocks_of(dataset: Any) -> Iterator[Any]:
    """Each as soon as it is finished. The public iterators hold blocks back to fill their prefetch window."""
    for bundle in dataset.iter_internal_ref_bundles():
        yield from ray.get(list(bundle.block_refs))


def jobs_client(address: str, timeout: tuple[float, float]) -> Any:
    """Ray's own client would wait for ever on an address that drops packets."""
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):  # type: ignore[misc]
        def _do_request(self, *arguments: object, **options: object) -> Any:
            return super()._do_request(*arguments, timeout=timeout, **options)

    return Client(address)


def server_version(client: Any) -> str:
    return client._server_ray_version
