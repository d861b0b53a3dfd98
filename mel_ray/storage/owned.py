"""A record of what mel-ray made in a folder. Nothing else there is ever deleted."""

import time
from collections.abc import Collection, Iterable

from mel_ray.storage.location import Location
from mel_ray.storage.manifests import read_json, write_json

OWNED = "_owned.json"


class Owned:
    def __init__(self, folder: Location, listed: Iterable[str] = ()) -> None:
        """`listed` are the paths that the folder's manifest names. All paths are relative to the folder."""
        self.folder, self._file = folder, folder / OWNED
        self._last_used: dict[str, float] = read_json(self._file) if self._file.exists() else {}
        self._last_used |= dict.fromkeys(listed, time.time())

    def path_of(self, place: Location) -> str:
        return place.path[len(self.folder.path) + 1 :]

    def claim(self, *places: Location) -> None:
        """Before they are made, so that the next run can clear up after a killed one."""
        self._last_used |= dict.fromkeys(map(self.path_of, places), 0)
        write_json(self._file, self._last_used)

    def sweep(self, used: Collection[str] = (), grace_seconds: float = 0) -> None:
        """Deletes what is not `used`, unless it was until less than `grace_seconds` ago."""
        now = time.time()
        unused = [path for path, last in self._last_used.items() if path not in used and last <= now - grace_seconds]
        # A record that was tampered with must not reach outside its folder.
        for place in (self.folder / path for path in unused if path and ".." not in path.split("/")):
            place.delete()
            if place.parent != self.folder and not place.parent.names():
                place.parent.delete()
        self._last_used = {path: last for path, last in self._last_used.items() if path not in unused}
        self._last_used |= dict.fromkeys(used, now)
        if self._last_used:
            write_json(self._file, self._last_used)
        else:
            self._file.delete()
        self.folder.delete_leftovers(before=now)
