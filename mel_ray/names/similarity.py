"""How alike a mention is to an entity's names, letter by letter."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mel_ray.compiled import compiled, compiled_in_place
from mel_ray.names.forms import PRIMARY, TRIMMED
from mel_ray.ragged import Floats, Ints

Letters = NDArray[np.uint8]
Masks = NDArray[np.uint64]

LETTER_FEATURES = (
    "exact", "exact_primary", "exact_trimmed", "exact_votes", "exact_vote_share",
    "ratio", "primary_ratio", "mention_covered", "name_covered", "prefix", "consonant_ratio",
    "same_script", "best_trimmed", "best_vote_share", "same_digits", "other_digits",
    "mention_words_found", "rarest_word_missing", "name_words_found", "last_words_alike", "first_words_alike",
    "same_initial", "more_words", "fewer_words",
)  # fmt: skip
_SPACE = 32
_BITS = 63
_MAX_WORDS = 32


@compiled_in_place
def common_subsequence(masks: Masks, text: Letters, start: int, end: int, within: np.uint64) -> int:
    """The longest common subsequence with the masked pattern's `within` bits (Hyyrö's bit-vector method)."""
    state = ~np.uint64(0)
    for position in range(start, end):
        matched = state & masks[text[position]] & within
        state = (state + matched) | (state - matched)
    used, count = ~state & within, 0
    while used:
        used &= used - np.uint64(1)
        count += 1
    return count


@compiled
def _bits(start: int, end: int) -> np.uint64:
    return (np.uint64(1) << np.uint64(end)) - (np.uint64(1) << np.uint64(start))


@compiled
def _split(text: Letters, bounds: Ints) -> int:
    """Word `n` is `text[bounds[n] : bounds[n + 1] - 1]`."""
    count = 0
    for position in range(len(text) + 1):
        if (position == len(text) or text[position] == _SPACE) and position > bounds[count] and count < _MAX_WORDS:
            count += 1
            bounds[count] = position + 1
    return count


@compiled
def _digits(text: Letters) -> int:
    value = 0
    for letter in text:
        if 48 <= letter <= 57:
            value = (value * 11 + letter - 47) % 1_000_000_007
    return value


@compiled_in_place
def is_consonant(letter: int) -> bool:
    return letter not in (32, 97, 101, 104, 105, 111, 117, 119, 121)


@compiled
def _compare_best(masks: Masks, mention: Letters, name: Letters, out: Any) -> None:
    shared = common_subsequence(masks, name, 0, len(name), _bits(0, len(mention)))
    out.mention_covered, out.name_covered = shared / len(mention), shared / len(name)
    prefix = 0
    while prefix < min(len(mention), len(name)) and mention[prefix] == name[prefix]:
        prefix += 1
    out.prefix = prefix / min(len(mention), len(name))
    consonants, total = np.uint64(0), 0
    for position in range(len(mention)):
        if is_consonant(mention[position]):
            consonants |= np.uint64(1) << np.uint64(position)
            total += 1
    for letter in name:
        total += is_consonant(letter)
    out.consonant_ratio = 2 * common_subsequence(masks, name, 0, len(name), consonants) / max(total, 1)
    ours, theirs = _digits(mention), _digits(name)
    out.same_digits, out.other_digits = ours == theirs != 0, ours != theirs
    out.same_initial = mention[0] == name[0]


@compiled
def _compare_words(
    masks: Masks, mention: Letters, rarity: Floats, name: Letters, bounds: Ints, found: Floats, out: Any
) -> None:
    ours, theirs = bounds[0], bounds[1]
    our_count, their_count = _split(mention, ours), _split(name, theirs)
    found[:] = 0
    weighted = total = 0.0
    for word in range(our_count):
        within, best = _bits(ours[word], ours[word + 1] - 1), 0.0
        for other in range(their_count):
            letters = ours[word + 1] - ours[word] + theirs[other + 1] - theirs[other] - 2
            alike = 2 * common_subsequence(masks, name, theirs[other], theirs[other + 1] - 1, within) / letters
            best, found[other] = max(best, alike), max(found[other], alike)
            if word == other == 0:
                out.first_words_alike = alike
            out.last_words_alike = alike
        weighted += rarity[word] * best**2
        total += rarity[word]
        out.rarest_word_missing = max(out.rarest_word_missing, rarity[word] * (1 - best**2))
    out.mention_words_found = weighted / max(total, 1e-6)
    for other in range(their_count):
        out.name_words_found += found[other] ** 2 / their_count
    out.more_words, out.fewer_words = (
        min(max(our_count - their_count, 0), 3) / 3,
        min(max(their_count - our_count, 0), 3) / 3,
    )


@compiled
def compare_letters(
    queries: Ints, entities: Ints,
    letters: Letters, offsets: Ints, exact: Ints, scripts: Letters, rarity: Floats, word_offsets: Ints,
    entity_names: Ints, name_letters: Letters, name_offsets: Ints, name_exact: Ints,
    name_scripts: Letters, name_flags: Letters, name_votes: Letters,
    features: NDArray[np.void],
) -> None:  # fmt: skip
    """Fills the `LETTER_FEATURES` of a record for each pair of `queries` and `entities`."""
    masks = np.zeros(128, np.uint64)
    bounds, found = np.zeros((2, _MAX_WORDS + 1), np.int64), np.zeros(_MAX_WORDS, np.float32)
    for pair in range(len(queries)):
        query, out = queries[pair], features[pair]
        mention = letters[offsets[query] : min(offsets[query + 1], offsets[query] + _BITS)]
        if pair == 0 or query != queries[pair - 1]:
            masks[:] = 0
            for position in range(len(mention)):
                masks[mention[position]] |= np.uint64(1) << np.uint64(position)
        best, best_score, votes, exact_votes = -1, -1.0, 0, 0
        for name in range(entity_names[entities[pair]], entity_names[entities[pair] + 1]):
            start, end = name_offsets[name], min(name_offsets[name + 1], name_offsets[name] + _BITS)
            votes += name_votes[name]
            same = name_exact[name] == exact[query]
            if same:
                exact_votes += name_votes[name]
                if name_flags[name] & TRIMMED:
                    out.exact_trimmed = 1
                else:
                    out.exact = 1
                out.exact_primary = max(out.exact_primary, name_flags[name] & PRIMARY)
            if len(mention) and end > start:
                shared = common_subsequence(masks, name_letters, start, end, _bits(0, len(mention)))
                ratio = 2 * shared / (len(mention) + end - start)
                out.ratio = max(out.ratio, ratio)
                if name_flags[name] & PRIMARY:
                    out.primary_ratio = max(out.primary_ratio, ratio)
                # Partly by coverage, so that a surname picks the full name over a short look-alike.
                score = ratio + shared / len(mention) + same
                if score > best_score:
                    best, best_score = name, score
        out.exact_votes, out.exact_vote_share = np.log1p(exact_votes) / 3, exact_votes / votes
        if best >= 0:
            chosen = name_letters[name_offsets[best] : min(name_offsets[best + 1], name_offsets[best] + _BITS)]
            out.same_script, out.best_trimmed = name_scripts[best] == scripts[query], name_flags[best] & TRIMMED != 0
            out.best_vote_share = name_votes[best] / votes
            _compare_best(masks, mention, chosen, out)
            _compare_words(masks, mention, rarity[word_offsets[query] :], chosen, bounds, found, out)
        elif exact_votes:
            # A name of symbols has no letters to compare, and is as alike as can be.
            out.ratio = out.primary_ratio = out.mention_covered = out.name_covered = out.prefix = 1
            out.consonant_ratio = out.same_script = out.mention_words_found = out.name_words_found = 1
            out.last_words_alike = out.first_words_alike = out.same_initial = 1
