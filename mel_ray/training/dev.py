"""Choosing on dev between a refitted model and its start."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from statistics import fmean
from typing import Any

from mel_ray.linker import Linker
from mel_ray.model.folder import Model
from mel_ray.records.documents import Document
from mel_ray.records.sample import Sample
from mel_ray.training.encoder.metrics import by_language


def accuracy_by_language(linker: Linker, documents: Sequence[Document]) -> dict[str, float]:
    located = [(document.language, mention.entity) for document in documents for mention in document.mentions or ()]
    linker.survey_sample(Sample(documents))
    answers = linker.link_documents(documents)["entity_id"].to_pylist()
    right = [answer == gold for answer, (_, gold) in zip(answers, located, strict=True)]
    asked = Counter(lang for lang, gold in located if gold)
    found = Counter(lang for lang, _ in compress(located, right))
    return {lang: found[lang] / asked[lang] for lang in sorted(asked)}


class DevCheck:
    def __init__(
        self,
        documents: Sequence[Document],
        with_linker: Callable[[Model, Callable[[Linker], Any]], Any],
        report: list[str],
    ) -> None:
        self._documents = [
            document for document in documents if any(mention.entity for mention in document.mentions or ())
        ]
        self._with_linker, self._report = with_linker, report
        self._scores: dict[str, dict[str, float]] = {}

    def _score(self, model: Model) -> dict[str, float]:
        if (key := model.fingerprint()) not in self._scores:
            self._scores[key] = self._with_linker(model, partial(accuracy_by_language, documents=self._documents))
        return self._scores[key]

    def _gain(self, part: str, start: Model, refitted: Model) -> float:
        if not self._documents:
            self._report.append(f"{part}: with no labels in --dev, nothing checked that it is better than its start.")
            return 0
        old, new = (fmean(self._score(model).values()) for model in (start, refitted))
        each = by_language(self._score(refitted))
        self._report.append(f"{part}: dev accuracy is {new:.3f} ({each}), and was {old:.3f} before.")
        return new - old

    def better(self, part: str, start: Model, refitted: Model, allowance: float = 0) -> Model:
        if self._gain(part, start, refitted) >= -allowance:
            return refitted
        self._report.append(f"The refit made it worse on dev, so the model keeps the {part.lower()} that it had.")
        return start

    def compare(self, base: Model, final: Model) -> None:
        """Only warns: a small dev set should not be able to discard hours of training."""
        if self._gain("Whole model", base, final) < 0:
            self._report.append("This model links dev worse than --model does. Prefer that one, or try --ranker-only.")
