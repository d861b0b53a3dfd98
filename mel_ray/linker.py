"""The pipeline: detect, candidates, first pass, encode contexts, rerank. Linking and training both run it."""

import os
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from mel_ray.candidates.batch import Candidates
from mel_ray.candidates.contexts import encode_contexts
from mel_ray.candidates.generator import CandidateGenerator
from mel_ray.candidates.priors import Priors
from mel_ray.detection.choice import FindMentions, detector_for
from mel_ray.encoder.encoder import Encoder
from mel_ray.errors import BadRecordError, MelRayError
from mel_ray.index.folder import IndexVersion
from mel_ray.index.sharded import ShardedIndex
from mel_ray.links.parts import SURVEY
from mel_ray.model.folder import Model
from mel_ray.progress import StageTimer
from mel_ray.ranking.answers import link_rows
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
)
from mel_ray.ranking.ranker import Network, Ranker
from mel_ray.ranking.survey import MIN_MENTIONS, Survey, survey_of
from mel_ray.records.batches import mention_batches
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import Document, parse_document, with_mentions
from mel_ray.records.links import link_schema
from mel_ray.records.sample import Sample
from mel_ray.settings import LinkOptions, checked
from mel_ray.storage.location import Location


class Linker:
    """Links without Ray, and gives the answers that `mel-ray link` gives. Use one for each thread."""

    def __init__(self, model: Model, index: ShardedIndex, options: LinkOptions, encoder: Encoder | None = None) -> None:
        """`encoder` stands in for the model's own."""
        self.index, self.options, self.timer = index, options, StageTimer()
        self.encoder = encoder or model.load_encoder(options.precision)
        self.name_model = model.load_name_model(options.precision)
        self._model = model
        self._reading = ReadOptions(keep=options.keep)
        self.ranker = Ranker.load(model.ranker)
        self.surveyed = Survey.blank(self.ranker, options.nil_rate)
        self.priors = Priors.load(model.priors) if model.priors else None
        self._generator = CandidateGenerator(index, self.name_model, self.encoder, options.dense_k, self.timer)

    @classmethod
    def load(
        cls, index: str | os.PathLike[str], survey: str | os.PathLike[str] | None = None, **options: Any
    ) -> "Linker":
        """`survey` is a links folder, whose survey it takes. `options` are those of `LinkOptions`."""
        settled, version = checked(LinkOptions, options), IndexVersion.current(Location.of(index))
        linker = cls(version.model(), ShardedIndex.mapped(version), settled)
        if survey is not None:
            if not (file := Location.of(survey) / SURVEY).exists():
                raise MelRayError(f"{file.parent} holds no survey. Name a folder that `mel-ray link` wrote with one.")
            linker.surveyed = Survey.read(file)
            if settled.nil_rate not in (None, stated := linker.surveyed.nil_rate):
                raise MelRayError(f"{file} was made with nil_rate {stated}. Leave `nil_rate` out, or survey anew.")
        return linker

    def _documents(self, table: pa.Table) -> Iterator[Document]:
        for number, row in enumerate(row for batch in table.to_batches(1024) for row in batch.to_pylist()):
            try:
                yield parse_document(self._reading.select(row), self.options.keep)
            except BadRecordError as error:
                raise MelRayError(f"The document in row {number} cannot be linked: {error}.") from None

    def survey(self, table: pa.Table) -> "Linker":
        """Learns from a sample of the corpus, as `mel-ray link` does before it links."""
        self.survey_sample(Sample(self._documents(table)))
        return self

    def survey_sample(self, sample: Sample) -> Survey:
        batches = mention_batches(self.detect(sample.documents()))
        return self.survey_candidates([self.candidates(batch, self.priors) for batch in batches], sample.copies)

    def survey_candidates(self, batches: Sequence[Candidates], copies: Callable[[str], int]) -> Survey:
        """`copies` says how often the corpus holds the document with an id."""
        self.surveyed = Survey.blank(self.ranker, self.options.nil_rate)
        if sum(len(batch.mentions) for batch in batches) >= MIN_MENTIONS:
            links = pa.concat_tables(self.rank(batch, Survey.blank(self.ranker)) for batch in batches)
            margins = Margins(*map(np.concatenate, zip(*map(self._margins, batches), strict=True)))
            counts = list(map(copies, links["doc_id"].to_pylist()))
            self.surveyed = survey_of(links, counts, margins, self.ranker, self.options.nil_rate)
        return self.surveyed

    @torch.inference_mode()
    def _margins(self, candidates: Candidates) -> Margins:
        def ranked(given: Candidates) -> FirstPass:
            return first_pass(given, self.first_pass_features(given, self.ranker.groups), self.ranker.local)

        real = ranked(candidates)
        rest = candidates.only(candidates.ranks(real.probability) > 0)
        return Margins(real.margins(candidates), ranked(rest).margins(rest))

    def link(self, table: pa.Table) -> pa.Table:
        """From a table of documents to a table of links."""
        return self.link_documents(list(self._documents(table)))

    def link_text(self, text: str, lang: str | None = None, spans: Sequence[tuple[int, int]] | None = None) -> pa.Table:
        """Links the given `spans`, or else the mentions that it finds."""
        mentions = None if spans is None else [{"start": start, "end": end} for start, end in spans]
        fields = {"id": "text", "text": text, "lang": lang, "mentions": mentions}
        return self.link_documents([parse_document(fields, self.options.keep)])

    def link_documents(self, documents: Sequence[Document]) -> pa.Table:
        batches = mention_batches(self.detect(documents))
        tables = [self.rank(self.candidates(batch, self.priors), self.surveyed) for batch in batches]
        return pa.concat_tables(tables) if tables else link_schema(self.options.keep).empty_table()

    def detect(self, documents: Sequence[Document]) -> list[Document]:
        """Finds the mentions of the documents that list none."""
        with self.timer("detect"):
            return with_mentions(documents, lambda texts: self._detector(texts))

    @cached_property
    def _detector(self) -> FindMentions:
        return detector_for(self.options, self._model.detector, self.index, self.encoder)

    @torch.inference_mode()
    def candidates(self, batch: Sequence[Document], priors: Priors | None) -> Candidates:
        with self.timer("candidates"):
            return self._generator(batch, priors)

    def first_pass_features(self, candidates: Candidates, groups: Container[str]) -> Features:
        with self.timer("first pass"):
            return compute(FIRST_PASS, candidates, groups)

    @torch.no_grad()
    def rerank_inputs(
        self, candidates: Candidates, network: Network, groups: Container[str], policy: ContextPolicy
    ) -> RerankInputs:
        """Runs the first pass with `network`, encodes contexts, and computes the document's features."""
        with self.timer("first pass"):
            first = first_pass(candidates, self.first_pass_features(candidates, groups), network)
        contexts = candidates.contexts
        if contexts is None and self.encoder is not None and any(group in groups for group in CONTEXT_GROUPS):
            with self.timer("encode contexts"):
                if (wanted := needs_context(candidates, first.probability, policy)).any():
                    contexts = encode_contexts(self.encoder, candidates.documents, wanted)
        with self.timer("document features"):
            return rerank_inputs(candidates, self.index, first, contexts, groups)

    @torch.inference_mode()
    def rank(self, candidates: Candidates, survey: Survey, policy: ContextPolicy | None = None) -> pa.Table:
        options, ranker = self.options, self.ranker
        inputs = self.rerank_inputs(candidates, ranker.local, ranker.groups, policy or options.context)
        with self.timer("rerank"):
            probabilities = rerank(candidates, ranker, inputs, survey)
            return link_rows(candidates, probabilities, options.top_k, options.keep)
