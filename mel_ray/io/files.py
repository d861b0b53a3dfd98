"""From the files, folders and globs that users name to input files, and their formats."""

import bz2
import gzip
import io
import logging
import lzma
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import IO

import pyarrow as pa

from mel_ray.errors import MelRayError
from mel_ray.records.columns import Kind
from mel_ray.storage.location import Location, fixed_folder, is_hidden, match_glob
from mel_ray.storage.manifests import JOB, MANIFEST
from mel_ray.storage.owned import OWNED

log = logging.getLogger(__name__)

_FORMATS = {
    "jsonl": "json",
    "ndjson": "json",
    "json": "json",
    "parquet": "parquet",
    "csv": "table",
    "tsv": "table",
    "xlsx": "excel",
    "txt": "text",
}
_COMPRESSIONS = ("gz", "bz2", "xz", "zst")
DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError)


def _suffixes(file: Location) -> tuple[str, str]:
    stem, _, last = file.name.lower().rpartition(".")
    return (stem.rpartition(".")[2], last) if last in _COMPRESSIONS else (last, "")


def format_of(file: Location) -> str | None:
    return _FORMATS.get(_suffixes(file)[0])


def compression_of(file: Location) -> str:
    return _suffixes(file)[1]


def original_of(file: Location) -> str:
    """The same for a file, its compressed copies beside it, and links to those."""
    real = file.real()
    return str(real).rpartition(".")[0] if compression_of(real) else str(real)


def find_files(inputs: Iterable[str], kind: Kind) -> list[Location]:
    """Expands files, folders and globs. A file that is named twice, or linked to, is read once."""
    found = [file for place in map(Location.of, inputs) for file in _files_of(place, kind)]
    real = [file.real() for file in found]
    chosen: dict[Location, Location] = {}
    for file, target in sorted(zip(found, real, strict=True), key=lambda pair: pair[0] != pair[1]):
        chosen.setdefault(target, file)
    files = list(dict.fromkeys(file for file, target in zip(found, real, strict=True) if chosen[target] == file))
    if len({file.found_as for file in files}) == len(files):
        return files
    # A file's `found_as` goes into its documents' ids, so no two may have the same.
    return _named_below(os.path.commonpath([file.path.lstrip("/") for file in files]), files)


def _named_below(folder: str, files: list[Location]) -> list[Location]:
    return [
        replace(file, found_as=file.path.lstrip("/").removeprefix(folder.lstrip("/")).lstrip("/")) for file in files
    ]


def _is_output(folder: Location) -> bool:
    """Whether mel-ray wrote this folder. Other programs' folders may have a manifest of that name too."""
    marks = {OWNED: b"", MANIFEST: b'"written_by"', JOB: b'"dense_k"'}
    return any((folder / name).exists() and mark in (folder / name).read_bytes() for name, mark in marks.items())


def _files_of(place: Location, kind: Kind) -> list[Location]:
    exists = place.exists()
    if not (matches := [place] if exists else match_glob(place)):
        raise MelRayError(f"No file matches {place}. Check the path.")
    if exists and not place.is_folder():
        if not format_of(place):
            raise MelRayError(
                f"Cannot tell the format of {place}. Save it as JSON Lines, Parquet, CSV, TSV, Excel or text, with a "
                f"name that ends in .{', .'.join(_FORMATS)}, and .{', .'.join(_COMPRESSIONS)} if compressed."
            )
        return _named_below(place.parent.path, [place])
    top = place if exists else fixed_folder(place)

    @cache
    def in_an_output(folder: Location) -> bool:
        return len(folder.path) > len(top.path) and (in_an_output(folder.parent) or _is_output(folder))

    files: list[Location] = []
    others: list[Location] = []
    for match in matches:
        is_folder = match.is_folder()
        unread = (None, "text") if kind == "entities" and is_folder else (None,)
        for file in [match / name for name in match.file_sizes() if not is_hidden(name)] if is_folder else [match]:
            if not in_an_output(file.parent):
                (others if format_of(file) in unread else files).append(file)
    if not files:
        raise MelRayError(f"{place} holds no file whose name ends in .{', .'.join(_FORMATS)}.")
    if others:
        log.warning("Passed over %d file(s) whose ending is not one for %s, such as %s.", len(others), kind, others[0])
    return [replace(file, was_named=False) for file in _named_below(top.path, files)]


@contextmanager
def open_bytes(file: Location) -> Iterator[IO[bytes]]:
    """The file's content, decompressed according to its name."""
    compression = compression_of(file)
    with file.open_stream() as stored:
        if compression == "zst":
            yield io.BufferedReader(pa.CompressedInputStream(stored, "zstd"))
        elif compression:
            with {"gz": gzip, "bz2": bz2, "xz": lzma}[compression].open(stored) as stream:
                yield stream
        else:
            yield stored
