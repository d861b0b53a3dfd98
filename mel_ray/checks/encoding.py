"""The encoder and a training step beside plain transformers. These need neither Ray nor FAISS."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, distributed, multiprocessing
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from mel_ray.checks import made_up
from mel_ray.encoder.folders import load_encoder, load_for_inference, load_transformer, quiet_transformers
from mel_ray.errors import MelRayError
from mel_ray.hardware import best_device
from mel_ray.settings import Recipe
from mel_ray.training.encoder import group
from mel_ray.training.encoder.corpus import Corpus
from mel_ray.training.encoder.examples import Example
from mel_ray.training.encoder.negatives import PoolIndex
from mel_ray.training.encoder.pool import Pool, PoolEntity
from mel_ray.training.encoder.step import Batch, Trainer, encode_entities

_WORDS = range(2, 47)
_PLAIN_BATCH, _STEPS = 64, 5
_MIN_COSINE = 0.99


class _Plain:
    """As the documentation of transformers shows it: in float32, with each batch padded."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._tokenizer = quiet_transformers().AutoTokenizer.from_pretrained(folder)
        self.model = load_transformer(folder).to(device)

    def __call__(self, texts: Sequence[str]) -> Tensor:
        inputs = self._tokenizer(list(texts), padding=True, return_tensors="pt").to(self.model.device)
        return functional.normalize((self.model(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1))


def _rate(work: Callable[[], object], texts: Sequence[str]) -> float:
    """Of the second run, since the first chooses kernels. `work` must wait for its result."""
    work()
    started = time.perf_counter()
    work()
    return sum(len(text.split()) for text in texts) / (time.perf_counter() - started)


def _beside(ours: float, plain: float) -> str:
    return f"{ours:,.0f} tokens a second, {ours / plain:.1f} times plain transformers"


@torch.inference_mode()
def check_encoder(folder: Path, count: int) -> str:
    texts = made_up.texts(count, _WORDS)
    encoder, plain = load_for_inference(folder, "auto"), _Plain(folder, best_device())
    on_cpu = _Plain(folder, torch.device("cpu"))(texts[:_PLAIN_BATCH])
    if not (encoder.entities(texts[:_PLAIN_BATCH]).cpu() * on_cpu).sum(1).min() >= _MIN_COSINE:
        raise MelRayError("The GPU gives other vectors than the CPU. Check the driver and torch's CUDA build.")
    batches = [texts[start : start + _PLAIN_BATCH] for start in range(0, count, _PLAIN_BATCH)]
    ours = _rate(lambda: encoder.entities(texts).cpu(), texts)
    return _beside(ours, _rate(lambda: [plain(batch).cpu() for batch in batches], texts))


def check_training(folder: Path, pairs: int) -> str:
    mentions, others, texts = (made_up.texts(pairs, _WORDS, seed) for seed in range(3))
    members = [PoolEntity(str(number), text, text, text, ()) for number, text in enumerate(texts)]
    source, target = (
        [Example(text, 0, 4, "", str(number), number / pairs) for number, text in enumerate(side)]
        for side in (mentions, others)
    )
    corpus = Corpus(Pool({member.id: member for member in members}, members), [], {}, None)
    encoder = load_encoder(folder, best_device(), torch.float32, trained=True, margin=40, window=96)
    trainer = Trainer(encoder, corpus, Recipe(learning_rate=1e-4, warm_up=0), "auto")
    with torch.no_grad():
        negatives = PoolIndex(encode_entities(encoder, members))
    plain = _Plain(folder, best_device())
    losses: list[float] = []
    optimiser = torch.optim.AdamW(plain.model.parameters())

    def ours(batch: Batch) -> None:
        for _ in range(_STEPS):
            losses.append(trainer.step(len(losses), [batch], negatives)["link_loss"])

    def theirs() -> None:
        for _ in range(_STEPS):
            scores_BB = 20 * plain(mentions) @ plain(texts).T
            (loss := functional.cross_entropy(scores_BB, torch.arange(pairs, device=scores_BB.device))).backward()
            optimiser.step()
            optimiser.zero_grad()
            loss.item()

    read = _STEPS * [*mentions, *texts]
    rates = _rate(lambda: ours(Batch(source, [])), read), _rate(theirs, read)
    ours(Batch(source, target))  # With the critic.
    if not losses[-1] < losses[0]:
        raise MelRayError(f"Training took the loss from {losses[0]:.2f} to {losses[-1]:.2f}. Try precision=float32.")
    return _beside(*rates)


def _train_on_one_gpu(rank: int, workers: int, meeting: Path) -> None:
    torch.cuda.set_device(rank)
    distributed.init_process_group("nccl", f"file://{meeting}", rank=rank, world_size=workers)
    layer = torch.nn.Linear(4, 1).cuda()
    group.gather(DistributedDataParallel(layer)(torch.ones(1, 4).cuda())).sum().backward()
    assert layer.bias.grad is not None and layer.bias.grad.item() == workers
    distributed.destroy_process_group()


def check_nccl(folder: Path) -> str:
    gpus = torch.cuda.device_count()
    multiprocessing.spawn(_train_on_one_gpu, (gpus, folder / "meeting"), nprocs=gpus)  # type: ignore[attr-defined]
    return f"gradients cross {gpus} GPU(s)"
