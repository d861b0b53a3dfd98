"""Whether a mention's type fits an entity's."""

import numpy as np
import pyarrow.compute as pc

from mel_ray.candidates.batch import Candidates
from mel_ray.ragged import row_sums
from mel_ray.ranking.features.columns import Features, named
from mel_ray.records.types import CLASSES, type_class


def type_features(candidates: Candidates) -> Features:
    mention_index, rows = candidates.mention_index, candidates.rows
    mention_types = [mention.type for mention in candidates.mentions]
    fits, clashes = np.zeros((2, len(mention_index)), np.float32)
    wanted = np.array([type_class(label) for label in mention_types])
    person = (wanted == "person")[mention_index]
    if any(mention_types):
        lists = candidates.table["types"].combine_chunks()
        labels, entity_index = lists.flatten().dictionary_encode(), pc.list_parent_indices(lists).to_numpy()
        classes = np.array([type_class(label) for label in labels.dictionary.to_pylist()], str)[
            labels.indices.to_numpy()
        ]
        classed = row_sums(np.isin(classes, list(CLASSES)), entity_index, len(lists))[rows] > 0
        # The detector's guess should not count against a table that has no types.
        person &= classed | np.array([mention.probability == 1 for mention in candidates.mentions])[mention_index]
        for name in set(wanted.tolist()) - {""}:
            asked, has = (wanted == name)[mention_index], row_sums(classes == name, entity_index, len(lists))[rows] > 0
            fits[asked & has] = 1
            clashes[asked & ~has & classed] = name in CLASSES
    columns = {"type_fits": fits, "type_clashes": clashes, "typed_as_person": person}
    return Features(named("type", columns))
