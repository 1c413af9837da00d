"""A lazy frame's batches, in order, with little queued behind them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

_SETTING = "POLARS_IDEAL_MORSEL_SIZE"
_lock = threading.RLock()  # The collector may close a dropped scan while this thread holds it.
_wanted: list[int] = []


def stream(frame: pl.LazyFrame, size: int) -> Iterator[pl.DataFrame]:
    """Batches of `size` rows.

    When we are the slower side, every queue between the stages of a plan fills: a dozen chunks
    for each thread. At Polars' 100,000 rows a chunk, that is a gigabyte at 50 columns.
    """
    with _chunks_of(max(size // 10, 2048)):
        yield from frame.collect_batches(chunk_size=size, engine="streaming")


@contextmanager
def _chunks_of(rows: int) -> Iterator[None]:
    """The setting is process-wide, so the least of the running scans' holds, or the user's own."""
    with _lock:
        ours = bool(_wanted) or _SETTING not in pl.Config.state(if_set=True, env_only=True)
        if ours:
            _wanted.append(rows)
            pl.Config.set_streaming_chunk_size(min(_wanted))
    try:
        yield
    finally:
        if ours:
            with _lock:
                _wanted.remove(rows)
                pl.Config.set_streaming_chunk_size(min(_wanted, default=None))
