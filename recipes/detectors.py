"""Rebuilds the shipped detectors: python -m recipes.detectors DATA"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer
from torch import Tensor

from mel_ray.detection.detector import Detector
from mel_ray.detection.lattice import span_sums
from mel_ray.detection.span_features import word_terms
from mel_ray.detection.tagger import Tagger, TaggerConfig
from mel_ray.detection.weights import WORD_BUCKETS, DetectorWeights, SpanScorer
from mel_ray.hashes import hash_fraction
from mel_ray.index.sharded import ShardedIndex
from mel_ray.model.folder import SHIPPED, Model
from mel_ray.records.documents import Document
from mel_ray.records.entities import Entity
from mel_ray.storage.location import Location
from mel_ray.training.detector.examples import MarkedText, marked_texts
from mel_ray.training.detector.fit import ScoredSpans, fit_scorer, fit_tagger
from recipes.detector_sets import Corpus, corpora, own_names, term_sets
from recipes.workspace import DEFAULT_WORK, ENCODERS, Workspace

_LAYERS = 4
_SCORER_STEPS = 6000
_MIN_COUNT = 3
_COMMON_WORDS_IN_A_TABLE = 400


def _commonness(space: Workspace, all_corpora: Sequence[Corpus]) -> Tensor:
    """The log of a word's frequency outside names, in the corpus that has it most."""
    texts = [corpus.train for corpus in all_corpora] + [space.documents("wordnet", "train")[::2]]
    for name in ("wikipedia", "bible"):
        for file in sorted(space.data.glob(f"{name}/unlabelled/*.jsonl.gz")):
            texts.append(space.documents(name, "unlabelled", file.name.partition(".")[0])[:100])
    highest = np.zeros(WORD_BUCKETS)
    for number, documents in enumerate(texts):
        counts = np.zeros(WORD_BUCKETS)
        for text in marked_texts(documents, None, 0):
            in_name = text.covered(*text.marked[:2]) if number < len(all_corpora) else text.pieces.capital
            counts += np.bincount(word_terms(text.pieces)[~in_name] % WORD_BUCKETS, minlength=WORD_BUCKETS)
        highest = np.maximum(highest, (counts >= _MIN_COUNT) * np.log1p(1e5 * counts / max(counts.sum(), 1e5)) / 8)
    return torch.from_numpy(highest).float()


def _names_that_are_words(detector: Detector, texts: Sequence[MarkedText]) -> list[Entity]:
    """Names of Wikidata that stand in the text as a common word, as Reading does, or inside another word."""
    words = set()
    for text in texts:
        if proposed := detector.proposed(text.pieces, text.inputs):
            spans, features = proposed
            unmarked = span_sums(text.covered(*text.marked[:2]), spans.firsts, spans.lasts) == 0
            proper = (features["known"] > 0) & (features["lower_case_name"] == 0) & (spans.trimmed == 0)
            ordinary = (features["rarest_word"] > 0) | features["unspaced"] | features["punctuation"]
            chosen = spans.take(
                unmarked & proper & ordinary & (text.pieces.ends[spans.lasts] - text.pieces.starts[spans.firsts] > 1)
            )
            bounds = zip(text.pieces.starts[chosen.firsts], text.pieces.ends[chosen.lasts], strict=True)
            words |= {text.pieces.text[start:end].title().replace(",", "") for start, end in bounds}
    return [
        Entity(id=f"word {word}", name=word) for word in sorted(words, key=hash_fraction)[:_COMMON_WORDS_IN_A_TABLE]
    ]


class Recipe:
    """For one encoder. Its pickles are this program's own scratch files."""

    def __init__(self, space: Workspace, encoder: str, leave_out: Sequence[str] = ()) -> None:
        self.space, self._name = space, encoder
        self._encoder = Model.named(ENCODERS[encoder]).load_encoder("auto")
        self._layers = _LAYERS if self._encoder else 0
        self.corpora = [corpus for corpus in corpora(space) if corpus.language not in leave_out]

    def _cached(self, name: str, make: Callable[[], Any]) -> Any:
        if not (file := Location.of(self.space.work / "detector-data" / f"{name}.pickle")).exists():
            file.write_bytes(pickle.dumps(make()))
        return pickle.loads(file.read_bytes())

    def texts(self, name: str, documents: Sequence[Document]) -> list[MarkedText]:
        return self._cached(f"{self._name}/{name}", lambda: list(marked_texts(documents, self._encoder, self._layers)))

    def tagger(self, steps: int) -> Tagger:
        by_corpus = [self.texts(f"{each.name}-{each.language}", each.train) for each in self.corpora]
        texts = [text for of_corpus in by_corpus for text in of_corpus]
        # A corpus counts by the root of its size.
        weights = [text.pieces.count / sum(one.pieces.count for one in own) ** 0.5 for own in by_corpus for text in own]
        torch.manual_seed(0)
        config = TaggerConfig(self._layers, texts[0].inputs.states.shape[1], 1 << 15 if self._layers else 1 << 17)
        fit_tagger(tagger := Tagger(config), texts, weights, steps, learning_rate=4e-3, decay=0.05)
        return tagger

    def _detector(self, weights: DetectorWeights, kb: str) -> Detector:
        return Detector(weights, ShardedIndex.mapped(self.space.index(kb, "names")), None, 0)

    def _spans(self, weights: DetectorWeights, kb: str, texts: Sequence[MarkedText], weight: float) -> ScoredSpans:
        spans = ScoredSpans.of(self._detector(weights, kb), texts)
        assert spans is not None
        return spans._replace(weight=weight)

    def scored_spans(self, weights: DetectorWeights) -> Iterator[ScoredSpans]:
        for corpus in filter(lambda corpus: corpus.held_out, self.corpora):
            texts = self.texts(f"{corpus.name}-{corpus.language}-held-out", corpus.held_out)
            yield self._spans(weights, "wikidata", texts, 1)
            table = own_names(
                self.space, corpus, partial(_names_that_are_words, self._detector(weights, "wikidata"), texts)
            )
            yield self._spans(weights, table, texts, 0.5)
        for kb, documents, complete in term_sets(self.space):
            texts = self.texts("wordnet" if complete else kb, documents)
            for text, own in zip(texts, marked_texts(documents, None, 0), strict=True):
                text.marked = own.marked
                # Names are not marked here. Among links, only a piece of one is known to be no mention.
                with torch.no_grad():
                    in_name = weights.tagger(text.inputs)[:, 0].exp().numpy() < 0.9
                text.unknown = (in_name if complete else True) & ~text.covered(*own.marked[:2])
            yield self._spans(weights, kb, texts, 0.5 if complete else 0.25)

    def detector(self, tagger: Tagger) -> DetectorWeights:
        commonness = self._cached(f"commonness-{len(self.corpora)}", lambda: _commonness(self.space, self.corpora))
        sets = list(self.scored_spans(DetectorWeights(tagger, SpanScorer(["unfitted"]), commonness)))
        fit_scorer(scorer := SpanScorer(list(sets[0].features)), sets, _SCORER_STEPS, learning_rate=6e-3, decay=0.2)
        return DetectorWeights(tagger, scorer, commonness)


def main(
    data: Path,
    work: Path = DEFAULT_WORK,
    only: list[str] | None = None,
    steps: int = 10_000,
    leave_out: list[str] | None = None,
) -> None:
    """With languages to `leave_out`, the weights go to the work folder, for `benchmarks.raw_text --weights`."""
    torch.set_flush_denormal(True)
    for name in only or ENCODERS:
        recipe = Recipe(Workspace(data, work), name, leave_out or ())
        file = (work if leave_out else SHIPPED) / f"detector-{name}.safetensors"
        recipe.detector(recipe.tagger(steps)).save(file)
        print(f"Wrote {file}")


if __name__ == "__main__":
    typer.run(main)
