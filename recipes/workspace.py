"""The benchmark data, and a folder that keeps indexes and finished results so that recipes and benchmarks resume."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mel_ray.index.folder import IndexVersion
from mel_ray.io.readers import read_documents, read_entities
from mel_ray.jobs.index import run_index
from mel_ray.records.documents import Document
from mel_ray.records.entities import Entity
from mel_ray.settings import DEFAULT_MODEL, FAST_MODEL, NO_ENCODER, IndexSettings
from mel_ray.storage.location import Location

ENCODERS = {"labse": DEFAULT_MODEL, "minilm": FAST_MODEL, "names": NO_ENCODER}
BENCHMARKS = {
    "bible": ("bible", "bible"),
    "xct": ("xct", "xct"),
    "wikipedia": ("wikipedia", "wikidata"),
    "wikipedia-no-names": ("wikipedia", "wikidata-no-names"),
    "hipe": ("hipe", "wikidata"),
}
"""Each benchmark's documents and knowledge base."""
DEFAULT_WORK = Path("out/benchmarks")


def write_lines(file: Path, records: Iterable[dict[str, Any]]) -> Path:
    with Location.of(file).writing() as path, path.open("w", encoding="utf-8") as lines:
        lines.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    return file


def markdown(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    cells = [[f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row] for row in (header, *rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (cells[0], ["---"] * len(cells[0]), *cells[1:]))


@dataclass(frozen=True)
class Workspace:
    data: Path
    work: Path

    def documents(self, name: str, split: str, lang: str = "*") -> list[Document]:
        return list(read_documents([f"{self.data}/{name}/{split}/{lang}.jsonl.gz"]))

    def entities(self, kb: str) -> Iterable[Entity]:
        return read_entities([str(self.kb_file(kb))])

    def kb_file(self, kb: str, make: Callable[[], Iterable[Entity]] | None = None) -> Path:
        if (given := self.data / kb / "entities.jsonl.gz").exists():
            return given
        if not (derived := self.work / "kbs" / f"{kb}.jsonl").exists():
            entities = (
                make()
                if make
                else (replace(entity, names={}) for entity in self.entities(kb.removesuffix("-no-names")))
            )
            write_lines(derived, (entity.fields() for entity in entities))
        return derived

    def index(self, kb: str, encoder: str, **choices: Any) -> IndexVersion:
        """Built once. Benchmarks bring their own ranker, so new ranker weights need no new index."""
        place = self.work / "indexes" / "-".join([kb, encoder, *choices.values()])
        if not (place / "_manifest.json").exists():
            settings = IndexSettings(
                entities=[str(self.kb_file(kb))],
                out=str(place),
                model=ENCODERS[encoder],
                vector_cache=str(self.work / "vectors"),
                **choices,
            )
            run_index(settings)
        return IndexVersion.current(Location.of(place))

    def result(self, name: str, measure: Callable[[], Any]) -> Any:
        file = self.work / "results" / f"{name}.json"
        if not file.exists():
            Location.of(file).write_bytes(json.dumps(measure(), indent=1).encode())
        return json.loads(file.read_text())
