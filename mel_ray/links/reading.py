"""Reading links back."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from mel_ray.errors import MelRayError
from mel_ray.links.folder import JOB, stored_inputs
from mel_ray.links.manifest import LinksManifest
from mel_ray.storage.location import Location, is_hidden
from mel_ray.storage.manifests import is_finished


def _files(place: Location) -> list[Location]:
    if not place.exists() or (place.is_folder() and ((place / JOB).exists() or is_finished(place))):
        LinksManifest.read(place)
    names = (
        [name for name in place.names() if name.endswith(".parquet") and not is_hidden(name)]
        if place.is_folder()
        else None
    )
    if names == []:
        raise MelRayError(f"{place} holds no links. Name the --out folder of `mel-ray link`.")
    return [place] if names is None else [place / name for name in names]


def as_linked(files: list[Location], place: Location) -> list[Location]:
    """Files that were linked into `place` keep the names from which their documents' ids were made."""
    inputs = stored_inputs(place) if place.is_folder() else []
    linked = {state.uri: state.location() for known in inputs for state in known.files}
    return [linked.get(str(file), file) for file in files]


def check_outside(out: Location, links: Location) -> None:
    if out.is_within(links):
        raise MelRayError(f"{out} lies inside the links, which could then not be read as Parquet. Write it elsewhere.")


def link_columns(place: Location) -> list[str]:
    with _files(place)[0].open_seekable() as stream:
        columns: list[str] = pq.read_schema(stream).names
    return columns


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
