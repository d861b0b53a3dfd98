"""Learning the name model from pairs of names."""

import logging
import random
from collections.abc import Iterator, Sequence

import torch
from torch.nn import functional

from mel_ray.hardware import best_device, choose_dtype
from mel_ray.names.name_model import NameModel, Spelling, letter_codes
from mel_ray.records.entities import Entity, unqualified
from mel_ray.training.augmentation import respell

log = logging.getLogger(__name__)

Pair = tuple[Spelling, Spelling]
"""A name as a text writes it, and as a knowledge base does."""

_SCALE = 20.0


def name_pairs(entity: Entity) -> Iterator[Pair]:
    """An entity's name with its names in other languages, and word by word where the words line up."""
    if entity.name.islower():
        return  # A common noun is translated, which says nothing about spelling.
    known = Spelling.of(unqualified(entity.name))
    others = {Spelling.of(unqualified(names[0])): "," in names[0] for names in entity.names.values()}
    for other, inverted in others.items():
        if known.roman and other.roman and other != known:
            yield other, known
            words, known_words = other.roman.split(), known.roman.split()
            if other.script != known.script and not inverted and len(words) == len(known_words) > 1:
                for word, known_word in zip(words, known_words, strict=True):
                    if len(set(word) & set(known_word)) >= 2:
                        yield Spelling(word, other.script), Spelling(known_word, known.script)


def _batches(pairs: Sequence[Pair], size: int, generator: torch.Generator) -> Iterator[torch.Tensor]:
    """Every second epoch batches names that start or end alike together, as hard negatives."""
    kinds = [
        torch.tensor([(" " in known.roman) * 128 + ord(known.roman[end]) for _, known in pairs]) for end in (0, -1)
    ]
    while True:
        for kind in (kinds[0] // 128, kinds[0], kinds[0] // 128, kinds[1]):
            order = torch.randperm(len(pairs), generator=generator)
            batches = order[kind[order].argsort(stable=True)].split(size)
            yield from (batches[n] for n in torch.randperm(len(batches), generator=generator))


def fit_name_model(
    model: NameModel, pairs: Sequence[Pair], *, steps: int, batch_size: int, learning_rate: float, seed: int
) -> None:
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    device = best_device()
    half = choose_dtype(device, "auto") == torch.bfloat16
    written = [letter_codes([other for other, _ in pairs])]
    written += (letter_codes([respell(other, rng) for other, _ in pairs]) for _ in range(2))
    letters_VNL = torch.stack([letters for letters, _ in written]).to(device)
    scripts_N = written[0][1].to(device)
    known_NL, known_scripts_N = (codes.to(device) for codes in letter_codes([known for _, known in pairs]))
    numbers = {known: number for number, (_, known) in enumerate(pairs)}
    names_N = torch.tensor([numbers[known] for _, known in pairs], device=device)

    model.to(device).train()
    optimiser = torch.optim.AdamW(model.parameters(), learning_rate, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda n: min((n + 1) / (0.05 * steps), 1 - n / steps))
    for step, batch in zip(range(steps), _batches(pairs, batch_size, generator), strict=False):
        rows = batch.to(device)
        versions = (torch.randint(6, rows.shape, generator=generator) - 3).clamp(min=0).to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=half):
            others_BD = model.encode_codes(letters_VNL[versions, rows], scripts_N[rows])
            known_BD = model.encode_codes(known_NL[rows], known_scripts_N[rows])
            scores_BB = _SCALE * others_BD @ known_BD.T
        repeats_BB = (names_N[rows] == names_N[rows, None]).fill_diagonal_(False)
        loss = functional.cross_entropy(
            scores_BB.float().masked_fill(repeats_BB, -torch.inf), torch.arange(len(rows), device=device)
        )
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        if (step + 1) % max(1, steps // 10) == 0:
            log.info("Name model: step %d of %d, loss %.3f", step + 1, steps, loss.item())
    model.eval()
