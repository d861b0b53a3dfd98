"""Attention over short texts on a CPU, without padding. On these, torch's spends most of its time on set-up."""

from mel_ray.compiled import compiled_in_place
from mel_ray.int8.simd import LANES, full, load, maximum, store
from mel_ray.ragged import Floats

# A key that scores this far below the best has no weight to speak of.
_NEGLIGIBLE = -20.0


@compiled_in_place
def _multiply(left: Floats, right: Floats, out: Floats, column: int) -> None:
    """`out = left @ right` in sixteen columns. The sums of six rows just fit AVX2's registers."""
    last = len(left) - 1
    for row in range(0, len(left), 6):
        # Past the end, the last row is worked out again.
        a, b, c, d = row, min(row + 1, last), min(row + 2, last), min(row + 3, last)
        e, f = min(row + 4, last), min(row + 5, last)
        sa = sb = sc = sd = se = sf = full(0)
        for k in range(left.shape[1]):
            by = load(right, k, column)
            sa, sb = sa + full(left[a, k]) * by, sb + full(left[b, k]) * by
            sc, sd = sc + full(left[c, k]) * by, sd + full(left[d, k]) * by
            se, sf = se + full(left[e, k]) * by, sf + full(left[f, k]) * by
        for done, total in ((a, sa), (b, sb), (c, sc), (d, sd), (e, se), (f, sf)):
            store(out, done, column, total)


@compiled_in_place
def _softmax(scores: Floats, scale: float) -> None:
    """Down each of sixteen columns."""
    most, total, one = load(scores, 0, 0), full(0), full(1)
    for key in range(len(scores)):
        most = maximum(most, load(scores, key, 0))
    for key in range(len(scores)):
        # exp(16x) by four terms of its series and four squarings: within 0.05% where it counts.
        x = maximum((load(scores, key, 0) - most) * full(scale / 16), full(_NEGLIGIBLE / 16))
        weight = one + x * (one + x * (full(1 / 2) + x * (full(1 / 6) + x * full(1 / 24))))
        for _ in range(4):
            weight = weight * weight
        store(scores, key, 0, weight)
        total = total + weight
    share = one / total
    for key in range(len(scores)):
        store(scores, key, 0, load(scores, key, 0) * share)


@compiled_in_place
def attend(projected: Floats, out: Floats, size: int, scores: Floats, queries: Floats) -> None:
    """One text. A row of `projected` is a token's query, key and value; a head has `size` channels of each."""
    (length, width), scale = out.shape, size**-0.5
    for head in range(0, width, size):
        keys = projected[:, width + head : width + head + size]
        for first in range(0, length, LANES):
            count = min(LANES, length - first)
            for lane in range(count):
                query = projected[first + lane, head : head + size]
                for channel in range(size):
                    queries[channel, lane] = query[channel]
            _multiply(keys, queries, scores, 0)
            _softmax(scores[:length], scale)
            for column in range(head, head + size, LANES):
                _multiply(scores[:length, :count].T, projected[:, 2 * width :], out[first:], column)
