"""Work beside the caller."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")

_NAME = "headrace-work"


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Under the caller's Prefect task. Unlike a pool's thread, it does not delay the exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], daemon=True, name=_NAME).start()
    return future


def is_work_left_behind() -> bool:
    return any(thread.name == _NAME for thread in threading.enumerate())
