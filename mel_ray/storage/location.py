"""Files and folders on any file system that `pyarrow.fs` opens."""

import glob
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import xxhash
from filelock import FileLock
from pyarrow import fs as pafs
from wcmatch.glob import GLOBSTAR, globfilter

from mel_ray.errors import MelRayError

TEMPORARY_PREFIX = "_tmp-"
_URI = re.compile(r"(?P<root>[a-z][a-z0-9+]*://[^/?]*)(?P<path>.*?)(?P<query>\?\w+=.*)?", re.DOTALL)
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]*:[^@\s]*@")
_COPY_BYTES = 8 << 20


@cache
def _file_system(root: str) -> tuple[pafs.FileSystem, str]:
    try:
        system, base = pafs.FileSystem.from_uri(root)
    except (pa.ArrowException, OSError) as error:
        raise MelRayError(f"Cannot open {root}: {error}. Use a local path or a URI such as s3://bucket/key.") from None
    return system, base.rstrip("/")


@dataclass(frozen=True, order=True)
class Location:
    """An absolute path or a URI. Build one from what a user typed with `Location.of`."""

    path: str
    root: str = ""
    query: str = ""
    found_as: str = field(default="", compare=False)
    """Its path below the folder or glob in which it was found."""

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

    def is_within(self, folder: "Location") -> bool:
        return self.root == folder.root and self.path.startswith(f"{folder.path.rstrip('/')}/")

    def resolve(self) -> tuple[pafs.FileSystem, str]:
        if self.is_local:
            return pafs.LocalFileSystem(), self.path
        system, base = _file_system(self.root + self.query)
        return system, base + self.path

    def info(self) -> pafs.FileInfo:
        system, path = self.resolve()
        return system.get_file_info(path)

    def exists(self) -> bool:
        return bool(self.info().type != pafs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == pafs.FileType.Directory)

    def _entries(self, recursive: bool) -> dict[str, pafs.FileInfo]:
        system, path = self.resolve()
        found = system.get_file_info(pafs.FileSelector(path, allow_not_found=True, recursive=recursive))
        return dict(sorted((entry.path[len(path) :].lstrip("/"), entry) for entry in found))

    def names(self) -> list[str]:
        """What stands directly in this folder; nothing if it is missing."""
        return list(self._entries(recursive=False))

    def file_sizes(self) -> dict[str, int]:
        """Every file below this folder, by relative path."""
        return {name: entry.size for name, entry in self._entries(recursive=True).items() if entry.is_file}

    def open_seekable(self) -> pa.NativeFile:
        system, path = self.resolve()
        return system.open_input_file(path)

    def open_stream(self) -> pa.NativeFile:
        system, path = self.resolve()
        return system.open_input_stream(path, compression=None)

    def read_bytes(self) -> bytes:
        with self.open_stream() as stream:
            return bytes(stream.read())

    def content_hash(self) -> str:
        digest = xxhash.xxh3_64()
        with self.open_stream() as stream:
            while block := stream.read(_COPY_BYTES):
                digest.update(block)
        return digest.hexdigest()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a local path to write. The file appears here whole when the block ends, or not at all."""
        folder = Path(self.parent.path if self.is_local else tempfile.gettempdir())
        temporary = folder / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            yield temporary
            if self.is_local:
                with temporary.open("rb") as written:
                    os.fsync(written.fileno())
                temporary.replace(self.path)
            else:
                system, path = self.resolve()
                pafs.copy_files(str(temporary), path, pafs.LocalFileSystem(), system, chunk_size=_COPY_BYTES)
        except OSError as error:
            raise MelRayError(f"Cannot write {self}: {error}. Mend that and run the same command again.") from None
        finally:
            if temporary.exists():
                temporary.unlink()

    def write_bytes(self, content: bytes | pa.Buffer) -> None:
        with self.writing() as path:
            path.write_bytes(content)

    def delete(self) -> None:
        system, path = self.resolve()
        if self.is_folder():
            system.delete_dir(path)
        elif self.exists():
            system.delete_file(path)

    def copy_folder_to(self, target: "Location") -> None:
        for name in self.file_sizes():
            with (self / name).open_stream() as source, (target / name).writing() as path, path.open("wb") as sink:
                shutil.copyfileobj(source, sink, _COPY_BYTES)

    def on_this_node(self, version: str = "") -> Path:
        """This immutable folder as a local one. A remote folder is downloaded once for each node."""
        if self.is_local:
            return Path(self.path)
        copy = cache_folder() / "nodes" / xxhash.xxh3_64_hexdigest(f"{self}\n{version}".encode())
        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(copy.with_suffix(".lock")):
            if not copy.exists():
                partial = Location.of(copy.with_suffix(".partial"))
                partial.delete()
                self.copy_folder_to(partial)
                if partial.exists():
                    Path(partial.path).replace(copy)
        return copy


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
    if pattern.is_local:
        return [Location(path) for path in sorted(glob.glob(pattern.path, recursive=True))]
    base = fixed_folder(pattern)
    return [
        base / name for name in globfilter(list(base.file_sizes()), pattern.path[len(base.path) + 1 :], flags=GLOBSTAR)
    ]
