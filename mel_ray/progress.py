"""Progress as log lines, which read the same in a terminal and in a cluster job's log, and stage timers."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10


class Meter:
    def __init__(self, what: str, total: int | None = None) -> None:
        self._what, self._total = what, total
        self.restart(0)

    def restart(self, done: int) -> None:
        self._started = self._logged = time.monotonic()
        self._done = self._before = done

    def add(self, count: int, note: str = "") -> None:
        self._done += count
        now = time.monotonic()
        if now - self._logged >= _SECONDS_BETWEEN_LINES:
            self._logged = now
            total = f" of {self._total:,}" if self._total else ""
            rate = (self._done - self._before) / (now - self._started)
            log.info(f"{self._done:,}{total} {self._what}, {rate:,.1f} a second{note}")


class StageTimer:
    """Seconds spent in each named stage. A stage within another counts only for the inner one."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._open: defaultdict[int, list[str]] = defaultdict(list)
        """By thread."""

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        started, stages = time.perf_counter(), self._open[threading.get_ident()]
        stages.append(stage)
        try:
            yield
        finally:
            spent = time.perf_counter() - started
            self.seconds[stages.pop()] += spent
            if stages:
                self.seconds[stages[-1]] -= spent
