"""One job at a time in a local folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mel_ray.errors import MelRayError
from mel_ray.storage.location import Location


@contextmanager
def only_writer(folder: Location) -> Iterator[None]:
    """The lock dies with its process, so a killed job never blocks its rerun. Object stores have no such lock."""
    if not folder.is_local:
        yield
        return
    new = not folder.exists()
    try:
        os.makedirs(folder.path, exist_ok=True)
        handle = os.open(folder.path, os.O_RDONLY)
    except OSError as error:
        raise MelRayError(f"Cannot use {folder} as a folder: {error.strerror}. Choose another path.") from None
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            new = False
            raise MelRayError(f"Another job is writing to {folder}. Wait for it to end, or stop it.") from None
        except OSError:
            pass  # Network file systems cannot lock a folder; there it is as on an object store.
        yield
    finally:
        os.close(handle)
        if new:
            with suppress(OSError):
                os.rmdir(folder.path)  # Only if the job failed before it wrote anything.
