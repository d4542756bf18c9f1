"""Taking the results of concurrent work in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_order(futures: Iterable[Future[T]], window: Callable[[], int]) -> Generator[T, None, None]:
    """The results of lazily made futures, with at most `window()` under way."""
    pending: deque[Future[T]] = deque()
    try:
        for future in futures:
            pending.append(future)
            while pending and (len(pending) >= window() or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
