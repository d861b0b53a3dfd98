"""Aligning a mention's tokens with a name's, to see what is left over on each side."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mel_ray.compiled import compiled, compiled_in_place, inlined
from mel_ray.names.similarity import common_subsequence, is_consonant
from mel_ray.names.tokens import BUCKET, END, MAX_TOKENS, NUMBER, START, Letters, split_tokens
from mel_ray.ragged import Floats, Ints

ALIGNMENT_FEATURES = (
    "mention_aligned", "name_aligned", "shared_rarity", "rarest_shared", "mention_rarest_left", "name_rarest_left",
    "substituted", "first_substituted", "last_substituted", "short_substituted", "mention_tail_left", "name_tail_left",
    "name_inside", "mention_inside", "out_of_order", "edits", "consonant_edits", "inner_edits",
    "initial_edits", "numbers_shared", "mention_numbers_left", "name_numbers_left", "numbers_conflict", "shared_code",
)  # fmt: skip
_BITS = 63


class Side(NamedTuple):
    """Room for one text's tokens, and for how well each is matched on the other side."""

    tokens: Ints
    similarity: Floats
    partner: Ints


@compiled
def new_side() -> Side:
    return Side(np.zeros((MAX_TOKENS, 4), np.int64), np.zeros(MAX_TOKENS, np.float32), np.zeros(MAX_TOKENS, np.int64))


@inlined
def _token(text: Letters, side: Side, number: int) -> Letters:
    return text[side.tokens[number, START] : min(side.tokens[number, END], side.tokens[number, START] + _BITS)]


@compiled_in_place
def prepare_mention(text: Letters, side: Side, masks: NDArray[np.uint64]) -> int:
    """Returns the number of its tokens. A token's row of `masks` has the positions of each letter in it."""
    count = split_tokens(text, side.tokens)
    for number in range(count):
        masks[number, :] = 0
        for position, letter in enumerate(_token(text, side, number)):
            masks[number, letter] |= np.uint64(1) << np.uint64(position)
    return count


@compiled_in_place
def _common_prefix(ours: Letters, theirs: Letters) -> int:
    length = 0
    while length < min(len(ours), len(theirs)) and ours[length] == theirs[length]:
        length += 1
    return length


@compiled_in_place
def _shared_letters(masks: NDArray[np.uint64], ours: Letters, theirs: Letters) -> int:
    return common_subsequence(masks, theirs, 0, len(theirs), (np.uint64(1) << np.uint64(len(ours))) - np.uint64(1))


@compiled_in_place
def _similarity(masks: NDArray[np.uint64], ours: Letters, theirs: Letters) -> float:
    """Of two words: 0 unless over half of their letters agree, or one abbreviates the other."""
    shorter, shared = min(len(ours), len(theirs)), _shared_letters(masks, ours, theirs)
    similarity = max(4 * shared / (len(ours) + len(theirs)) - 1.1, 0) / 0.9
    if _common_prefix(ours, theirs) == shorter:
        return max(similarity, 0.7 if shorter > 2 else 0.45)
    return max(similarity, 0.45) if shared == shorter > 1 and ours[0] == theirs[0] and shorter <= 4 else similarity


@compiled_in_place
def _pair(ours: Side, our: int, theirs: Side, their: int, similarity: float) -> None:
    """Among equally good partners, the one that continues a run wins."""
    if similarity > ours.similarity[our] or (
        similarity == ours.similarity[our] > 0 and our and ours.partner[our - 1] == their - 1
    ):
        ours.similarity[our], ours.partner[our] = similarity, their


@compiled_in_place
def _pair_joined(text: Letters, side: Side, count: int, other_text: Letters, other: Side, other_count: int) -> None:
    """Pairs a token with several that spell it together, as "newyork" with "new york"."""
    for number in range(count):
        whole = _token(text, side, number)
        for first in range(other_count - 1 if side.similarity[number] < 1 and len(whole) > 1 else 0):
            length, after = 0, first
            while after < other_count and length < len(whole):
                piece = _token(other_text, other, after)
                if _common_prefix(whole[length:], piece) < len(piece):
                    break
                length, after = length + len(piece), after + 1
            # "1 2" is not "12", but a long code may be cut anywhere.
            if length == len(whole) and (side.tokens[number, NUMBER] < 0 or length > 3):
                side.similarity[number], side.partner[number] = 1, first
                other.similarity[first:after], other.partner[first:after] = 1, number


@compiled_in_place
def _weight(side: Side, number: int, rarity: Floats) -> float:
    """Very short words are mostly particles, however few names have them."""
    token = side.tokens[number]
    return rarity[token[BUCKET]] * (1.0 if token[NUMBER] >= 0 else min(token[END] - token[START] + 1, 5) / 5)


@compiled_in_place
def _left_over(side: Side, count: int, rarity: Floats) -> tuple[float, float, float, int, int, bool, bool]:
    """The rarity that is matched, its share, the rarest unmatched token's, numbers matched and not, and two flags.

    The flags: a short word is unmatched; all tokens are matched exactly, and in one run.
    """
    matched = total = rarest = 0.0
    numbers = numbers_left = 0
    short, in_a_run = False, True
    for number in range(count):
        weight, similarity = _weight(side, number, rarity), side.similarity[number]
        matched, total, rarest = matched + weight * similarity, total + weight, max(rarest, weight * (1 - similarity))
        if side.tokens[number, NUMBER] >= 0:
            numbers, numbers_left = numbers + (similarity == 1), numbers_left + (similarity < 1)
        else:
            short |= similarity < 0.4 and side.tokens[number, END] - side.tokens[number, START] <= 3
        in_a_run &= similarity == 1 and (number == 0 or 0 <= side.partner[number] - side.partner[number - 1] <= 1)
    return matched, matched / max(total, 1e-6), rarest, numbers, numbers_left, short, in_a_run


@compiled_in_place
def _count_edits(masks: NDArray[np.uint64], ours: Letters, theirs: Letters, out: Any) -> None:
    """A typing error is one edit, and an inflection is at the end. Austria and Australia are neither."""
    consonants, total = np.uint64(0), 0
    for position, letter in enumerate(ours):
        if is_consonant(letter):
            consonants, total = consonants | np.uint64(1) << np.uint64(position), total + 1
    for letter in theirs:
        total += is_consonant(letter)
    shared, prefix = _shared_letters(masks, ours, theirs), _common_prefix(ours, theirs)
    edits = max(len(ours), len(theirs)) - shared
    # One letter dropped and another put in elsewhere, as from "east" to "west", are two edits.
    if edits == 1 and len(ours) == len(theirs):
        differing = 0
        for position in range(prefix, len(ours)):
            differing += ours[position] != theirs[position]
        swapped = differing == 2 and ours[prefix] == theirs[prefix + 1] and ours[prefix + 1] == theirs[prefix]
        edits += differing > 1 and not swapped
    out.edits, out.initial_edits = max(out.edits, min(edits, 4) / 4), max(out.initial_edits, prefix == 0)
    out.consonant_edits = max(
        out.consonant_edits, min(total - 2 * common_subsequence(masks, theirs, 0, len(theirs), consonants), 4) / 4
    )
    if prefix < min(len(ours), len(theirs)) - 1:
        out.inner_edits = max(out.inner_edits, min(edits, 4) / 4)


@compiled_in_place
def align(
    mention: Letters,
    ours: Side,
    count: int,
    masks: NDArray[np.uint64],
    name: Letters,
    theirs: Side,
    rarity: Floats,
    out: Any,
) -> None:
    """Fills the `ALIGNMENT_FEATURES` of `out`. The mention has been prepared."""
    their_count = split_tokens(name, theirs.tokens)
    if not count or not their_count:
        return
    ours.similarity[:count], theirs.similarity[:their_count] = 0, 0
    for our in range(count):
        word = _token(mention, ours, our)
        for their in range(their_count):
            if ours.tokens[our, BUCKET] == theirs.tokens[their, BUCKET]:
                similarity = 1.0
            elif ours.tokens[our, NUMBER] >= 0 or theirs.tokens[their, NUMBER] >= 0:
                similarity = 1.0 * (ours.tokens[our, NUMBER] == theirs.tokens[their, NUMBER])
            else:
                similarity = _similarity(masks[our], word, _token(name, theirs, their))
            _pair(ours, our, theirs, their, similarity)
            _pair(theirs, their, ours, our, similarity)
    # An inexact match counts only if neither token has a better one.
    for side, other, size in ((ours, theirs, count), (theirs, ours, their_count)):
        for number in range(size):
            if 0 < side.similarity[number] < other.similarity[side.partner[number]]:
                side.similarity[number] = 0
    _pair_joined(mention, ours, count, name, theirs, their_count)
    _pair_joined(name, theirs, their_count, mention, ours, count)

    _, out.mention_aligned, our_rarest, _, our_numbers, our_short, out.mention_inside = _left_over(ours, count, rarity)
    shared, out.name_aligned, their_rarest, numbers, their_numbers, their_short, out.name_inside = _left_over(
        theirs, their_count, rarity
    )
    out.shared_rarity, out.numbers_shared = np.log1p(shared), min(numbers, 3) / 3
    out.mention_rarest_left, out.name_rarest_left, out.substituted = (
        our_rarest,
        their_rarest,
        min(our_rarest, their_rarest),
    )
    out.mention_numbers_left, out.name_numbers_left = min(our_numbers, 2) / 2, min(their_numbers, 2) / 2
    out.numbers_conflict, out.short_substituted = our_numbers and their_numbers, our_short and their_short
    out.mention_tail_left, out.name_tail_left = 1 - ours.similarity[count - 1], 1 - theirs.similarity[their_count - 1]
    out.first_substituted = 1 - max(ours.similarity[0], theirs.similarity[0])
    out.last_substituted = min(out.mention_tail_left, out.name_tail_left)

    previous, run, run_has_number = -1, 0, False
    for their in range(their_count):
        similarity, our, word = theirs.similarity[their], theirs.partner[their], _token(name, theirs, their)
        if similarity < 1 or not 0 <= our - previous <= 1:
            run, run_has_number = 0, False
        if similarity > 0:
            out.rarest_shared = max(out.rarest_shared, similarity * _weight(theirs, their, rarity))
            out.out_of_order = max(out.out_of_order, our < previous)
            previous = our
        if similarity == 1:
            run, run_has_number = run + len(word), run_has_number or theirs.tokens[their, NUMBER] >= 0
            out.shared_code = max(out.shared_code, run_has_number * min(run, 10) / 10)
        elif similarity > 0 and _common_prefix(word, _token(mention, ours, our)) < min(
            len(word), len(_token(mention, ours, our))
        ):
            _count_edits(masks[our], _token(mention, ours, our), word, out)
