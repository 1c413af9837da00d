"""A frame's batches, in order, with little queued behind them."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import polars as pl

from polars_fsel.columns import Frame

_SETTING = "POLARS_IDEAL_MORSEL_SIZE"
_lock = threading.RLock()  # The collector may close a dropped scan while this thread holds it.
_wanted: list[int] = []


@contextmanager
def stream(frame: Frame, size: int) -> Iterator[Iterator[pl.DataFrame]]:
    """Batches of `size` rows. Leaving the context stops the query, and frees what it has queued."""
    if isinstance(frame, pl.DataFrame):
        yield frame.iter_slices(size) if frame.height > size else iter([frame])
        return
    # When we are the slower side, every queue between the stages of a plan fills: a dozen chunks
    # for each thread. At Polars' 100,000 rows a chunk, that is a gigabyte at 50 columns.
    with _chunks_of(max(size // 10, 1024)):
        query = (batch for batch in frame.collect_batches(chunk_size=size, engine="streaming"))
        with closing(query):
            yield query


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
