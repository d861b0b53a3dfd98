"""Merging the small shards that updates add, as a log-structured store does. Nothing is encoded again."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mel_ray.index.postings import Postings
from mel_ray.index.shard import Shard
from mel_ray.index.shard_writer import ShardContent
from mel_ray.ragged import offsets_of

# Every shard costs each query a little, so there should be few; but an update should not rewrite a large one.
_ALWAYS_MERGED = 5000
_GROWTH = 4
_MAX_MERGED = 500_000


def shards_to_merge(sizes: Sequence[int]) -> int:
    """How many of the last shards become one. Each that stays is several times as large as all after it."""
    count, total = 1, sizes[-1]
    for size in reversed(sizes[:-1]):
        if size > max(_ALWAYS_MERGED, _GROWTH * total) or total + size > _MAX_MERGED:
            break
        count, total = count + 1, total + size
    return count


def _live_arrays(shard: Shard) -> dict[str, NDArray[Any]]:
    """Offsets come as lengths, and postings as a term for each row, so that they can be concatenated."""
    arrays, live = shard.arrays, shard.live
    names, vectors = live[arrays["name_entities"]], live[arrays["vector_entities"]]
    postings, letters = names[arrays["postings_rows"]], np.diff(arrays["name_offsets"])
    masks = {"spellings": vectors, "names": vectors, "entities": live}
    masks |= {f"name_{key}": names for key in ("sizes", "exact", "scripts", "flags", "votes")}
    return {name: arrays[name][mask] for name, mask in masks.items() if name in arrays} | {
        "name_letters": arrays["name_letters"][np.repeat(names, letters)],
        "name_offsets": letters[names],
        "entity_names": np.diff(arrays["entity_names"])[live],
        "entity_vectors": np.diff(arrays["entity_vectors"])[live],
        "postings_terms": np.repeat(arrays["postings_terms"], np.diff(arrays["postings_starts"]))[postings],
        "postings_rows": (np.cumsum(names) - 1)[arrays["postings_rows"][postings]],
    }


def merged(shards: Sequence[Shard]) -> ShardContent:
    """Without the rows that were removed."""
    pieces = list(map(_live_arrays, shards))
    firsts = offsets_of([len(piece["name_exact"]) for piece in pieces])
    postings = Postings.build(
        [
            (piece.pop("postings_terms"), piece.pop("postings_rows") + first)
            for piece, first in zip(pieces, firsts, strict=False)
        ]
    )
    arrays = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    arrays |= {name: offsets_of(arrays[name]) for name in ("name_offsets", "entity_names", "entity_vectors")}
    arrays |= {f"postings_{key}": values for key, values in postings._asdict().items()}
    codes = [(kind, arrays.pop(kind)) for kind in ("spellings", "names", "entities") if kind in arrays]
    return ShardContent(pa.concat_tables(shard.table.filter(shard.live) for shard in shards), arrays, codes)
