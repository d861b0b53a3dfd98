"""What can be shown of the GPU plan without a GPU."""

import random

import pytest
import ray
import torch

from mel_ray.distributed.encoders import EncoderServer, ServedEncoder
from mel_ray.distributed.resources import GIB, Node, plan_resources
from mel_ray.encoder.folders import load_for_inference
from mel_ray.settings import IndexSettings, LinkSettings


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
