"""Object stores, whose requests fail now and then and are retried with back-off."""

import io
import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import pyarrow as pa
import tenacity
from pyarrow import fs as pafs

from mel_ray.errors import MelRayError, TransportError

Result = TypeVar("Result")

PATIENCE_SECONDS = 120
# Arrow reports every failure as an OSError, so only its text tells a refusal from a passing fault.
_REFUSED = re.compile(r"ACCESS_DENIED|NO_SUCH_|INVALID_|SIGNATURE|NOT_FOUND|HTTP status 4(?!08|29)|Not a regular file")


@cache
def file_system(root: str) -> tuple[pafs.FileSystem, str]:
    # A small file is then uploaded in one request, and not three.
    options = f"{'&' if '?' in root else '?'}allow_delayed_open=true" if root.startswith("s3:") else ""
    try:
        system, base = pafs.FileSystem.from_uri(root + options)
    except (pa.ArrowException, OSError) as error:
        raise MelRayError(f"Cannot open {root}: {error}. Use a local path or a URI such as s3://bucket/key.") from None
    return system, base.rstrip("/")


def _may_pass(error: BaseException) -> bool:
    return type(error) is OSError and not _REFUSED.search(str(error))


def retried(uri: object, request: Callable[[], Result]) -> Result:
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        wait=tenacity.wait_random_exponential(0.2, max=15),
        stop=tenacity.stop_after_delay(PATIENCE_SECONDS),
    )
    try:
        return retrying(request)
    except tenacity.RetryError as error:
        raise TransportError(
            f"{uri} has failed for {PATIENCE_SECONDS} s: {error.last_attempt.exception()}. "
            "Finished work is kept; run the same command when the store is back."
        ) from None


class RemoteFile(io.RawIOBase):
    """Each read is a request of its own for a range, so one that fails can be repeated."""

    def __init__(self, uri: object, system: pafs.FileSystem, path: str) -> None:
        self._uri, self._position = uri, 0
        self._file = retried(uri, lambda: system.open_input_file(path))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size())[whence]
        return self._position

    def _next(self, count: int) -> bytes:
        count = min(count, self._file.size() - self._position)
        content: bytes = retried(self._uri, lambda: self._file.read_at(count, self._position)) if count > 0 else b""
        self._position += len(content)
        return content

    def readinto(self, buffer: Any) -> int:
        content = self._next(len(buffer))
        memoryview(buffer).cast("B")[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return self._next(self._file.size())
