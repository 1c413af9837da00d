"""Running NumPy and Numba work on Polars' number of threads."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import cache
from itertools import chain, islice
from typing import Any

import polars as pl
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController

_blas_holder = threading.RLock()


def thread_count() -> int:
    return pl.thread_pool_size()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[Callable[[], None]]:
    """Keep BLAS's threads from fighting ours.

    The limit is process-wide, and only the thread that set it can lift it, so one caller holds it
    at a time. Long work calls the function that this gives, to take over if the holder has left.
    """
    held = False
    with ExitStack() as stack:

        def take_over() -> None:
            nonlocal held
            if not held and (held := _blas_holder.acquire(blocking=False)):
                stack.callback(_blas_holder.release)
                stack.enter_context(_blas().limit(limits=1))

        take_over()
        yield take_over


def few_blas_threads(cells: int) -> AbstractContextManager[object]:
    """One BLAS thread for work on a small matrix, where waking more costs more than it saves."""
    return one_blas_thread() if cells < 1_000_000 else nullcontext()


def threaded[T, R](
    function: Callable[[T], R], items: Iterable[T], consume: Callable[[R], object]
) -> None:
    """Call `consume(function(item))` for each item, the inner call on a pool of threads.

    Results are consumed in order, so sums round alike on any number of threads, and only a few
    items are in flight, so memory stays flat.
    """
    items = iter(items)
    # Close a generator on errors too: a traceback would keep its scan, and all that is queued.
    closed = closing(items) if isinstance(items, Generator) else nullcontext()
    with closed, one_blas_thread() as keep_blas_limited:
        first = list(islice(items, 2))
        if len(first) < 2:
            for item in first:
                consume(function(item))
            return
        pending: deque[Future[R]] = deque()
        with ThreadPoolExecutor(thread_count()) as pool:
            for item in chain(drain(first), items):
                keep_blas_limited()
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * thread_count():
                    consume(pending.popleft().result())
            while pending:
                consume(pending.popleft().result())


def drain[T](items: list[T]) -> Iterator[T]:
    """Empty the list as its items are used, so that each is freed."""
    while items:
        yield items.pop(0)


def per_column[T, R](function: Callable[[T], R], columns: Sequence[T], rows: int) -> list[R]:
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
