"""A case as a line of the sheet, which once it is filled in is an override and a label."""

import json
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from mel_ray.records.cells import guarded
from mel_ray.review.cases import Case

_IN_THE_SHEET = 3


class Choice(NamedTuple):
    id: str
    name: str
    about: str
    score: float
    reasons_for: list[str]
    reasons_against: list[str]


class Line(NamedTuple):
    case: Case
    choices: list[Choice]

    def cells(self) -> dict[str, Any]:
        case, link, first = self.case, self.case.link, next(iter(self.choices), None)
        listed = [f"{one.id}: {one.name}{one.about} ({one.score:.2f})" for one in self.choices] + [""] * _IN_THE_SHEET
        return {
            "before": case.before,
            "mention": link["mention"],
            "after": case.after,
            "entity": "",
            "suggestion": link["entity_id"],
            "confidence": round(link["confidence"], 2),
            "count": case.count,
            **{f"candidate_{number + 1}": listed[number] for number in range(_IN_THE_SHEET)},
            "for": "; ".join(first.reasons_for) if first else "",
            "against": "; ".join(first.reasons_against) if first else "",
            "cells": "; ".join(f"{column}: {cell[:200]}" for column, cell in case.cells.items() if cell),
            "everywhere": "",
            "lang": link.get("lang") or "",
            "doc_id": link["doc_id"],
            "start": link["start"],
            "end": link["end"],
            "repeats": json.dumps(case.places[1:], ensure_ascii=False) if case.places[1:] else "",
        }


COLUMNS = list(
    Line(Case(dict.fromkeys(("mention", "entity_id", "doc_id", "start", "end"), "") | {"confidence": 0}), []).cells()
)


def html_page(lines: Sequence[Line]) -> str:
    import jinja2

    def shown(line: Line) -> Mapping[str, Any]:
        cells = line.cells()
        saved = [guarded(cell) if isinstance(cell, str) else cell for cell in cells.values()]
        # A browser would go by the first letter, which in an excerpt may be anything.
        sides = Counter(map(unicodedata.bidirectional, cells["before"] + cells["mention"] + cells["after"]))
        direction = "rtl" if sides["R"] + sides["AL"] > sides["L"] else "ltr"
        return {
            "direction": direction,
            "cells": cells,
            "saved": saved,
            "choices": [choice._asdict() for choice in line.choices],
        }

    template = jinja2.Environment(autoescape=True).from_string(
        files("mel_ray.review").joinpath("page.html").read_text("utf-8")
    )
    return template.render(data={"columns": COLUMNS, "cases": list(map(shown, lines))})
