"""The pipeline: detect, candidates, first pass, encode contexts, rerank. Linking and training both run it."""

import os
from collections.abc import Callable, Container, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import torch

from mel_ray.candidates.batch import Candidates
from mel_ray.candidates.contexts import encode_contexts
from mel_ray.candidates.generator import CandidateGenerator
from mel_ray.candidates.priors import Priors
from mel_ray.detection.names import NameDetector
from mel_ray.detection.tagger import Tagger
from mel_ray.encoder.encoder import Encoder
from mel_ray.errors import BadRecordError, MelRayError
from mel_ray.index.folder import IndexVersion
from mel_ray.index.sharded import ShardedIndex
from mel_ray.model.folder import Model
from mel_ray.progress import StageTimer
from mel_ray.ranking.answers import link_rows
from mel_ray.ranking.features.columns import Features
from mel_ray.ranking.features.groups import CONTEXT_GROUPS, FIRST_PASS, compute
from mel_ray.ranking.passes import ContextPolicy, RerankInputs, first_pass, needs_context, rerank, rerank_inputs
from mel_ray.ranking.ranker import Network, Ranker
from mel_ray.records.batches import mention_batches
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import Document, Mention, parse_document, with_mentions
from mel_ray.records.links import link_schema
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
        self.priors = Priors.load(model.priors) if model.priors else None
        self._generator = CandidateGenerator(index, self.name_model, self.encoder, options.dense_k, self.timer)

    @classmethod
    def load(cls, index: str | os.PathLike[str], **options: Any) -> "Linker":
        """`options` are those of `LinkOptions`, such as `nil_rate`, `top_k`, `detector` and `keep`."""
        settled, version = checked(LinkOptions, options), IndexVersion.current(Location.of(index))
        return cls(version.model(), ShardedIndex.mapped(version), settled)

    def link(self, table: pa.Table) -> pa.Table:
        """From a table of documents to a table of links."""
        documents = []
        for number, row in enumerate(table.to_pylist()):
            try:
                documents.append(parse_document(self._reading.select(row), self.options.keep))
            except BadRecordError as error:
                raise MelRayError(f"The document in row {number} cannot be linked: {error}.") from None
        return self.link_documents(documents)

    def link_text(self, text: str, lang: str | None = None, spans: Sequence[tuple[int, int]] | None = None) -> pa.Table:
        """Links the given `spans`, or else the mentions that it finds."""
        mentions = None if spans is None else [{"start": start, "end": end} for start, end in spans]
        fields = {"id": "text", "text": text, "lang": lang, "mentions": mentions}
        return self.link_documents([parse_document(fields, self.options.keep)])

    def link_documents(self, documents: Sequence[Document]) -> pa.Table:
        tables = [self.rank(self.candidates(batch, self.priors)) for batch in mention_batches(self.detect(documents))]
        return pa.concat_tables(tables) if tables else link_schema(self.options.keep).empty_table()

    def detect(self, documents: Sequence[Document]) -> list[Document]:
        """Finds the mentions of the documents that list none."""
        with self.timer("detect"):
            return with_mentions(documents, lambda texts: self._detector(texts))

    @cached_property
    def _detector(self) -> Callable[[Sequence[str]], list[list[Mention]]]:
        return (
            Tagger(self.options.detector) if self.options.detector else NameDetector(self.index, self._model.detector)
        )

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
    def rank(self, candidates: Candidates, policy: ContextPolicy | None = None) -> pa.Table:
        options, ranker = self.options, self.ranker
        inputs = self.rerank_inputs(candidates, ranker.local, ranker.groups, policy or options.context)
        with self.timer("rerank"):
            probabilities = rerank(candidates, ranker, inputs, options.nil_rate)
            return link_rows(candidates, probabilities, options.top_k, options.keep)
