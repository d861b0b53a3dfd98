"""The pipeline: detect, candidates, first pass, encode contexts, rerank. Linking and training both run it."""

import os
import pickle
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cached_property, partial
from threading import Lock, get_ident
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from cachetools import LRUCache, cached

from mel_ray.candidates.batch import Candidates
from mel_ray.candidates.contexts import encode_contexts
from mel_ray.candidates.generator import CandidateGenerator
from mel_ray.candidates.priors import Priors
from mel_ray.detection.choice import FindMentions, detector_for
from mel_ray.encoder.encoder import Encoder
from mel_ray.errors import BadRecordError, MelRayError
from mel_ray.index.folder import IndexVersion
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.frames import rows_of
from mel_ray.links.parts import SURVEY
from mel_ray.model.folder import Model
from mel_ray.progress import StageTimer
from mel_ray.ranking.adjustments import adjustments
from mel_ray.ranking.answers import link_rows
from mel_ray.ranking.close_calls import Both, leads
from mel_ray.ranking.features.columns import Features
from mel_ray.ranking.features.groups import CONTEXT_GROUPS, FIRST_PASS, compute
from mel_ray.ranking.nil_rate import Margins
from mel_ray.ranking.passes import (
    ContextPolicy,
    FirstPass,
    RerankInputs,
    first_pass,
    needs_context,
    rerank,
    rerank_inputs,
    with_contexts,
)
from mel_ray.ranking.ranker import Network, Ranker
from mel_ray.ranking.repeats import KnownLinks
from mel_ray.ranking.same_as import merged
from mel_ray.ranking.survey import Survey
from mel_ray.ranking.surveying import Ranked, column_weights, survey_of
from mel_ray.records.batches import mention_batches
from mel_ray.records.columns import ReadOptions
from mel_ray.records.compared import compared_columns
from mel_ray.records.documents import Document, Mention, parse_document, with_mentions
from mel_ray.records.sample import Sample
from mel_ray.review.override_files import read_overrides
from mel_ray.review.overrides import Overrides
from mel_ray.settings import LinkOptions, checked
from mel_ray.storage.location import Location

Place = str | os.PathLike[str]
# Transformers cannot load two models at once.
_LOADING = Lock()


class Linker:
    """Links without Ray, and gives the answers that `mel-ray link` gives."""

    def __init__(self, model: Model, index: ShardedIndex, options: LinkOptions, encoder: Encoder | None = None) -> None:
        """`encoder` stands in for the model's own."""
        self.index, self.options, self.timer = index, options, StageTimer()
        self.encoder = encoder or model.load_encoder(options.precision)
        self.name_model = model.load_name_model(options.precision)
        self.model = model
        self.ranker = Ranker.load(model.ranker)
        self.priors = Priors.load(model.priors) if model.priors else None
        self.surveyed: Survey | None = None
        self.overrides = Overrides({})
        self.compared = compared_columns(index.further, options.match, options.columns)
        self._generator = CandidateGenerator(index, self.name_model, self.encoder, options.dense_k, self.timer)

    @classmethod
    def load(
        cls, index: Place, survey: Place | None = None, overrides: Place | Sequence[Place] = (), **options: Any
    ) -> "Linker":
        """`survey` is a links folder, whose survey it takes. `options` are those of `LinkOptions`."""
        settled, stored = checked(LinkOptions, options), None
        if survey is not None:
            if not (file := Location.of(survey) / SURVEY).exists():
                raise MelRayError(f"{file.parent} holds no survey. Name a folder that `mel-ray link` wrote with one.")
            if settled.nil_rate not in (None, stated := (stored := Survey.read(file)).nil_rate):
                raise MelRayError(f"{file} was made with nil_rate {stated}. Leave `nil_rate` out, or survey anew.")
            settled = settled.model_copy(update={"match": stored.weights.compared | settled.match})
        files = [overrides] if isinstance(overrides, str | os.PathLike) else overrides
        return cls._opened(
            IndexVersion.current(Location.of(index)), settled, stored, read_overrides(list(map(str, files)))
        )

    @classmethod
    def _opened(
        cls, version: IndexVersion, options: LinkOptions, survey: Survey | None, overrides: Overrides
    ) -> "Linker":
        linker = cls(version.model(), ShardedIndex.mapped(version), options)
        linker.surveyed, linker.overrides = survey, overrides.resolved(linker.index)
        return linker

    def __copy__(self) -> "Linker":
        vars(twin := object.__new__(Linker)).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the index for itself, and does so once."""
        return _reopened, (pickle.dumps((self.index.version, self.options, self.surveyed, self.overrides)),)

    def _documents(self, table: Any) -> Iterator[Document]:
        reading = ReadOptions(columns=self.options.columns, keep=[*self.options.keep, *self.compared])
        for number, row in enumerate(rows_of(table)):
            try:
                yield parse_document({"id": number} | reading.select(row), reading.keep)
            except BadRecordError as error:
                raise MelRayError(f"The document in row {number} cannot be linked: {error}.") from None

    def survey(self, table: Any) -> "Linker":
        """Learns from a sample of the corpus, as `mel-ray link` does before it links."""
        self.survey_sample(Sample(self._documents(table), self.compared))
        return self

    def survey_sample(self, sample: Sample) -> Survey:
        batches = self._ranked_blankly(sample)
        weights = column_weights(batches, self.index, self.compared)
        self.surveyed = survey_of(batches, sample.copies, weights, self.ranker, self.options.nil_rate)
        return self.surveyed

    @torch.inference_mode()
    def _ranked_blankly(self, sample: Sample) -> list[Ranked]:
        """Overrides play no part, so that a new one changes no other link."""
        ranked, ranker = [], self.ranker
        for batch in mention_batches(with_mentions(sample.documents(), self._find)):
            candidates = self.candidates(batch, self.priors, self.compared)
            inputs = self.rerank_inputs(candidates, ranker.local, ranker.groups, self.options.context)
            probabilities = rerank(candidates, ranker, inputs, Survey.blank(ranker))
            margins = partial(self._margins, candidates, inputs.first._replace(features=Features()))
            both_ways = partial(self._without_and_with_contexts, candidates, inputs)
            ranked.append(Ranked(*merged(candidates, probabilities, self.index), margins, both_ways))
        return ranked

    @torch.inference_mode()
    def _without_and_with_contexts(self, candidates: Candidates, inputs: RerankInputs, survey: Survey) -> Both:
        without = with_contexts(candidates, self.index, inputs, candidates.contexts)
        return (
            candidates,
            rerank(candidates, self.ranker, without, survey),
            rerank(candidates, self.ranker, inputs, survey),
        )

    @torch.inference_mode()
    def _margins(self, candidates: Candidates, real: FirstPass) -> Margins:
        answering = self.index.replacements.of_entities(candidates.entities)
        best = np.full(len(candidates.mentions), -1)
        first = candidates.ranks(real.probability) == 0
        best[candidates.mention_index[first]] = answering[first]
        rest = candidates.only(answering != best[candidates.mention_index])
        decoy = first_pass(rest, self.first_pass_features(rest, self.ranker.groups), self.ranker.local)
        return Margins(real.margins(candidates), decoy.margins(rest))

    def link(self, table: Any) -> pa.Table:
        """From documents to links. Without a survey, what further columns are worth is learned from `table`."""
        documents, survey = list(self._documents(table)), self.surveyed
        if survey is None and self.compared and (sample := Sample(documents, self.compared)).has_cells:
            weights = column_weights(self._ranked_blankly(sample), self.index, self.compared)
            survey = Survey.blank(self.ranker, self.options.nil_rate, weights)
        return self.link_documents(documents, survey)

    __call__ = link

    def link_text(self, text: str, lang: str | None = None, spans: Sequence[tuple[int, int]] | None = None) -> pa.Table:
        """Links the given `spans`, or else the mentions that it finds."""
        mentions = None if spans is None else [{"start": start, "end": end} for start, end in spans]
        fields = {"id": "text", "text": text, "lang": lang, "mentions": mentions}
        return self.link_documents([parse_document(fields, self.options.keep)])

    def link_documents(
        self, documents: Sequence[Document], survey: Survey | None = None, known: KnownLinks | None = None
    ) -> pa.Table:
        """`known` carries the links of repeated documents from one call to the next."""
        survey = survey or self.surveyed or Survey.blank(self.ranker, self.options.nil_rate)
        compared = survey.weights.compared

        def rank(new: list[Document]) -> list[pa.Table]:
            return [self.rank(self.candidates(batch, self.priors, compared), survey) for batch in mention_batches(new)]

        return self.overrides.applied(
            (known or KnownLinks()).of(self.detect(documents), rank, compared, self.options.keep)
        )

    def detect(self, documents: Sequence[Document]) -> list[Document]:
        """Finds the mentions of the documents that list none, and drops those that overrides call no mention."""
        found = with_mentions(documents, self._find)
        if not self.overrides.decisions:
            return found
        decided = self.overrides.with_decided_mentions
        return [decided(document, given.mentions is None) for given, document in zip(documents, found, strict=True)]

    def _find(self, texts: Sequence[str]) -> list[list[Mention]]:
        with self.timer("detect"):
            with _LOADING:
                detector = self._detector
            return detector(texts)

    @cached_property
    def _detector(self) -> FindMentions:
        return detector_for(self.options, self.model.detector, self.index, self.encoder)

    @torch.inference_mode()
    def candidates(
        self, batch: Sequence[Document], priors: Priors | None, compared: Mapping[str, str] | None = None
    ) -> Candidates:
        with self.timer("candidates"):
            return self._generator(batch, priors, compared or {})

    def first_pass_features(self, candidates: Candidates, groups: Container[str]) -> Features:
        with self.timer("first pass"):
            return compute(FIRST_PASS, candidates, groups)

    @torch.no_grad()
    def rerank_inputs(
        self,
        candidates: Candidates,
        network: Network,
        groups: Container[str],
        policy: ContextPolicy,
        survey: Survey | None = None,
    ) -> RerankInputs:
        """Runs the first pass with `network`, computes the document's features, and encodes contexts."""
        with self.timer("first pass"):
            first = first_pass(candidates, self.first_pass_features(candidates, groups), network)
        with self.timer("document features"):
            inputs = rerank_inputs(candidates, self.index, first, groups)
        if network.directions:  # A ranker of version 1 scores as it always did.
            inputs = inputs._replace(adjustments=adjustments(candidates, self.index.entities))
        if candidates.contexts or self.encoder is None or not any(group in groups for group in CONTEXT_GROUPS):
            return inputs
        with self.timer("encode contexts"):
            wanted = needs_context(candidates, first.probability, policy)
            if policy == "auto" and survey and survey.close_call:
                wanted &= leads(candidates, rerank(candidates, self.ranker, inputs, survey)) <= survey.close_call
            if not wanted.any():
                return inputs
            return with_contexts(
                candidates, self.index, inputs, encode_contexts(self.encoder, candidates.documents, wanted)
            )

    @torch.inference_mode()
    def rank(self, candidates: Candidates, survey: Survey, policy: ContextPolicy | None = None) -> pa.Table:
        options, ranker = self.options, self.ranker
        inputs = self.rerank_inputs(candidates, ranker.local, ranker.groups, policy or options.context, survey)
        with self.timer("rerank"):
            candidates, probabilities = merged(candidates, rerank(candidates, ranker, inputs, survey), self.index)
        if candidates.values:
            with self.timer("compare columns"):
                probabilities = survey.weights.applied(candidates, probabilities, survey.stated_nil_factor)
        return link_rows(candidates, probabilities, options.top_k)


@cached(LRUCache(1), key=lambda state: (state, get_ident()), lock=Lock())
def _reopened(state: bytes) -> Linker:
    return Linker._opened(*pickle.loads(state))
