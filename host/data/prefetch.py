"""Reads ahead on other threads."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_In = TypeVar("_In")
_Out = TypeVar("_Out")

_MOST_THREADS = 8


def prefetched(read: Callable[[_In], _Out], requests: Iterable[_In]) -> Generator[_Out, None, None]:
    """Maps in order, with a few results made ahead. `Executor.map` would make them all."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    pool = ThreadPoolExecutor(threads, "gradchain-data")
    ahead: deque[Future[_Out]] = deque()
    try:
        for request in requests:
            ahead.append(pool.submit(read, request))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
