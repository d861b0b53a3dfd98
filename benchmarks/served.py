"""Whether workers that share one encoder scale with their cores: python -m benchmarks.served DATA

The encoder is so small that it costs next to nothing, as a real one should on a GPU.
"""

import tempfile
import time
from pathlib import Path

import ray
import typer

from mel_ray import Linker, build_index
from mel_ray.checks import made_up
from mel_ray.distributed.encoders import EncoderServer, use_servers
from mel_ray.distributed.nodes import this_machine
from mel_ray.distributed.runtime import embedded_ray
from mel_ray.process import use_threads
from recipes.workspace import DEFAULT_WORK, Workspace, markdown

_SHAPE = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}


@ray.remote(num_cpus=1)
class Worker:
    def __init__(self, server, index: str) -> None:
        use_threads(1)
        use_servers(lambda: [server])
        self._index = index

    def link(self, documents: list) -> int:
        """With no name cached."""
        return len(Linker.load(self._index).link_documents(documents))


def main(data: Path, work: Path = DEFAULT_WORK) -> None:
    space, machine, rows = Workspace(data, work), this_machine(), []
    documents = space.documents("wikipedia", "dev")
    with tempfile.TemporaryDirectory() as folder, embedded_ray(machine):
        encoder = made_up.save_encoder(Path(folder, "encoder"), _SHAPE)
        index = build_index([one.fields() for one in space.entities("bible")], f"{folder}/index", model=str(encoder))
        server = ray.remote(num_cpus=0)(EncoderServer).remote()
        workers = [Worker.remote(server, index) for _ in range(int(machine.cpus))]
        ray.get([worker.link.remote(documents[:5]) for worker in workers])
        for count in range(1, len(workers) + 1):
            started = time.perf_counter()
            mentions = sum(ray.get([worker.link.remote(documents) for worker in workers[:count]]))
            rows.append([count, round(mentions / (time.perf_counter() - started))])
    print(markdown(["cores", "mentions a second"], rows))


if __name__ == "__main__":
    typer.run(main)
