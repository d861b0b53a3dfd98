"""Files and folders on any file system that `pyarrow.fs` opens."""

import glob
import io
import os
import re
import shutil
import stat
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, TypeVar, cast
from urllib.parse import unquote

import pyarrow as pa
import xxhash
from filelock import FileLock, Timeout
from pyarrow import fs as pafs
from wcmatch.glob import GLOBSTAR, globfilter

from mel_ray.errors import MelRayError
from mel_ray.storage.remote import RemoteFile, file_system, retried

Item = TypeVar("Item")
Result = TypeVar("Result")

_TEMPORARY = re.compile(r"_tmp-[0-9a-f]{32}")
_URI = re.compile(r"(?P<root>[a-z][a-z0-9+]*://[^/?]*)(?P<path>.*?)(?P<query>\?\w+=.*)?", re.DOTALL)
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]*:[^@\s]*@")
_COPY_BYTES = 8 << 20
_PARALLEL_REQUESTS = 16
_CACHED_SECONDS = 7 * 24 * 3600


class FileInfo(NamedTuple):
    is_folder: bool
    size: int
    modified: int | None
    """In nanoseconds."""


def _local_info(path: str) -> FileInfo | None:
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return FileInfo(stat.S_ISDIR(found.st_mode), found.st_size, found.st_mtime_ns)


def _local_files(folder: str) -> Iterator[tuple[str, int]]:
    """Follows links, but enters no folder twice."""
    entered = set()
    for parent, children, names in os.walk(folder, followlinks=True, onerror=_unless_missing):
        entered.add(os.path.realpath(parent))
        children[:] = sorted(name for name in children if os.path.realpath(f"{parent}/{name}") not in entered)
        for path in (os.path.join(parent, name) for name in names):
            if info := _local_info(path):
                yield os.path.relpath(path, folder), info.size


def _unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


@dataclass(frozen=True, order=True)
class Location:
    """An absolute path or a URI. Build one from what a user typed with `Location.of`."""

    path: str
    root: str = ""
    query: str = ""
    found_as: str = field(default="", compare=False)
    """Its path below the folder or glob in which it was found."""
    was_named: bool = field(default=True, compare=False)
    """False if it was only found there."""

    @classmethod
    def of(cls, place: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(place, Location):
            return place
        text = os.fspath(place)
        uri = _URI.fullmatch(text)
        if uri is None:
            return cls(os.path.abspath(os.path.expanduser(text)))
        if uri["root"] == "file://":
            return cls(os.path.abspath(unquote(uri["path"])))
        if _CREDENTIALS.search(text):
            raise MelRayError(
                f"{_CREDENTIALS.sub('***@', text)} holds a password, which would end up in logs and manifests. "
                "Give credentials in the environment (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY) instead."
            )
        return cls(uri["path"].rstrip("/"), uri["root"], uri["query"] or "")

    def __str__(self) -> str:
        return self.root + self.path + self.query

    @property
    def label(self) -> str:
        """What the ids of its documents are made from, if they have none."""
        return printable(self.found_as or self.name)

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.path.rstrip('/')}/{name}", self.root, self.query)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.path.rpartition("/")[0] or ("" if self.root else "/"), self.root, self.query)

    @property
    def is_local(self) -> bool:
        return not self.root

    def real(self) -> "Location":
        """With symbolic links followed."""
        return Location(os.path.realpath(self.path)) if self.is_local else self

    def is_within(self, folder: "Location") -> bool:
        return self.root == folder.root and self.real().path.startswith(f"{folder.real().path.rstrip('/')}/")

    def resolve(self) -> tuple[pafs.FileSystem, str]:
        if self.is_local:
            return pafs.LocalFileSystem(), self.path
        system, base = file_system(self.root + self.query)
        return system, base + self.path

    def _request(self, request: Callable[[pafs.FileSystem, str], Result]) -> Result:
        return retried(self, lambda: request(*self.resolve()))

    def info(self) -> FileInfo | None:
        """Local paths go through `os`, since Arrow refuses a name that is not UTF-8."""
        if self.is_local:
            return _local_info(self.path)
        found = self._request(lambda system, path: system.get_file_info(path))
        return None if found.type == pafs.FileType.NotFound else FileInfo(not found.is_file, found.size, found.mtime_ns)

    def size(self) -> int:
        return info.size if (info := self.info()) else 0

    def exists(self) -> bool:
        return self.info() is not None

    def is_folder(self) -> bool:
        return bool((info := self.info()) and info.is_folder)

    def _remote_entries(self, recursive: bool) -> dict[str, pafs.FileInfo]:
        def listed(system: pafs.FileSystem, path: str) -> dict[str, pafs.FileInfo]:
            found = system.get_file_info(pafs.FileSelector(path, allow_not_found=True, recursive=recursive))
            return {entry.path[len(path) :].lstrip("/"): entry for entry in found}

        return self._request(listed)

    def names(self) -> list[str]:
        """What stands directly in this folder; nothing if it is missing."""
        if self.is_local:
            return sorted(os.listdir(self.path)) if self.exists() else []
        return sorted(self._remote_entries(recursive=False))

    def file_sizes(self) -> dict[str, int]:
        """Every file below this folder, by relative path."""
        if self.is_local:
            return dict(sorted(_local_files(self.path)))
        return {name: entry.size for name, entry in sorted(self._remote_entries(True).items()) if entry.is_file}

    def open_seekable(self) -> IO[bytes]:
        """For a reader that jumps about, and asks for large ranges itself."""
        return open(self.path, "rb") if self.is_local else cast(IO[bytes], RemoteFile(self, *self.resolve()))

    def open_stream(self) -> IO[bytes]:
        if self.is_local:
            return open(self.path, "rb", buffering=1 << 16)
        return io.BufferedReader(RemoteFile(self, *self.resolve()), _COPY_BYTES)

    def read_bytes(self) -> bytes:
        with self.open_seekable() as stream:
            return stream.read()

    def content_hash(self) -> str:
        digest = xxhash.xxh3_64()
        with self.open_stream() as stream:
            while block := stream.read(_COPY_BYTES):
                digest.update(block)
        return digest.hexdigest()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a local path to write. The file appears here whole when the block ends, or not at all."""
        target = Path(self.real().path)
        temporary = (target.parent if self.is_local else Path(tempfile.gettempdir())) / temporary_name()
        try:
            temporary.parent.mkdir(parents=True, exist_ok=True)
            replaced = _local_info(self.path) if self.is_local else None
            # Private until it has the mode of the file that it replaces.
            temporary.touch(0o600 if replaced or not self.is_local else 0o666)
            yield temporary
            if self.is_local:
                with temporary.open("rb") as written:
                    os.fsync(written.fileno())
                if replaced:
                    shutil.copymode(target, temporary)
                temporary.replace(target)
            else:
                local = pafs.LocalFileSystem()
                self._request(
                    lambda system, path: pafs.copy_files(str(temporary), path, local, system, chunk_size=_COPY_BYTES)
                )
        except OSError as error:
            raise MelRayError(f"Cannot write {self}: {error}. Mend that and run the same command again.") from None
        finally:
            if temporary.exists():
                temporary.unlink()

    def write_bytes(self, content: bytes | pa.Buffer) -> None:
        with self.writing() as path:
            path.write_bytes(content)

    def delete(self) -> None:
        if (info := self.info()) is None:
            return
        if self.is_local:
            (shutil.rmtree if info.is_folder else os.unlink)(self.path)
        else:
            with suppress(FileNotFoundError):  # An attempt that seemed to fail may have deleted it.
                self._request(lambda system, path: (system.delete_dir if info.is_folder else system.delete_file)(path))

    def delete_leftovers(self, before: float) -> None:
        """The temporary files of writers that were killed in this folder."""
        for leftover in (self / name for name in self.names() if is_temporary(name)):
            if (info := leftover.info()) and info.modified and info.modified < before * 1e9:
                leftover.delete()

    def copy_folder_to(self, target: "Location") -> None:
        def copy(name: str) -> None:
            with (self / name).open_stream() as source, (target / name).writing() as path, path.open("wb") as sink:
                shutil.copyfileobj(source, sink, _COPY_BYTES)

        _overlapped(copy, self.file_sizes(), not (self.is_local and target.is_local))

    def on_this_node(self, version: str = "") -> Path:
        """This immutable folder as a local one. A remote folder is downloaded once for each node."""
        if self.is_local:
            return Path(self.path)
        copy = cache_folder() / "nodes" / xxhash.xxh3_64_hexdigest(f"{self}\n{version}".encode())
        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(copy.with_suffix(".lock")):
            if copy.exists():
                copy.touch()
            else:
                _evict(copy.parent)
                partial = Location.of(copy.with_suffix(".partial"))
                partial.delete()
                self.copy_folder_to(partial)
                if partial.exists():
                    Path(partial.path).replace(copy)
        return copy


def _overlapped(work: Callable[[Item], Result], items: Iterable[Item], is_remote: bool) -> list[Result]:
    if not is_remote:
        return list(map(work, items))
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        return list(pool.map(work, items))


def for_each(work: Callable[[Location], Result], places: Sequence[Location]) -> list[Result]:
    """In order. Requests to an object store overlap, since each mostly waits."""
    return _overlapped(work, places, not all(place.is_local for place in places))


def total_size(files: Sequence[Location]) -> int:
    return sum(for_each(Location.size, files))


def _evict(cache: Path) -> None:
    """Deletes the downloads that no process has opened for a long time."""
    for folder in cache.glob("*/"):
        with suppress(Timeout, FileNotFoundError), FileLock(folder.with_suffix(".lock"), blocking=False):
            if folder.stat().st_mtime < time.time() - _CACHED_SECONDS:
                # Renamed first, so that a kill cannot leave half a folder under a name that is trusted.
                shutil.rmtree(folder.replace(folder.with_suffix(".partial")))


def temporary_name() -> str:
    return f"_tmp-{uuid.uuid4().hex}"


def is_temporary(name: str) -> bool:
    return bool(_TEMPORARY.fullmatch(name))


def printable(path: object) -> str:
    """A file's name need not be UTF-8."""
    return os.fsencode(str(path)).decode(errors="backslashreplace")


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")) / "mel-ray"
    return Path(os.environ.get("MEL_RAY_CACHE", default)).expanduser()


def is_hidden(relative_path: str) -> bool:
    """Markers, editors' leftovers and the files that mel-ray keeps beside its output."""
    return any(part.startswith(("_", ".", "~$")) for part in relative_path.split("/"))


def fixed_folder(pattern: Location) -> Location:
    """The deepest folder of a glob that has no wildcard."""
    return Location(re.split(r"[*?\[]", pattern.path)[0], pattern.root, pattern.query).parent


def match_glob(pattern: Location) -> list[Location]:
    """Files and folders. A wildcard does not enter a hidden folder, such as Spark's `_temporary`."""
    base = fixed_folder(pattern)
    below = pattern.path[len(base.path) :].lstrip("/")
    if pattern.is_local:
        names = [name.rstrip("/") for name in glob.glob(below, root_dir=base.path, recursive=True)]
    else:
        files = list(base.file_sizes())
        names = globfilter(
            [*files, *{str(up) for name in files for up in PurePosixPath(name).parents[:-1]}], below, flags=GLOBSTAR
        )
    typed = set(below.split("/"))
    wants_hidden = is_hidden(below.rpartition("/")[2])
    return [
        base / name
        for name in sorted(names)
        if not any(is_hidden(step) and step not in typed for step in name.split("/")[: -1 if wants_hidden else None])
    ]
