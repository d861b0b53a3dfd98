"""Which input files a links folder has taken in, and which of them still need work."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from mel_ray.io.readers import format_of
from mel_ray.storage.location import Location
from mel_ray.storage.manifests import fingerprint

_TEXT_FILES_PER_INPUT = 256


@dataclass(frozen=True)
class FileState:
    uri: str
    size: int
    modified: int | None
    hash: str
    found_as: str

    @classmethod
    def of(cls, file: Location) -> "FileState":
        info = file.info()
        return cls(str(file), info.size, info.mtime_ns, file.content_hash(), file.found_as)

    def location(self) -> Location:
        return replace(Location.of(self.uri), found_as=self.found_as)

    def holds(self, file: Location) -> bool:
        """A file that was only touched or copied is read once more, and counts as the same."""
        info = file.info()
        untouched = str(file) == self.uri and info.mtime_ns == self.modified
        return bool(info.size == self.size) and (untouched or file.content_hash() == self.hash)


@dataclass(frozen=True, kw_only=True)
class Input:
    """One file of records, or a group of text files, that is cut into numbered parts."""

    name: str
    files: Sequence[FileState]
    parts: int | None = None
    """Known once it has been read to its end."""
    unreadable: bool = False

    def fields(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Input":
        return replace(cls(**fields), files=[FileState(**file) for file in fields["files"]])

    def moved(self, places: dict[str, Location]) -> "Input":
        return replace(self, files=[replace(state, uri=str(places.get(state.uri, state.uri))) for state in self.files])


@dataclass(frozen=True)
class Task:
    """An input to read, and its parts that are there already."""

    name: str
    files: Sequence[Location]
    finished: frozenset[int] = frozenset()


def new_tasks(files: Sequence[Location], taken: Container[str]) -> Iterator[Task]:
    texts = [file for file in files if format_of(file) == "text"]
    groups = [[file] for file in files if format_of(file) != "text"]
    groups += (texts[start : start + _TEXT_FILES_PER_INPUT] for start in range(0, len(texts), _TEXT_FILES_PER_INPUT))
    for group in groups:
        name = fingerprint(list(map(str, group)))
        while name in taken:  # By a file that stood at this path before it was moved.
            name = fingerprint(name)
        yield Task(name, group)


def find_moves(gone: Sequence[FileState], unseen: dict[str, Location]) -> dict[str, Location]:
    """Takes out of `unseen` the files that were linked under another path, and says which is which."""
    by_size = defaultdict(list)
    for state in gone:
        by_size[state.size].append(state)
    moves = {}
    for uri, file in list(unseen.items()) if gone else ():
        if states := by_size[file.info().size]:
            content = file.content_hash()
            # A text file's name is its document's id, so it is the same only under the same name.
            same = (state for state in states if state.hash == content)
            for state in same:
                if format_of(file) != "text" or Location.of(state.uri).name == file.name:
                    states.remove(state)
                    moves[state.uri] = unseen.pop(uri)
                    break
    return moves
