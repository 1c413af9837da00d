"""Running NumPy and Numba work on Polars' number of threads."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

import polars as pl
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

_lock, _callers = threading.Lock(), 0
_spare: threading.Thread | None = None
_meeting = threading.Barrier(2)


def thread_count() -> int:
    return pl.thread_pool_size()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS's threads from fighting ours.

    The setting is process-wide, and only the thread that changes it may restore it. So the first
    caller does both, and if others are still at work then, a spare thread holds it for them.
    """
    global _callers, _spare
    own = ExitStack()
    with _lock:
        if first := not _callers:
            own.enter_context(_blas().limit(limits=1))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            own.close()
            if first and _callers:
                _spare = threading.Thread(target=_hold_until_done, daemon=True)
                _spare.start()
                _meeting.wait()
            elif not first and not _callers and _spare is not None:
                _meeting.wait()
                _spare.join()


def _hold_until_done() -> None:
    with _blas().limit(limits=1):
        _meeting.wait()  # The limit is set.
        _meeting.wait()  # The last caller is done.


def few_blas_threads(cells: int) -> AbstractContextManager[None]:
    """One BLAS thread for work on a small matrix, where waking more costs more than it saves."""
    return one_blas_thread() if cells < 1_000_000 else nullcontext()


def threaded(
    function: Callable[[T], R], items: Iterable[T], consume: Callable[[R], object]
) -> None:
    """Call `consume(function(item))` for each item, the inner call on a pool of threads.

    Results are consumed in order, so sums round alike on any number of threads, and only a few
    items are in flight, so memory stays flat.
    """
    items = iter(items)
    first = list(islice(items, 2))
    # A traceback would keep a scan, and all that it has queued, alive.
    with one_blas_thread(), closing(items) if isinstance(items, Generator) else nullcontext():
        if len(first) < 2:
            for item in first:
                consume(function(item))
            return
        pending: deque[Future[R]] = deque()
        with ThreadPoolExecutor(thread_count()) as pool:
            for item in chain((first.pop(), first.pop())[::-1], items):
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * thread_count():
                    consume(pending.popleft().result())
            while pending:
                consume(pending.popleft().result())


def per_column(function: Callable[[T], R], columns: Sequence[T], rows: int) -> list[R]:
    """Map over columns, on threads where they are long enough to repay the handover."""
    if rows < 20_000:
        return [function(column) for column in columns]
    step = -(-500_000 // rows)
    results: list[R] = []
    threaded(
        lambda start: [function(column) for column in columns[start : start + step]],
        range(0, len(columns), step),
        results.extend,
    )
    return results
