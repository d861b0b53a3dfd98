"""The encoder and the vectors on a node's GPUs, once for all its workers. They do the rest on their cores."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from torch import Tensor, nn

from mel_ray.distributed.nodes import here
from mel_ray.distributed.shards import answer
from mel_ray.distributed.streams import RETRIES
from mel_ray.encoder.encoder import Encoder, EncoderConfig
from mel_ray.encoder.folders import load_for_inference, load_tokens
from mel_ray.encoder.tokens import Window
from mel_ray.errors import MelRayError
from mel_ray.hashes import text_hash
from mel_ray.index.vectors import gpu
from mel_ray.model.folder import load_encoders_with
from mel_ray.process import require_gpu
from mel_ray.ragged import Floats, Ints
from mel_ray.settings import Precision

Result = TypeVar("Result")

_loaded = lru_cache(1)(load_for_inference)


class EncoderServer:
    """Holds no state that a restart would lose: each call names its encoder."""

    def describe(self, folder: Path, precision: Precision) -> tuple[EncoderConfig, int]:
        if ray.get_gpu_ids():
            require_gpu()
        encoder = _loaded(folder, precision)
        return encoder.config, encoder.dimensions

    def vectors(self, folder: Path, precision: Precision, windows: Sequence[Window], span_count: int) -> list[Floats]:
        return [vectors.cpu().numpy() for vectors in _loaded(folder, precision)(windows, span_count)]

    def states(self, folder: Path, precision: Precision, windows: Sequence[Window], layers: int) -> Floats:
        return _loaded(folder, precision).token_states(windows, layers).cpu().numpy()

    def holds(self, files: gpu.Files) -> bool:
        return gpu.index_of(files) is not None

    def nearest(self, files: gpu.Files, queries: Floats, k: int) -> Ints | None:
        return None if (index := gpu.index_of(files)) is None else index.search(queries, k)[1]


class ServedEncoder(Encoder):
    """Tokenises here, and has no weights."""

    def __init__(self, servers: Sequence[Any], folder: Path, precision: Precision) -> None:
        nn.Module.__init__(self)
        self._servers, self._named, self._random = servers, (folder, precision), random.Random()
        described = [server.describe.remote(*self._named) for server in servers]
        self.tokens = load_tokens(folder)
        (self.config, self.dimensions), *_ = map(answer, described)

    def forward(self, windows: Sequence[Window], span_count: int) -> tuple[Tensor, Tensor]:
        pending = self._random.choice(self._servers).vectors.remote(*self._named, windows, span_count)
        windows_WD, spans_MD = map(torch.tensor, answer(pending))
        return windows_WD, spans_MD

    def token_states(self, windows: Sequence[Window], layers: int) -> Tensor:
        return torch.tensor(answer(self._random.choice(self._servers).states.remote(*self._named, windows, layers)))


@dataclass(frozen=True)
class ServedVectors:
    """Stands in for a FAISS index. The worker scores the rows itself, so no distances come back."""

    server: Any
    files: gpu.Files

    @classmethod
    def of(cls, servers: Callable[[], Sequence[Any]], files: gpu.Files) -> "ServedVectors | None":
        server = servers()[text_hash(str(files)) % len(servers())]
        return cls(server, files) if answer(server.holds.remote(files)) else None

    def search(self, queries: Floats, k: int) -> tuple[None, Ints]:
        if (rows := answer(self.server.nearest.remote(self.files, queries, k))) is None:
            raise MelRayError(f"A restarted GPU has no room for {self.files[0]}. Run the same command again.")
        return None, rows


@cache
def _servers_on(node: str, gpus: int) -> list[Any]:
    # They reserve no CPU, so that a GPU never costs a worker.
    server = ray.remote(num_cpus=0, num_gpus=1, max_restarts=-1, max_task_retries=RETRIES)(EncoderServer)
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    return [server.options(scheduling_strategy=there).remote() for _ in range(gpus)]


class _Owner:
    """An actor ends with the process that made it, and a worker may end while others still need its servers."""

    def servers_on(self, node: str, gpus: int) -> list[Any]:
        return _servers_on(node, gpus)


def start_owner() -> Any:
    return ray.remote(num_cpus=0, scheduling_strategy=here())(_Owner).remote()


def use_servers(servers: Callable[[], Sequence[Any]]) -> None:
    """For the rest of this process."""
    load_encoders_with(lambda folder, precision: ServedEncoder(servers(), folder, precision))
    gpu.index_of = partial(ServedVectors.of, servers)


def with_served_encoder(owner: Any, load: Callable[[], Result]) -> Result:
    """Runs in a worker. On a node without GPUs, it loads the encoder itself."""
    node = ray.get_runtime_context().get_node_id()
    if gpus := int(next(each["Resources"].get("GPU", 0) for each in ray.nodes() if each["NodeID"] == node)):
        use_servers(cache(lambda: ray.get(owner.servers_on.remote(node, gpus))))
    return load()
