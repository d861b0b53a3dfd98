"""Tables in memory as records: pandas and polars frames, Arrow tables, dicts of columns, and lists of dicts."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from mel_ray.errors import MelRayError
from mel_ray.io.parquet import plain

_ROWS_AT_ONCE = 1024


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    # NaN, and pandas' NA and NaT, are not equal to themselves.
    return plain(value) if (value == value) is True else None


def _rows(table: Any) -> Any:
    if isinstance(table, pa.Table | pa.RecordBatch):
        starts = range(0, len(table), _ROWS_AT_ONCE)
        return (row for start in starts for row in table.slice(start, _ROWS_AT_ONCE).to_pylist())
    if hasattr(table, "iter_rows"):
        return table.iter_rows(named=True)
    if hasattr(table, "iloc"):
        # The index is a column, as it is in the Parquet file that pandas writes.
        has_id = "id" in map(str.casefold, map(str, table.columns))
        index = {} if has_id and not table.index.name else {table.index.name or "id": table.index}
        table = index | dict(table.items())
    if isinstance(table, Mapping):
        if not all(hasattr(column, "__len__") and not isinstance(column, str) for column in table.values()):
            raise MelRayError("A dict must hold whole columns. Put a single record into a list.")
        return (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))
    return table


def rows_of(table: Any) -> Iterator[dict[str, Any]]:
    for number, row in enumerate(_rows(table)):
        if not isinstance(row, Mapping):
            raise MelRayError(
                f"Row {number} is a {type(row).__name__}. Give a data frame, an Arrow table or a list of dicts."
            )
        yield _plain(row)
