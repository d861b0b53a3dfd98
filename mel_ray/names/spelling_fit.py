"""Learning the name model from pairs of names."""

import logging
import random
from collections.abc import Iterator, Sequence

import torch
from torch.nn import functional

from mel_ray.data.entities import Entity, unqualified
from mel_ray.dense.hardware import best_device, choose_dtype
from mel_ray.names.keys import SCRIPTS
from mel_ray.names.spelling import Spelling, SpellingModel, letter_codes

log = logging.getLogger(__name__)

Pair = tuple[Spelling, Spelling]
"""A name as a text writes it, and as a knowledge base does."""

_SCALE = 20.0
_VOWELS, _CONSONANTS = "aeiouy", "bcdfghklmnprstvz"
_ALIKE = ("bvwpf", "ckqgh", "szcxj", "tdz", "jiy", "lr", "mn")
# Conjunctions, prepositions and articles that are written as part of the next word, romanised.
_ATTACHED = {
    SCRIPTS.index("ARABIC"): ("w", "w", "b", "l", "l", "f", "k", "wl", "bl", "ll", "wb"),
    SCRIPTS.index("HEBREW"): ("v", "h", "b", "l", "m", "s", "k", "vh", "vb"),
}


def name_pairs(entity: Entity) -> Iterator[Pair]:
    """An entity's name with its names in other languages, and word by word where the words line up."""
    if entity.name.islower():
        return  # A common noun is translated, which says nothing about spelling.
    own = Spelling.of(unqualified(entity.name))
    others = {Spelling.of(unqualified(names[0])): "," in names[0] for names in entity.names.values()}
    for other, inverted in others.items():
        if own.roman and other.roman and other != own:
            yield other, own
            words, own_words = other.roman.split(), own.roman.split()
            if other.script != own.script and not inverted and len(words) == len(own_words) > 1:
                for word, own_word in zip(words, own_words, strict=True):
                    if len(set(word) & set(own_word)) >= 2:
                        yield Spelling(word, other.script), Spelling(own_word, own.script)


def _ending(rng: random.Random) -> str:
    vowel, consonant = rng.choice(_VOWELS), rng.choice("mnnsstlrvk")
    return rng.choice([vowel, vowel, consonant, vowel + consonant, vowel + consonant, consonant + vowel,
                       vowel + consonant + rng.choice(_VOWELS), " s"])  # fmt: skip


def respell(spelling: Spelling, rng: random.Random) -> Spelling:
    """The name as running text might have it: inflected, with a prefix, reordered or misread."""
    text, draw = spelling.roman, rng.random()
    if draw < 0.4 and spelling.script in _ATTACHED:
        text = rng.choice(_ATTACHED[spelling.script]) + text
    elif draw < 0.5:
        text = (text[:-1] if text[-1] in _VOWELS and rng.random() < 0.5 else text) + _ending(rng)
    elif draw < 0.55:
        text = rng.choice(_CONSONANTS) + rng.choice(["", *_VOWELS]) + text
    elif draw < 0.65 and " " in text:
        first, _, last = text.rpartition(" ")
        text = rng.choice([f"{last} {first}", f"{first[0]} {last}", first + last])
    elif len(text) > 3:
        place = rng.randrange(len(text))
        letter = rng.choice(_VOWELS if text[place] in _VOWELS else _CONSONANTS)
        text = text[:place] + rng.choice([letter, letter, "", text[place] + letter]) + text[place + 1 :]
    return Spelling(text, spelling.script)


def _sound_changed(letter: str, rng: random.Random) -> str:
    vowel = rng.choice(_VOWELS)
    if letter in _VOWELS:
        return rng.choice(["", vowel, vowel, letter + rng.choice(_VOWELS + "h")])
    alike = rng.choice(rng.choice([group for group in _ALIKE if letter in group] or [letter]))
    return rng.choice([alike, alike, alike, letter + "h", "" if letter == "h" else letter + vowel])


def in_another_accent(roman: str, share: float, rng: random.Random) -> str:
    """With about this `share` of its letters changed to ones that sound alike, and at times respelled too."""
    letters = (_sound_changed(one, rng) if one.isalpha() and rng.random() < share else one for one in roman)
    roman = " ".join("".join(letters).split())
    return respell(Spelling(roman, 0), rng).roman.strip() if roman and rng.random() < 0.5 else roman


def _batches(pairs: Sequence[Pair], size: int, generator: torch.Generator) -> Iterator[torch.Tensor]:
    """Every other round puts names that start or end alike together, as hard negatives."""
    kinds = [torch.tensor([(" " in own.roman) * 128 + ord(own.roman[end]) for _, own in pairs]) for end in (0, -1)]
    while True:
        for kind in (kinds[0] // 128, kinds[0], kinds[0] // 128, kinds[1]):
            order = torch.randperm(len(pairs), generator=generator)
            batches = order[kind[order].argsort(stable=True)].split(size)
            yield from (batches[n] for n in torch.randperm(len(batches), generator=generator))


def fit_spelling(
    model: SpellingModel, pairs: Sequence[Pair], *, steps: int, batch_size: int, learning_rate: float, seed: int
) -> None:
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    device = best_device()
    half = choose_dtype(device, "auto") == torch.bfloat16
    written = [letter_codes([other for other, _ in pairs])]
    written += (letter_codes([respell(other, rng) for other, _ in pairs]) for _ in range(2))
    letters_VNL = torch.stack([letters for letters, _ in written]).to(device)
    scripts_N = written[0][1].to(device)
    own_NL, own_scripts_N = (codes.to(device) for codes in letter_codes([own for _, own in pairs]))
    numbers = {own: number for number, (_, own) in enumerate(pairs)}
    names_N = torch.tensor([numbers[own] for _, own in pairs], device=device)

    model.to(device).train()
    optimiser = torch.optim.AdamW(model.parameters(), learning_rate, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda n: min((n + 1) / (0.05 * steps), 1 - n / steps))
    for step, batch in zip(range(steps), _batches(pairs, batch_size, generator), strict=False):
        rows = batch.to(device)
        versions = (torch.randint(6, rows.shape, generator=generator) - 3).clamp(min=0).to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=half):
            others_BD = model.encode_codes(letters_VNL[versions, rows], scripts_N[rows])
            own_BD = model.encode_codes(own_NL[rows], own_scripts_N[rows])
            scores_BB = _SCALE * others_BD @ own_BD.T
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
