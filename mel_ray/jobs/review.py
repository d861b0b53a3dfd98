"""The review job."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from mel_ray.errors import MelRayError
from mel_ray.index.folder import IndexVersion
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.sheets import form_of, write_sheet
from mel_ray.jobs.reasons import Entity, reasons
from mel_ray.links.manifest import LinksManifest
from mel_ray.links.parts import SURVEY
from mel_ray.links.reading import index_of, inputs_of, read_links
from mel_ray.ranking.agreement import VALUE_COLUMNS
from mel_ray.ranking.column_weights import ColumnWeights
from mel_ray.ranking.survey import Survey
from mel_ray.review.cases import Case, add_contexts, doubtful_cases
from mel_ray.review.lines import COLUMNS, Choice, Line, html_page
from mel_ray.storage.location import Location

log = logging.getLogger(__name__)

_ABOUT_CHARACTERS, _SHOWN_COLUMNS = 300, 6
_UNLIKELY, _ALWAYS_SHOWN = 0.005, 2


class Reviewed(NamedTuple):
    cases: int
    mentions: int
    doubtful: int
    """All such mentions of the folder."""


def _about(entity: Entity) -> str:
    further = [f"{own['column']}: {', '.join(own['values'])}" for own in entity["further"] or ()][:_SHOWN_COLUMNS]
    return entity["text"][len(entity["name"]) :][:_ABOUT_CHARACTERS] + (f" [{'; '.join(further)}]" if further else "")


def _line(case: Case, entities: Mapping[str, Entity], weights: ColumnWeights) -> Line:
    choices = []
    for rank, candidate in enumerate(case.link["candidates"]):
        if rank < _ALWAYS_SHOWN or candidate["score"] >= _UNLIKELY:
            entity, found = entities.get(candidate["entity_id"]), reasons(case, candidate, entities, weights)
            name, about = (entity["name"], _about(entity)) if entity else ("", "")
            sides = ([reason.text for reason in found if reason.is_for == side] for side in (True, False))
            choices.append(Choice(candidate["entity_id"], name, about, candidate["score"], *sides))
    return Line(case, choices)


def review(links: Location, out: Location, limit: int) -> Reviewed:
    form = form_of(out, ("html", "xlsx", "csv", "tsv"))
    if (found := index_of(links)) is None:
        raise MelRayError(f"The index that made these links, {LinksManifest.read(links).index}, is gone. Put it back.")
    weights = Survey.read(links / SURVEY).weights if (links / SURVEY).exists() else ColumnWeights()
    cases, doubtful = doubtful_cases(read_links(links), limit, bool(weights.columns))
    if lost := add_contexts(cases, inputs_of(links)):
        log.warning("%d case(s) are shown without context: their documents have moved or changed.", lost)
    index = ShardedIndex.mapped(IndexVersion(*found))
    ids = sorted({candidate["entity_id"] for case in cases for candidate in case.link["candidates"]})
    rows = index.rows_of(index.resolve(ids), (*VALUE_COLUMNS, "fame", "described")).to_pylist()
    entities = {entity: row for entity, row in zip(ids, rows, strict=True) if row["id"]}
    lines = [_line(case, entities, weights) for case in cases]
    if form == "html":
        out.write_bytes(html_page(lines).encode())
    else:
        write_sheet(out, COLUMNS, (list(line.cells().values()) for line in lines))
    return Reviewed(len(cases), sum(case.count for case in cases), doubtful)
