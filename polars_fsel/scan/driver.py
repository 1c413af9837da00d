"""The driver, which runs any reducer over batches, threads and parts."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, islice
from typing import Any

import polars as pl
import polars.selectors as cs

from polars_fsel.core.columns import Frame, present
from polars_fsel.core.errors import DataError
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.census import Census, CensusReducer
from polars_fsel.scan.parts import run_each
from polars_fsel.scan.progress import progress
from polars_fsel.scan.reducer import Reducer, Together
from polars_fsel.scan.source import Source
from polars_fsel.scan.streaming import stream
from polars_fsel.scan.threads import drain, one_blas_thread, threaded

BATCH_ROWS = 100_000  # About a Parquet row group, as Polars writes them.
BATCH_CELLS = 10_000_000
_THREADED_CELLS = 200_000  # Less work than this does not repay starting threads.


def scan[S, R](source: Source, reducer: Reducer[S, R]) -> R:
    """Reduce the source's usable rows. Only states come back from an executor."""
    offsets = part_offsets(source, reducer.needs_positions)
    with closing(each_part(source, partial(_reduce_part, reducer), offsets)) as states:
        total = next(states)
        while not reducer.is_settled(total) and (later := next(states, None)) is not None:
            total = reducer.merge(total, later)
    return reducer.finish(total)


def scan_with_census[S, R](
    source: Source,
    reducer: Reducer[S, R],
    *,
    height: int | None = None,
    for_model: bool = False,
    refuse_totals: bool = True,
) -> tuple[Census, R]:
    """A call's first scan, which takes the census too. Later ones need `source.with_census`.

    `height` and `for_model` are as for `Source.census_reducer`.
    """
    if source.census is not None:
        return source.census, scan(source, reducer)
    taker = source.census_reducer(height=height, for_model=for_model)
    # The census goes first: it codes the text on all threads, and the reducer finds that done.
    census, result = scan(source, Together(taker, reducer))
    if census.totalled and refuse_totals:
        raise DataError(census.totals_problem)
    if census.needs_rescan:
        misread = scan(source, CensusReducer(strings=census.needs_rescan)).misread
        census = replace(census, misread=census.misread | misread, needs_rescan=[])
    if not census.long_integers.keys().isdisjoint(reducer.columns):
        result = scan(source.with_census(census), reducer)
    return census, result


def each_part[R](
    source: Source, work: Callable[[Source, int], R], offsets: Sequence[int]
) -> Generator[R]:
    """`work(part, offset)` for each part, as a source of its own, on the source's executor."""
    alone = [replace(source, parts=(part,), executor=None, census=None) for part in source.parts]
    tasks = [partial(work, *arguments) for arguments in zip(alone, offsets, strict=True)]
    return run_each(tasks, source.executor)


def count_rows(source: Source) -> int:
    """All the rows, usable or not. Polars answers from memory or metadata where it can."""
    executor = None if source.is_in_memory else source.executor
    return sum(run_each([partial(_height, part) for part in source.parts], executor))


def part_offsets(source: Source, needed: bool) -> list[int]:
    """How many usable rows come before each part; zeros unless `needed`, since it costs a scan."""
    if len(source.parts) == 1 or not needed:
        return [0] * len(source.parts)
    return list(accumulate(_usable_heights(source), initial=0))[:-1]


def _usable_heights(source: Source) -> Iterator[int]:
    usable = source.map_parts(lambda part: part.lazy().filter(source.usable()))
    return run_each([partial(_height, part) for part in usable.parts], source.executor)


def _height(frame: Frame) -> int:
    if isinstance(frame, pl.DataFrame):
        return frame.height
    try:
        return int(frame.select(pl.len()).collect().item())
    except pl.exceptions.ComputeError:  # It counts in 32 bits. Any other error comes again.
        ones = pl.first().is_null().cast(pl.Int64).clip(1)
        return int(frame.select(ones.sum()).collect().item())


def _reduce_part[S](reducer: Reducer[S, Any], part: Source, offset: int) -> S:
    total = reducer.empty()

    def merge(later: S) -> None:
        nonlocal total
        total = reducer.merge(total, later)

    def tasks(batches: Iterable[Batch]) -> Iterator[Callable[[], S]]:
        for batch in batches:
            yield from reducer.tasks(batch, total)
            if reducer.is_settled(total):
                return

    with closing(_batches(part, reducer, offset)) as batches:
        first = list(islice(batches, 1))
        cells = sum(batch.height for batch in first) * len(reducer.columns)
        if cells < _THREADED_CELLS:  # The first batch may be all there is, or may settle it.
            with one_blas_thread():
                for task in tasks(drain(first)):
                    merge(task())
        if not reducer.is_settled(total):
            threaded(lambda task: task(), tasks(chain(drain(first), batches)), merge)
    return total


def _batches[S](part: Source, reducer: Reducer[S, Any], start: int) -> Generator[Batch]:
    (frame,), names = part.parts, list(dict.fromkeys([*reducer.columns, *part.required]))
    if not reducer.columns:
        return
    size, height = min(BATCH_ROWS, max(BATCH_CELLS // len(names), 2048)), None
    if isinstance(frame, pl.DataFrame):  # Slices cost no memory, and fewer cost less time.
        size, height = frame.height if reducer.whole_frames else 4 * size, frame.height
        frame = frame if frame.columns == names else frame[names]
    elif len(names) < len(part.dtypes):
        frame = frame.select(cs.by_name(names))
    with (
        stream(frame, size, is_fast=reducer.is_fast) as frames,
        progress("Scanning", "rows", height) as advance,
    ):
        for rows in frames:
            advance(rows.height)
            batch = Batch(rows if rows.columns == names else rows[names], start)
            if (usable := _usable(part, batch)) is not None:
                batch = batch.keep_usable(usable)
            if rows.height:
                yield batch
            start += batch.height


def _usable(source: Source, batch: Batch) -> Array | None:
    """Which rows are usable; None if all are."""
    if source.weights is None and source.required in ([], [source.target]):  # Spare a query.
        return None if source.target is None else present(batch.column(source.target))
    usable = batch.rows.select(source.usable()).to_series()
    return None if usable.all() else usable.to_numpy()
