"""Lists and mappings that a person or a program wrote into one cell."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

_IN_DOUBLE_QUOTES = r'"(?:[^"\\]|\\.)*+"'
_QUOTED = rf"'(?:[^'\\]|\\.)*+'|{_IN_DOUBLE_QUOTES}"
_QUOTED_ITEMS = re.compile(rf"[\[{{](?:[\s,]*+(?:{_QUOTED}))++\s*[\]}}]")
_NUMBERS = re.compile(r"\[[\d\s,.]*\]")
_MIXED_ITEMS = re.compile(rf'[\[{{](?:{_IN_DOUBLE_QUOTES}|[^][{{}}|;"\n])*+[\]}}]')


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
