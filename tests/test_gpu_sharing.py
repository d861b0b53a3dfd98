"""What can be shown of the GPU plan without a GPU."""

import random
import subprocess
import sys

import faiss
import numpy as np
import pytest
import ray
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from mel_ray import Linker
from mel_ray.checks import made_up
from mel_ray.checks.linking import check_links
from mel_ray.distributed.encoders import EncoderServer, ServedEncoder, ServedVectors
from mel_ray.distributed.resources import GIB, Node, plan_resources
from mel_ray.encoder.folders import load_encoder, load_for_inference
from mel_ray.index.vectors import gpu
from mel_ray.model.folder import Model
from mel_ray.names.name_model import NameModel, Spelling, letter_codes
from mel_ray.settings import IndexSettings, LinkSettings, Recipe
from mel_ray.training.encoder.critic import Critic
from tests import samples


@pytest.mark.parametrize(
    "settings", [LinkSettings(documents="d", index="i", out="o"), IndexSettings(entities="e", out="o")]
)
def test_adding_gpus_never_lowers_the_cores_in_use(settings):
    rng = random.Random(0)
    for _ in range(200):
        shapes = [
            {"cpus": rng.randint(1, 96), "memory": rng.randint(4, 400) * GIB, "count": rng.randint(1, 10)}
            for _ in range(3)
        ]
        without = plan_resources(settings, [Node(**shape) for shape in shapes])
        plan = plan_resources(
            settings, [Node(**shapes[0], gpus=rng.randint(1, 8)), *(Node(**shape) for shape in shapes[1:])]
        )
        assert (plan.workers, plan.cpus) == (without.workers, without.cpus)
        assert plan.shares_gpus and not without.shares_gpus


@pytest.mark.usefixtures("shared_ray")
def test_a_served_encoder_gives_the_vectors_of_a_local_one_also_after_a_restart(tiny_model):
    server = ray.remote(num_cpus=0, max_restarts=1, max_task_retries=-1)(EncoderServer).remote()
    served, local = ServedEncoder([server], tiny_model, "float32"), load_for_inference(tiny_model, "float32")
    texts, spans = ["Paris is not in Texas </s>", "", "Warsaw"], [[(0, 5), (16, 21)], [], [(0, 6)]]
    windows = local.tokens.of_texts(texts[::2], 32)

    def results(encoder):
        return encoder.names(texts), encoder.names([]), encoder.mentions(texts, spans), encoder.token_states(windows, 1)

    torch.testing.assert_close(results(served), results(local))
    ray.kill(server, no_restart=False)
    torch.testing.assert_close(results(served), results(local))


def test_each_file_of_vectors_is_held_once_until_the_budget_is_spent(tmp_path):
    files = [tmp_path / f"{number}.npy" for number in range(3)]
    for file in files:
        np.save(file, np.ones((100, 8), np.int8))
    indexes = gpu.GpuIndexes(budget=2.5 * 1600, empty=faiss.IndexFlatIP)
    held = [indexes.of((file,)) for file in (files[0], *files)]
    assert held[0] is held[1] and held[2].ntotal == 100 and held[3] is None


@pytest.mark.usefixtures("shared_ray")
def test_served_vectors_give_the_links_of_local_ones(places, places_index, monkeypatch):
    class OnTheCpu(EncoderServer):
        def __init__(self):
            self.indexes = gpu.GpuIndexes(1e9, faiss.IndexFlatIP)
            gpu.index_of = self.indexes.of

        def files(self):
            return len(self.indexes._held)

    documents = samples.made_up_documents(places, 30)
    expected = Linker.load(places_index).link(documents)
    servers = [ray.remote(num_cpus=0)(OnTheCpu).remote() for _ in range(2)]
    monkeypatch.setattr(gpu, "index_of", lambda file: ServedVectors.of(lambda: servers, file))
    assert Linker.load(places_index).link(documents) == expected
    assert sum(ray.get([server.files.remote() for server in servers])) == len(
        list(places_index.glob("shards/*/*.faiss"))
    )


class FakeIndexing(TorchFunctionMode):
    """A CPU build of torch cannot index even a fake CUDA tensor, so these few calls are made as if on the CPU."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        on_gpu = [
            one for one in tree_leaves(arguments) if isinstance(one, FakeTensor) and one.fake_device.type == "cuda"
        ]
        if not on_gpu or function.__name__ not in ("__getitem__", "__setitem__", "contiguous", "__invert__"):
            return function(*arguments, **keywords or {})
        assert on_gpu[0] is arguments[0] and (function.__name__ != "__setitem__" or on_gpu[-1] is arguments[2])
        for one in on_gpu:
            one.fake_device = torch.device("cpu")
        result = function(*arguments, **keywords or {})
        for one in on_gpu + [result] * (result is not None):
            one.fake_device = torch.device("cuda:0")
        return result


@pytest.mark.parametrize("config", [{}, {"markers": True, "pooling": "max"}])
def test_on_fake_cuda_tensors_nothing_is_left_on_the_cpu_and_nothing_waits(tiny_model, config):
    """Fake tensors refuse to mix devices, and have no values that code could wait for."""
    models = (
        load_encoder(tiny_model, torch.device("cpu"), torch.bfloat16, **config),
        NameModel.load(Model.named("none").name_model),
        Critic(32, Recipe()),
    )
    codes = letter_codes([Spelling.of("Warsaw")])
    with FakeTensorMode(allow_non_fake_inputs=True), FakeIndexing(), torch.no_grad():
        for module in (module for model in models for module in model.modules()):
            for held in (module._parameters, module._buffers):
                held |= {key: torch.empty_like(one, device="cuda") for key, one in held.items() if one is not None}
        encoder, name_model, critic = models
        names, mentions = (
            encoder.names(["Paris", ""]),
            encoder.mentions(["Paris is not in Texas"], [[(0, 5), (16, 21)]]),
        )
        states = encoder.token_states(encoder.tokens.of_texts(["Paris"], 32), 1)
        results = (
            names,
            *mentions,
            states,
            critic.gap(*mentions),
            name_model(*(torch.empty_like(one, device="cuda") for one in codes)),
        )
    assert {(result.device.type, result.dtype) for result in results} == {("cuda", torch.float32)}


_SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
_BARE = """
import sys
sys.modules |= {"ray": None, "faiss": None}
import mel_ray.cli.app, mel_ray.checks.gpus
from mel_ray.checks.encoding import Path, check_encoder, check_training
print(check_encoder(Path(sys.argv[1]), 100), check_training(Path(sys.argv[1]), 16))
"""


@pytest.mark.slow
def test_the_checks_of_a_gpu_pass_on_a_cpu_and_the_first_need_neither_ray_nor_faiss(tmp_path):
    encoder = made_up.save_encoder(tmp_path / "encoder", _SHAPE)
    printed = subprocess.check_output([sys.executable, "-c", _BARE, encoder], text=True)
    assert printed.count("times plain transformers") == 2
    assert "the same as the CPU's" in check_links(encoder, tmp_path)
