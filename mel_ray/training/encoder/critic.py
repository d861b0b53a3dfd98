"""The Wasserstein critic that tells source mentions from target ones (Wang et al., with a gradient penalty)."""

import torch
from torch import Tensor, nn

from mel_ray.settings import Recipe

_WIDTH = 256
_RECENT_BATCHES = 4


class Critic(nn.Module):
    """Scores the source higher than the target."""

    def __init__(self, dimensions: int, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.network = nn.Sequential(
            nn.Linear(dimensions, _WIDTH), nn.LeakyReLU(0.2),
            nn.Linear(_WIDTH, _WIDTH), nn.LeakyReLU(0.2),
            nn.Linear(_WIDTH, 1),
        ).requires_grad_(False)  # fmt: skip
        self.recent: dict[str, Tensor] = {}

    def gap(self, source_BD: Tensor, target_BD: Tensor) -> Tensor:
        """The estimated distance between the two sides. The critic raises it; the encoder lowers it."""
        return (self.network(source_BD) - self.network(target_BD)).mean()

    def _penalty(self, source_BD: Tensor, target_BD: Tensor, mix_B1: Tensor) -> Tensor:
        between_BD = (mix_B1 * source_BD + (1 - mix_B1) * target_BD).requires_grad_()
        (slope_BD,) = torch.autograd.grad(self.network(between_BD).sum(), between_BD, create_graph=True)
        penalty: Tensor = (slope_BD.norm(dim=1) - 1).square().mean()
        return penalty

    def learn(self, optimiser: torch.optim.Optimizer, source_BD: Tensor, target_BD: Tensor, seed: int) -> None:
        """Resamples recent vectors, rather than encode new batches for each of its steps."""
        rows = len(source_BD)
        for key, new in (("source", source_BD), ("target", target_BD)):
            self.recent[key] = torch.cat([self.recent.get(key, new[:0]), new.detach()])[-_RECENT_BATCHES * rows :]
        generator = torch.Generator().manual_seed(seed)
        self.network.requires_grad_(True)
        for _ in range(self.recipe.critic_steps):
            sources, targets = torch.randint(len(self.recent["source"]), (2, 2 * rows), generator=generator)
            sample = self.recent["source"][sources], self.recent["target"][targets]
            mix_B1 = torch.rand(2 * rows, 1, generator=generator).to(source_BD.device)
            loss = -self.gap(*sample) + self.recipe.penalty_weight * self._penalty(*sample, mix_B1)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        self.network.requires_grad_(False)
