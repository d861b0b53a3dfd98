"""What a mention and its candidates say by themselves. Each feature lies near [-1, 1] and is 0 where unknown."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from mel_ray.data.links import SOURCE_BITS
from mel_ray.data.ragged import Floats
from mel_ray.index.shard import NAME_FEATURES
from mel_ray.names.keys import SCRIPTS
from mel_ray.ranking.candidates import Candidates, likeness
from mel_ray.ranking.entity_types import type_features
from mel_ray.ranking.priors import NIL_HASH

Columns = dict[str, NDArray[Any]]

_SCRIPT_GROUPS = {
    "latin": ("LATIN",),
    "abjad": ("ARABIC", "HEBREW"),
    "syllabic": ("KATAKANA", "HIRAGANA", "HANGUL", "THAI"),
    "han": ("CJK",),
}
_AS_GOOD_A_MATCH = 0.03
_HIGHEST_FAME = 5.0


class Features(NamedTuple):
    """Named "class.feature", where the class is one of McNamee et al.'s, or one that we add."""

    pairs: Columns
    mentions: Columns


def named(feature_class: str, columns: Columns) -> Columns:
    return {f"{feature_class}.{name}": values for name, values in columns.items()}


def share(candidates: Candidates, logits: Floats) -> Floats:
    weights = np.exp(logits - candidates.maxima(logits)[candidates.owners])
    return weights / candidates.sums(weights)[candidates.owners]


def _names(candidates: Candidates) -> Columns:
    columns: Columns = {name: candidates.name_feature(name) for name in NAME_FEATURES if name != "name_cosine"}
    for name in ("ratio", "spelling_cosine", "mention_words_found"):
        columns[f"{name}_gap"] = 3 * (columns[name] - candidates.maxima(columns[name])[candidates.owners])
    columns["spelling_share"] = share(candidates, 20 * columns["spelling_cosine"])
    columns["variant"] = candidates.sources & SOURCE_BITS["variant"] > 0
    names = candidates.table["name"]
    columns["common_noun"] = pc.utf8_is_lower(names).to_numpy()[candidates.rows]
    return columns


def _dense(candidates: Candidates) -> Columns:
    """The `dense` features hold for any encoder; `cosine` ones depend on its scale."""
    cosines, owners = candidates.name_feature("name_cosine"), candidates.owners
    retrieved = candidates.sources & SOURCE_BITS["dense"] > 0
    gaps = cosines - candidates.maxima(cosines)[owners]
    spread = candidates.sums(-gaps * retrieved) / np.maximum(candidates.sums(retrieved), 1)
    scaled = np.maximum(gaps / np.maximum(spread, 1e-3)[owners], -4)
    read = cosines != 0
    relative = {"gap": scaled / 2 * read, "share": share(candidates, 3 * scaled) * read, "read": read}
    absolute = {"name": cosines, "gap": 4 * gaps, "share": share(candidates, 30 * cosines) * read}
    return named("dense", relative) | named("cosine", absolute | {"spread": 4 * spread[owners]})


def _among_namesakes(candidates: Candidates, namesakes: NDArray[np.bool_], values: Floats) -> Columns:
    best = candidates.maxima(values * namesakes)[candidates.owners]
    total = candidates.sums(np.exp(values - best) * namesakes)[candidates.owners]
    return {
        "gap": np.clip(values - best, -3, 3) / 2,
        "share": np.exp(np.minimum(values - best, 0)) / np.maximum(total, 1),
    }


def _popularity(candidates: Candidates, namesakes: NDArray[np.bool_]) -> Columns:
    fame = candidates.column("fame")
    related, words = (
        pc.list_value_length(candidates.table[key]).to_numpy()[candidates.rows] for key in ("related", "text_words")
    )
    return _among_namesakes(candidates, namesakes, fame) | {
        "fame": np.minimum(fame, _HIGHEST_FAME) / _HIGHEST_FAME,
        "described": candidates.column("described"),
        "related": np.log1p(related) / 4,
        "text_gap": _among_namesakes(candidates, namesakes, np.log1p(words, dtype=np.float32))["gap"],
    }


def _priors(candidates: Candidates, namesakes: NDArray[np.bool_]) -> Features:
    terms, hashes = candidates.surface_terms, candidates.column("id_hash")
    seen, nil = np.zeros((2, len(terms)), np.int64)
    linked, overall = np.zeros((2, len(hashes)), np.int64)
    if (priors := candidates.priors) is not None:
        seen, nil = priors.of_surfaces(terms), priors.of_pairs(terms, NIL_HASH)
        linked, overall = priors.of_pairs(terms[candidates.owners], hashes), priors.of_entities(hashes)
    frequency = np.log1p(overall, dtype=np.float32)
    among = _among_namesakes(candidates, namesakes, frequency)
    pairs = {
        "linked": np.minimum(np.log1p(linked), 5) / 3,
        "share": linked / (seen[candidates.owners] + 0.5),
        "entity_seen": overall > 0,
        "entity": np.minimum(frequency, 6) / 3,
        "entity_gap": among["gap"],
        "entity_share": among["share"] * (overall > 0),
    }
    mentions = {
        "known": np.full(len(terms), priors is not None),
        "seen": np.minimum(np.log1p(seen), 5) / 3,
        "nil": nil / (seen + 0.5),
    }
    return Features(named("prior", pairs), named("prior", mentions))


def _mentions(candidates: Candidates) -> Columns:
    surfaces = candidates.surfaces
    scripts = np.array([SCRIPTS[one.script] for one in surfaces])
    words = np.array([one.roman.count(" ") + 1 for one in surfaces])
    return {group: np.isin(scripts, members) for group, members in _SCRIPT_GROUPS.items()} | {
        "letters": np.log1p([len(one.roman) for one in surfaces]) - 2.3,
        "one_word": words == 1,
        "words": np.minimum(words, 6) / 6,
    }


def local_features(candidates: Candidates) -> Features:
    match = likeness(candidates.name_features)
    best = candidates.maxima(match)
    namesakes = match >= best[candidates.owners] - _AS_GOOD_A_MATCH
    types = [mention.type for mention in candidates.mentions]
    prior = _priors(candidates, namesakes)
    pairs = (
        named("name", _names(candidates) | {"namesake": namesakes})
        | _dense(candidates)
        | named("popularity", _popularity(candidates, namesakes))
        | named("type", type_features(types, candidates.table["types"], candidates.owners, candidates.rows))
        | named("full_name", {"proposed": candidates.sources & SOURCE_BITS["document"] > 0})
        | prior.pairs
    )
    of_the_set: Columns = {
        "best_match": best,
        "any_exact": candidates.maxima(candidates.name_feature("exact")),
        "namesakes": np.log1p(candidates.sums(namesakes)) / 2,
    }
    return Features(pairs, named("name", _mentions(candidates)) | named("nil", of_the_set) | prior.mentions)
