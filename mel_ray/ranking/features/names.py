"""How alike the mention is to the candidate's names, and what kind of text the mention is."""

import numpy as np
import pyarrow.compute as pc

from mel_ray.candidates.batch import Candidates
from mel_ray.names.keys import SCRIPTS
from mel_ray.names.similarity import LETTER_FEATURES
from mel_ray.ragged import Columns
from mel_ray.ranking.features.columns import Features, named

_SCRIPT_GROUPS = {
    "latin": ("LATIN",),
    "abjad": ("ARABIC", "HEBREW"),
    "syllabic": ("KATAKANA", "HIRAGANA", "HANGUL", "THAI"),
    "han": ("CJK",),
}


def name_features(candidates: Candidates) -> Features:
    pairs: Columns = {name: candidates.name_feature(name) for name in (*LETTER_FEATURES, "spelling_cosine")}
    for name in ("ratio", "spelling_cosine", "mention_words_found"):
        pairs[f"{name}_gap"] = 3 * candidates.gaps(pairs[name])
    pairs |= {
        "spelling_share": candidates.softmax(20 * pairs["spelling_cosine"]),
        "variant": candidates.proposed_by("variant"),
        "common_noun": pc.utf8_is_lower(candidates.table["name"]).to_numpy()[candidates.rows],
        "namesake": candidates.namesakes,
    }
    surfaces = candidates.surfaces
    scripts = np.array([SCRIPTS[surface.script] for surface in surfaces])
    words = np.array([surface.roman.count(" ") + 1 for surface in surfaces])
    mentions = {group: np.isin(scripts, members) for group, members in _SCRIPT_GROUPS.items()} | {
        "letters": np.log1p([len(surface.roman) for surface in surfaces]) - 2.3,
        "one_word": words == 1,
        "words": np.minimum(words, 6) / 6,
    }
    return Features(named("name", pairs), named("name", mentions))
