"""Reading links back."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from mel_ray.errors import MelRayError
from mel_ray.index.manifest import IndexManifest
from mel_ray.io.scans import InputFiles
from mel_ray.links.folder import labels_in, read_options_of
from mel_ray.links.manifest import LinksManifest
from mel_ray.links.parts import PART_NAME, stored_schema
from mel_ray.storage.location import Location, is_hidden
from mel_ray.storage.manifests import JOB, is_finished


def _files(place: Location) -> list[Location]:
    ours = not place.exists() or (place.is_folder() and ((place / JOB).exists() or is_finished(place)))
    if ours:
        LinksManifest.read(place)
    if not place.is_folder():
        return [place]
    names = [
        name
        for name in place.names()
        if (PART_NAME.fullmatch(name) if ours else name.endswith(".parquet") and not is_hidden(name))
    ]
    if not names:
        raise MelRayError(f"{place} holds no links. Name the --out folder of `mel-ray link`.")
    return [place / name for name in names]


def as_linked(files: Sequence[Location], place: Location) -> list[Location]:
    """Files that were linked into `place` keep the names from which their documents' ids were made."""
    labels = labels_in(place) if place.is_folder() else {}
    return [replace(file, found_as=labels.get(str(file), file.found_as)) for file in files]


def inputs_of(links: Location) -> InputFiles:
    """The files that a links folder took in, and how it read them. Some may be gone."""
    options = read_options_of(LinksManifest.read(links).settings)
    return InputFiles([replace(Location.of(uri), found_as=label) for uri, label in labels_in(links).items()], options)


def index_of(links: Location) -> tuple[Location, IndexManifest] | None:
    """The index that made the links, if it is still there."""
    with suppress(MelRayError):
        place = Location.of(LinksManifest.read(links).index)
        return place, IndexManifest.read(place)
    return None


def sources_of(links: Location) -> list[Location]:
    """The links, and all that they were made from. No output may replace one of these."""
    uris, index = list(labels_in(links)) if links.is_folder() else [], index_of(links)
    return [links, *map(Location.of, uris), *([index[0], *map(Location.of, index[1].inputs)] if index else [])]


def schema_of(place: Location) -> pa.Schema:
    return stored_schema(_files(place)[0])


def read_links(place: Location, *needed: str) -> Iterator[pa.RecordBatch]:
    """The rows of a finished links folder, or of any Parquet file or folder with their columns."""
    for file in _files(place):
        try:
            with file.open_seekable() as stream:
                table = pq.ParquetFile(stream)
                if missing := {"doc_id", "start", "end", "entity_id", *needed} - set(table.schema_arrow.names):
                    raise MelRayError(f"{file} has no column {min(missing)!r}. Name what `mel-ray link` wrote.")
                yield from table.iter_batches(8192)
        except (OSError, pa.ArrowException) as error:
            raise MelRayError(f"Cannot read links from {file}: {error}") from None
