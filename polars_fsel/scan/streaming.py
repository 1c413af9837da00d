"""Running a frame's query with little queued: for its batches, or into files."""

import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl

from polars_fsel.core.columns import Frame, unused_name

_LEAST_ROWS = 1024  # In a chunk. Below this, the cost of each column of each chunk shows.
_BUFFER_CELLS = 250_000  # For each file that is being written.
_SETTING = "POLARS_IDEAL_MORSEL_SIZE"
_lock = threading.RLock()  # The collector may close a dropped scan while this thread holds it.
_wanted: list[int] = []


@contextmanager
def stream(frame: Frame, size: int, *, is_fast: bool = False) -> Iterator[Iterator[pl.DataFrame]]:
    """Batches of `size` rows, perhaps with a spare column. Leaving the context stops the query.

    When we are the slower side, every queue of a plan fills: a dozen chunks for each thread. At
    Polars' 100,000 rows a chunk that is a gigabyte at 50 columns, so we ask for small ones.
    `is_fast` is for readers that keep up, and would have to copy small chunks together.
    """
    if isinstance(frame, pl.DataFrame):
        yield frame.iter_slices(size) if frame.height > size else iter([frame])
        return
    # Add a dummy column: a pure scan ignores the chunk size. A frame too wide for small chunks
    # would gain nothing.
    if not is_fast and size // 10 >= _LEAST_ROWS:
        frame = frame.with_columns(pl.lit(None).alias(unused_name("dummy", frame.collect_schema())))
    with _chunks_of(max(size // 10, _LEAST_ROWS)):
        query = (batch for batch in frame.collect_batches(chunk_size=size, engine="streaming"))
        with closing(query):
            yield query


@contextmanager
def _chunks_of(rows: int) -> Iterator[None]:
    with _lock:
        _wanted.append(rows)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _wanted.remove(rows)
            _apply()


def _apply() -> None:
    """Use the least size that a running scan wants, unless the user has set one."""
    if _SETTING not in os.environ:
        pl.Config.set_streaming_chunk_size(min(_wanted, default=None))
        # Polars has read the variable by now. Left in place, it would pass for the user's own
        # setting, and child processes would inherit it.
        os.environ.pop(_SETTING, None)


def write_partitions(frame: pl.LazyFrame, folder: Path, key: str) -> None:
    """Write the rows in order, as IPC files in a folder `key=value` for each value of the key."""
    rows = max(_BUFFER_CELLS // len(frame.collect_schema()), 100)
    files = pl.PartitionBy(folder, key=key, include_key=False, approximate_bytes_per_file=None)
    with _chunks_of(4 * rows):
        frame.sink_ipc(files, compression="uncompressed", record_batch_size=rows, mkdir=True)
