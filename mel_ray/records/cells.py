"""What a person or a program wrote into one cell: a list, a mapping, a number, or text that must stay text."""

import ast
import json
import math
import re
from contextlib import suppress
from typing import Any

from mel_ray.records.fields import as_text

_IN_DOUBLE_QUOTES = r'"(?:[^"\\]|\\.)*+"'
_QUOTED = rf"'(?:[^'\\]|\\.)*+'|{_IN_DOUBLE_QUOTES}"
_QUOTED_ITEMS = re.compile(rf"[\[{{](?:[\s,]*+(?:{_QUOTED}))++\s*[\]}}]")
_NUMBERS = re.compile(r"\[[\d\s,.]*\]")
_MIXED_ITEMS = re.compile(rf'[\[{{](?:{_IN_DOUBLE_QUOTES}|[^][{{}}|;"\n])*+[\]}}]')
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:([, '\xa0\u202f])\d{3})(?:\1\d{3})*(?:\.\d+)?")
_NO_VALUE = frozenset({"", "-", "?", "n/a", "nan", "nat", "<na>", "null", "none", "unknown", "\\n"})
_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_MAX_VALUES, _VALUE_CHARACTERS = 16, 200
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def cell_literal(cell: str) -> Any:
    """A list or mapping as JSON or Python writes it; else the cell."""
    if cell[:1] + cell[-1:] in ("[]", "{}"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return parse(cell)
    return cell


def cell_items(cell: str) -> Any:
    """NumPy writes a list without commas. Postgres writes braces, and quotes only where it must."""
    if _NUMBERS.fullmatch(cell):
        return re.split(r"[\s,]+", cell[1:-1])
    if _QUOTED_ITEMS.fullmatch(cell):
        cell = f"[{','.join(re.findall(_QUOTED, cell))}]"
    if isinstance(value := cell_literal(cell), list | dict):
        return value or []
    if _MIXED_ITEMS.fullmatch(cell):
        items = (item.strip() for item in re.findall(rf" ?{_IN_DOUBLE_QUOTES}|[^,]+", cell[1:-1]))
        return [re.sub(r'\\(.)|"', r"\1", item) for item in items if item != "NULL"]
    return re.split(r"\|" if "|" in cell else r"[;\n]", cell)


def cell_number(text: str) -> float | None:
    grouped = _THOUSANDS.fullmatch(text)
    try:
        number = float(text.replace(grouped[1], "") if grouped else text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def cell_values(cell: Any) -> list[str]:
    """Those of a further column. Only a list or a `|` gives several."""
    if isinstance(cell, str) and (cell.startswith("[") or "|" in cell):
        cell = cell_items(cell) if "|" in cell or cell.endswith("]") else cell
    texts = (as_text(item, "a value").strip() for item in (cell if isinstance(cell, list) else [cell])[:_MAX_VALUES])
    return [
        text[:_VALUE_CHARACTERS] for text in texts if text.casefold() not in _NO_VALUE and not _ERROR.fullmatch(text)
    ]


def guarded(text: str) -> str:
    """A spreadsheet would run some text as a formula. A plain number may be an id, which must still join."""
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text and guarded(text[1:]) == text else text
