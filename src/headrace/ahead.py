"""Works on the next few items in other threads. Arrow lets go of the interpreter meanwhile."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_AHEAD = 2


def ahead(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like ``map``, in order, and with only a few items in memory."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(_AHEAD, "headrace-ahead") as threads:
        for item in items:
            pending.append(threads.submit(work, item))
            if len(pending) > _AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
