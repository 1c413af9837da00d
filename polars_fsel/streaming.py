"""A lazy frame's batches, in order, without letting Polars run far ahead."""

import threading
from collections.abc import Iterator

import polars as pl

_AHEAD = 3  # batches


def stream(frame: pl.LazyFrame, size: int) -> Iterator[pl.DataFrame]:
    """Left alone, Polars fills every queue of its plan for a slow reader: over a gigabyte."""
    turn, backlog, busy = threading.Condition(), 0, False

    def hold_back(batch: pl.DataFrame) -> pl.DataFrame:
        nonlocal backlog
        with turn:
            # Never while the reader waits, and never for long, so that this cannot deadlock.
            turn.wait_for(lambda: not busy or backlog < _AHEAD * size, timeout=1)
            backlog += batch.height
        return batch

    def report(taken: int, working: bool) -> None:
        nonlocal backlog, busy
        with turn:
            backlog, busy = backlog - taken, working
            turn.notify_all()

    paced = frame.map_batches(hold_back, streamable=True, validate_output_schema=False)
    try:
        for batch in paced.collect_batches(chunk_size=size, engine="streaming"):
            report(batch.height, True)
            yield batch
            report(0, False)
    finally:
        report(0, False)
