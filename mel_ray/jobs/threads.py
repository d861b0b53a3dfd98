"""Sharing work among this process's threads. The encoder, FAISS and the compiled loops all let go of Python's lock."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from mel_ray.process import use_threads

Result = TypeVar("Result")


def in_threads(items: Iterable[Any], load: Callable[[], Callable[[Any], Result]], threads: int) -> Iterator[Result]:
    """Each thread has a function of its own from `load`. Only a few items are read ahead."""
    loaded, own = [load() for _ in range(threads)], threading.local()

    def start() -> None:
        use_threads(1)
        own.work = loaded.pop()

    pool = ThreadPoolExecutor(threads, initializer=start)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(lambda item: own.work(item), item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
