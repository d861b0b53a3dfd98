"""When a link job that began in the command's own process should hand its rest to workers.

Size alone cannot say: a megabyte of repeated cells takes a second, and one of raw text a minute.
"""

import os
import time
from collections.abc import Iterator
from itertools import takewhile
from typing import TypeVar

Item = TypeVar("Item")

LARGE_BYTES = 32 << 20
"""Of records. A larger job starts on workers."""
WORKERS_START_SECONDS = 25
# A few parts cannot be shared out.
_WORTHWHILE_BYTES = 512 << 10
_SECONDS_TO_JUDGE = 5


def gains_from_workers(size: float, seconds: float, core_seconds: float) -> bool:
    """For records of that size, which would take one process so long. Workers keep all cores busy."""
    saved = seconds - core_seconds / (os.cpu_count() or 1)
    return size >= LARGE_BYTES or (size >= _WORTHWHILE_BYTES and saved >= WORKERS_START_SECONDS)


class Pace:
    def __init__(self, size: int) -> None:
        self._size, self._done, self.is_too_slow = size, 0, False
        self._started = time.monotonic(), time.process_time()

    def add(self, size: int) -> None:
        self._done += size
        seconds, core_seconds = time.monotonic() - self._started[0], time.process_time() - self._started[1]
        if seconds >= _SECONDS_TO_JUDGE:
            times = (left := self._size - self._done) / self._done
            self.is_too_slow |= gains_from_workers(left, seconds * times, core_seconds * times)

    def while_quick(self, items: Iterator[Item]) -> Iterator[Item]:
        """Once the job is too slow, no further file is opened."""
        return iter(()) if self.is_too_slow else takewhile(lambda _: not self.is_too_slow, items)
