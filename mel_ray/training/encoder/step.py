"""One training step. It imports neither Ray nor FAISS, so that a bare GPU machine can run it."""

import random
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from mel_ray.encoder.encoder import Encoder, each_once
from mel_ray.encoder.folders import freeze
from mel_ray.hardware import choose_dtype
from mel_ray.hashes import text_hashes
from mel_ray.records.fields import NIL
from mel_ray.settings import Precision, Recipe
from mel_ray.training.encoder import group
from mel_ray.training.encoder.corpus import Corpus
from mel_ray.training.encoder.critic import Critic
from mel_ray.training.encoder.examples import Example
from mel_ray.training.encoder.negatives import PoolIndex
from mel_ray.training.encoder.pool import Pool, PoolEntity

_MINED = 6
# The score of the answer "no entity", which a NIL mention's nearest entities must stay below.
_NIL_COSINE = 0.5


class Batch(NamedTuple):
    """One worker's share. Where there is a target, it has as many mentions as the source."""

    source: Sequence[Example]
    target: Sequence[Example]


def encode_examples(encoder: Encoder, examples: Sequence[Example]) -> Tensor:
    """In their context if the encoder is to retrieve by that, and else as names."""
    if not encoder.config.trained:
        return encoder.names([example.text[example.start : example.end] for example in examples])
    return encoder.mentions([example.text for example in examples], [[(one.start, one.end)] for one in examples])[0]


def encode_entities(encoder: Encoder, entities: Sequence[PoolEntity]) -> Tensor:
    if encoder.config.trained:
        return each_once(encoder.entities, [entity.text for entity in entities])
    return each_once(encoder.names, [entity.name for entity in entities])


class _Objective(nn.Module):
    """All encoder calls of a batch in one forward pass, as DDP needs."""

    def __init__(self, encoder: Encoder, pool: Pool, recipe: Recipe) -> None:
        super().__init__()
        self.encoder, self.pool, self.recipe = encoder, pool, recipe

    def forward(self, batch: Batch, neighbours: PoolIndex) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        mentions_BD = encode_examples(self.encoder, [*batch.source, *batch.target])
        source_BD = mentions_BD[: len(batch.source)]
        rngs = [random.Random(example.draw) for example in batch.source]
        mined = neighbours.nearest(source_BD.detach(), _MINED)
        nil = [example.entity == NIL for example in batch.source]
        # A NIL mention's nearest entity takes the gold's place, as one more negative.
        gold = [
            self.pool.members[rows[0]] if example.entity == NIL else self.pool.labelled[example.entity]
            for example, rows in zip(batch.source, mined, strict=True)
        ]
        entities = gold + list(map(self._hard_negative, gold, mined, rngs))
        entities_ED = encode_entities(self.encoder, entities)
        gold_BD = entities_ED[: len(gold)].detach()
        linking = self._contrast(source_BD, entities_ED, [entity.id for entity in entities], nil)
        if not (self.pool.translated and self.recipe.name_pair_weight):
            return linking, torch.zeros_like(linking), mentions_BD, gold_BD
        named = [rng.choice(self.pool.translated) for rng in rngs]
        foreign = [rng.choice(entity.foreign_names) for rng, entity in zip(rngs, named, strict=True)]
        foreign_BD, names_BD = self.encoder.names(foreign + [entity.name for entity in named]).chunk(2)
        naming = self._contrast(foreign_BD, names_BD, [entity.key for entity in named], [False] * len(named))
        return linking, naming, mentions_BD, gold_BD

    def _hard_negative(self, gold: PoolEntity, mined: list[int], rng: random.Random) -> PoolEntity:
        namesakes = [member for member in self.pool.namesakes.get(gold.key, ()) if member.id != gold.id]
        nearest = [self.pool.members[row] for row in mined if self.pool.members[row].id != gold.id]
        return rng.choice(namesakes if namesakes and rng.random() < 0.5 else nearest or [gold])

    def _contrast(self, queries_BD: Tensor, answers_ED: Tensor, ids: list[str], nil: list[bool]) -> Tensor:
        """Query `n` belongs with answer `n` or NIL, against every worker's answers but repeats of its own."""
        device = queries_BD.device
        gold_B = torch.arange(len(queries_BD), device=device) + group.rank() * len(answers_ED)
        ids_A = group.gather(torch.from_numpy(text_hashes(ids)).to(device))
        with torch.autocast(device.type, enabled=False):
            cosines_BA = queries_BD @ group.gather(answers_ED).T
        repeats_BA = (ids_A == ids_A[gold_B, None]).scatter(1, gold_B[:, None], False)
        # An untrained encoder may put all cosines near 1, and NIL would then be out of reach.
        nil_B1 = cosines_BA.detach().mean(1, keepdim=True).clamp(min=_NIL_COSINE)
        with_nil_BA = torch.cat([cosines_BA.masked_fill(repeats_BA, -torch.inf), nil_B1], 1)
        right_B = gold_B.masked_fill(torch.tensor(nil, device=device), len(ids_A))
        return functional.cross_entropy(self.recipe.scale * with_nil_BA, right_B)


class Trainer:
    def __init__(self, encoder: Encoder, corpus: Corpus, recipe: Recipe, precision: Precision) -> None:
        self.encoder, self.corpus, self.recipe = encoder, corpus, recipe
        transformer, device = encoder.transformer, encoder.device
        self.dtype = choose_dtype(device, "auto" if precision == "int8" else precision)
        transformer.get_input_embeddings().requires_grad_(not recipe.freeze_embeddings)
        if recipe.frozen_layers:
            freeze(encoder, recipe.frozen_layers, precision)
        if getattr(transformer, "pooler", None) is not None:
            transformer.pooler.requires_grad_(False)  # Unused, and DDP would wait for its gradient.
        if device.type == "cpu":
            # Fused attention's backward pass in bf16 takes as long there as all the rest of a step.
            transformer.set_attn_implementation("eager")
        for module in transformer.modules():
            if isinstance(module, nn.Dropout):
                module.p = recipe.dropout
        if recipe.gradient_checkpointing:
            transformer.activation_checkpointing_enable({"use_reentrant": False})
        self.weights = {name: weight for name, weight in encoder.named_parameters() if weight.requires_grad}
        self.objective: nn.Module = _Objective(encoder, corpus.pool, recipe)
        if distributed.is_initialized():
            # Every worker loads the same weights; syncing them would copy the frozen embeddings too.
            self.objective = DistributedDataParallel(self.objective, broadcast_buffers=False, init_sync=False)
        self.optimiser = torch.optim.AdamW(self.weights.values(), recipe.learning_rate, fused=True)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        torch.manual_seed(recipe.seed)
        self.critic = Critic(encoder.dimensions, recipe).to(device)
        self.critic_optimiser = torch.optim.Adam(self.critic.parameters(), recipe.critic_learning_rate, (0.5, 0.9))

    def autocast(self) -> torch.autocast:
        half = self.dtype != torch.float32
        return torch.autocast(self.encoder.device.type, self.dtype if half else None, enabled=half)

    def step(self, number: int, batches: Sequence[Batch], neighbours: PoolIndex) -> dict[str, float]:
        """Schedules and random state follow from the step's number, so a resumed run repeats them."""
        recipe = self.recipe
        torch.manual_seed(hash((recipe.seed, number, group.rank())))
        warmed = min(1.0, (number + 1) / max(1.0, recipe.warm_up * recipe.steps))
        self.optimiser.param_groups[0]["lr"] = recipe.learning_rate * warmed * (1 - number / recipe.steps) ** 0.5
        self.encoder.train()
        totals: Counter[str] = Counter()
        for position, batch in enumerate(batches, 1):
            later = isinstance(self.objective, DistributedDataParallel) and position < len(batches)
            with self.objective.no_sync() if later else nullcontext():  # type: ignore[operator]
                with self.autocast():
                    linking, naming, mentions_BD, gold_BD = self.objective(batch, neighbours)
                gap = self._gap(batch, mentions_BD, gold_BD, neighbours, hash((recipe.seed, number, position)))
                loss = linking + recipe.name_pair_weight * naming + recipe.adversary_weight * warmed * gap
                self.scaler.scale(loss / len(batches)).backward()
            means = group.gather(torch.stack([linking, naming, gap]).detach()[None]).mean(0) / len(batches)
            totals.update(dict(zip(("link_loss", "name_loss", "wasserstein_gap"), means.tolist(), strict=True)))
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.weights.values(), 1.0)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        self.encoder.eval()
        return dict(totals)

    def _gap(self, batch: Batch, mentions_BD: Tensor, gold_BD: Tensor, neighbours: PoolIndex, seed: int) -> Tensor:
        if not batch.target:
            return mentions_BD.new_zeros(())
        source_BD, target_BD = self._view(batch, mentions_BD, gold_BD, neighbours)
        # Every worker's critic learns from all vectors, so it does not depend on their number.
        seen = group.gather(source_BD.detach()), group.gather(target_BD.detach())
        self.critic.learn(self.critic_optimiser, *seen, seed)
        group.copy_from_first(self.critic)
        return self.critic.gap(source_BD, target_BD)

    def _view(self, batch: Batch, mentions_BD: Tensor, gold_BD: Tensor, neighbours: PoolIndex) -> tuple[Tensor, Tensor]:
        """What the critic sees. Subtracting the entity's vector leaves it the language and not the identity."""
        source_BD, target_BD = mentions_BD.chunk(2)
        if (pseudo_labeller := self.corpus.pseudo_labeller) is None:
            return source_BD, target_BD
        rows, trusted_B = pseudo_labeller.guess(batch.target, target_BD.detach() @ neighbours.vectors.T)
        with torch.no_grad(), self.autocast():
            guessed_BD = encode_entities(self.encoder, [self.corpus.pool.members[row] for row in rows])
        # Gradients reach only the target mentions whose pseudo-label is trusted.
        return source_BD.detach() - gold_BD, torch.where(trusted_B[:, None], target_BD, target_BD.detach()) - guessed_BD
