"""Mewsli-9: for each language, `mentions.tsv` and a `text` folder."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from mel_ray.errors import MelRayError
from mel_ray.io.readers import read_lines
from mel_ray.records.columns import ReadOptions
from mel_ray.storage.location import Location

_MENTIONS = "mentions.tsv"


def _language(mentions: Location) -> Iterator[dict[str, Any]]:
    rows = (line.rstrip("\n").split("\t") for line in read_lines(mentions, ReadOptions()) if line.strip())
    header, by_document, languages = next(rows, []), defaultdict(list), {}
    for number, cells in enumerate(rows, 2):
        row = dict(zip(header, cells, strict=False))
        try:
            start = int(row["position"])
            by_document[row["docid"]].append({"start": start, "end": start + int(row["length"]), "entity": row["qid"]})
            languages[row["docid"]] = row["lang"]
        except (KeyError, ValueError) as error:
            raise MelRayError(
                f"{mentions}, line {number}: it needs docid, position, length, lang and qid ({error})."
            ) from None
    for document, spans in by_document.items():
        if not (file := mentions.parent / "text" / document).exists():
            raise MelRayError(f"{file} is missing. Mewsli's own script extracts the texts; run it first.")
        yield {
            "id": document,
            "lang": languages[document],
            "text": file.read_bytes().decode(errors="replace"),
            "mentions": spans,
        }


def mewsli_documents(folder: Location) -> Iterator[dict[str, Any]]:
    """`folder` is one language's, or holds several of them."""
    tables = [folder / name for name in folder.file_sizes() if name.rpartition("/")[2] == _MENTIONS]
    if not tables:
        raise MelRayError(f"There is no {_MENTIONS} in or below {folder}. Name Mewsli's `dataset` folder.")
    return (document for table in tables for document in _language(table))
