"""When a link job that began in the command's own process should hand its rest to workers.

Size alone cannot say: a megabyte of repeated cells takes a second, and one of raw text a minute.
"""

import time

LARGE_BYTES = 32 << 20
"""Of records. A larger job starts on workers."""
# Workers take up to half a minute to start, and a few parts cannot be shared out.
_WORTHWHILE_SECONDS, _WORTHWHILE_BYTES = 40, 512 << 10
_SECONDS_TO_JUDGE = 2


def gains_from_workers(size: float, seconds: float) -> bool:
    """For records of that size, which one process would link in that time."""
    return size >= LARGE_BYTES or (size >= _WORTHWHILE_BYTES and seconds >= _WORTHWHILE_SECONDS)


class Pace:
    def __init__(self, size: int) -> None:
        self._left, self._done, self._started = size, 0, time.monotonic()

    def is_too_slow_after(self, size: int) -> bool:
        self._left, self._done, seconds = self._left - size, self._done + size, time.monotonic() - self._started
        return seconds >= _SECONDS_TO_JUDGE and gains_from_workers(self._left, seconds * self._left / self._done)
