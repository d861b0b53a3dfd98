"""Detect, gather candidates, rank: the whole linker in one process."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import torch

from mel_ray.data.batches import mention_batches
from mel_ray.data.documents import Document, Mention, parse_document, with_mentions
from mel_ray.data.links import link_schema
from mel_ray.data.records import rename_fields
from mel_ray.data.storage import Location
from mel_ray.dense.folders import load_for_inference
from mel_ray.detection.names import NameDetector
from mel_ray.detection.tagger import Tagger
from mel_ray.errors import BadRecordError, MelRayError
from mel_ray.index.catalog import Catalog
from mel_ray.index.folder import IndexVersion
from mel_ray.model import Model
from mel_ray.names.spelling import SpellingModel
from mel_ray.ranking.answers import link_rows
from mel_ray.ranking.candidates import gather_candidates, read_contexts
from mel_ray.ranking.local_features import local_features
from mel_ray.ranking.passes import decide, second_look
from mel_ray.ranking.priors import Priors
from mel_ray.ranking.ranker import Ranker
from mel_ray.ranking.shortlists import Shortlister
from mel_ray.settings import LinkOptions, checked


class Linker:
    """Links without Ray, and gives the answers that `mel-ray link` gives. Use one for each thread."""

    def __init__(self, model: Model, catalog: Catalog, options: LinkOptions) -> None:
        self.catalog, self.options = catalog, options
        files = model.encoder_files()
        self.encoder = load_for_inference(files, options.precision) if files else None
        spelling = SpellingModel.load(model.spelling).for_inference(exact=options.precision == "float32")
        self.shortlister = Shortlister(catalog, spelling, self.encoder, options.dense_k)
        self.ranker = Ranker.load(model.ranker)
        self.priors = Priors.load(model.priors) if model.priors else None

    @classmethod
    def load(cls, index: str | os.PathLike[str], **options: Any) -> "Linker":
        """`options` are those of `LinkOptions`, such as `nil_rate`, `top_k`, `detector` and `keep`."""
        settled, version = checked(LinkOptions, options), IndexVersion.current(Location.of(index))
        return cls(version.model(), Catalog.mapped(version), settled)

    def link(self, table: pa.Table) -> pa.Table:
        """From a table of documents to a table of links."""
        documents = []
        for number, row in enumerate(table.to_pylist()):
            try:
                documents.append(parse_document(rename_fields(row, {}), self.options.keep))
            except BadRecordError as error:
                raise MelRayError(f"The document in row {number} cannot be linked: {error}.") from None
        return self.link_documents(documents)

    def link_text(self, text: str, lang: str | None = None, spans: Sequence[tuple[int, int]] | None = None) -> pa.Table:
        """Links the given `spans`, or else the mentions that it finds."""
        mentions = None if spans is None else [{"start": start, "end": end} for start, end in spans]
        fields = {"id": "text", "text": text, "lang": lang, "mentions": mentions}
        return self.link_documents([parse_document(fields, self.options.keep)])

    def link_documents(self, documents: Sequence[Document]) -> pa.Table:
        with torch.inference_mode():
            tables = list(map(self._link_batch, mention_batches(self.detect(documents))))
        return pa.concat_tables(tables) if tables else link_schema(self.options.keep).empty_table()

    def detect(self, documents: Sequence[Document]) -> list[Document]:
        """Finds the mentions of the documents that list none."""
        return with_mentions(documents, lambda texts: self._detector(texts))

    @cached_property
    def _detector(self) -> Callable[[Sequence[str]], list[list[Mention]]]:
        return Tagger(self.options.detector) if self.options.detector else NameDetector(self.catalog)

    def _link_batch(self, documents: list[Document]) -> pa.Table:
        options = self.options
        candidates = gather_candidates(documents, self.shortlister, self.priors)
        read = partial(read_contexts, self.encoder, documents) if self.encoder else None
        features = local_features(candidates)
        looks = second_look(candidates, self.catalog, features, self.ranker.local, read, options.context)
        verdict = decide(candidates, self.ranker, *looks, options.nil_rate)
        return link_rows(candidates, verdict, options.top_k, options.keep)
