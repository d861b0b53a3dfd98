"""Whether a mention's type fits an entity's. Both are free text, so common ones are put into a few classes."""

import re
from functools import lru_cache

import numpy as np
import pyarrow.compute as pc

from mel_ray.candidates.batch import Candidates
from mel_ray.ragged import row_sums
from mel_ray.ranking.features.columns import Features, named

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


def type_features(candidates: Candidates) -> Features:
    mention_index, rows = candidates.mention_index, candidates.rows
    mention_types = [mention.type for mention in candidates.mentions]
    fits, clashes = np.zeros((2, len(mention_index)), np.float32)
    wanted = np.array([type_class(label) for label in mention_types])
    if any(mention_types):
        lists = candidates.table["types"].combine_chunks()
        labels, entity_index = lists.flatten().dictionary_encode(), pc.list_parent_indices(lists).to_numpy()
        classes = np.array([type_class(label) for label in labels.dictionary.to_pylist()], str)[
            labels.indices.to_numpy()
        ]
        classed = row_sums(np.isin(classes, list(_CLASSES)), entity_index, len(lists))[rows] > 0
        for name in set(wanted.tolist()) - {""}:
            asked, has = (wanted == name)[mention_index], row_sums(classes == name, entity_index, len(lists))[rows] > 0
            fits[asked & has] = 1
            clashes[asked & ~has & classed] = name in _CLASSES
    columns = {"type_fits": fits, "type_clashes": clashes, "typed_as_person": (wanted == "person")[mention_index]}
    return Features(named("type", columns))
