"""Whether a mention's type fits an entity's. Both are free text, so common ones are put into a few classes."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mel_ray.data.ragged import Floats, Ints, row_sums

_CLASSES = {
    "person": "per pers person persons people human character author",
    "place": "loc location gpe place city town village country state province region county district municipality "
    "comune commune settlement island river lake sea mountain continent capital territory department borough",
    "organisation": "org organisation organization company business enterprise party university school club team "
    "band group agency association institution bank airline",
    "work": "prod product work humanprod film album book novel song series newspaper magazine game software",
}
_CLASS_OF_WORD = {word: name for name, words in _CLASSES.items() for word in words.split()}


@lru_cache(maxsize=1 << 16)
def type_class(label: str) -> str:
    """A type that is in no class is its own, so that users' own types match each other."""
    words = re.findall(r"[^\W_]+", label.casefold())
    head = words[: words.index("of")] if "of" in words else words
    return next((_CLASS_OF_WORD[word] for word in reversed(head) if word in _CLASS_OF_WORD), " ".join(words))


def type_features(
    mention_types: list[str], entity_types: pa.ChunkedArray, owners: Ints, rows: Ints
) -> dict[str, Floats]:
    fits, clashes = np.zeros((2, len(owners)), np.float32)
    wanted = np.array([type_class(label) for label in mention_types])
    if any(mention_types):
        lists = entity_types.combine_chunks()
        labels, holders = lists.flatten().dictionary_encode(), pc.list_parent_indices(lists).to_numpy()
        classes = np.array([type_class(label) for label in labels.dictionary.to_pylist()], str)[
            labels.indices.to_numpy()
        ]
        classed = row_sums(np.isin(classes, list(_CLASSES)), holders, len(lists))[rows] > 0
        for name in set(wanted.tolist()) - {""}:
            asked, has = (wanted == name)[owners], row_sums(classes == name, holders, len(lists))[rows] > 0
            fits[asked & has] = 1
            clashes[asked & ~has & classed] = name in _CLASSES
    return {
        "type_fits": fits,
        "type_clashes": clashes,
        "typed_as_person": (wanted == "person")[owners].astype(np.float32),
    }
