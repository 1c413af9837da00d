"""Folds in time order: train on the past, and test on what follows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import numpy as np
import polars as pl

from polars_fsel.core.columns import col
from polars_fsel.core.errors import ArgumentError, DataError
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.collect import Collect
from polars_fsel.scan.driver import count_rows, scan
from polars_fsel.scan.reducer import Reducer
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import HELD_OUT, Split, Splitter

type Gap = int | str | timedelta

TIME_ORDER = "time order "  # How their rule begins.
_CUT_ROWS = 1_000_000  # Of more rows than this, a sample places the cuts.
_IN_GAP = "\0gap"  # The label of the rows just before a held-out share.


@dataclass(frozen=True, eq=False)
class TimeFolds(Splitter):
    """Cuts divide time into numbered blocks. A row at a cut belongs to the block after it."""

    column: str
    cuts: list[float]
    """In the column's physical units."""
    spans: list[list[int]]
    """For each fold, the block at which its training stops, and its test starts and stops."""
    held_out: tuple[int, int] | None = None
    """The blocks at which the fitted rows stop, and a held-out share starts."""

    starts_small = True

    @classmethod
    def of(
        cls, source: Source, column: str, folds: int, share: float | None, gap: Gap
    ) -> TimeFolds:
        """Each of the `folds`, if any, tests an equal share of the rows; one more share starts the
        training. It reads the column once, and again for a gap in rows."""
        stride = max(-(-count_rows(source) // _CUT_ROWS), 1)
        times = np.sort(_times(scan(source, Collect(source, [column], stride)), column))
        if not len(times) or times[0] == times[-1]:
            raise DataError(f"`order_by` needs rows at different times, and {column!r} has none")
        ends = partial(_training_ends, source, column, gap)
        limits: list[float] = []
        if share is not None:
            start = times.item(min(round(len(times) * (1 - share)), len(times) - 1))
            limits = [*ends([start]), start]
            times = times[times < limits[0]]
        starts = (
            np.unique(times[np.arange(1, folds + 1) * len(times) // (folds + 1)]).tolist()
            if len(times)
            else []
        )
        pairs = [
            (end, start) for end, start in zip(ends(starts), starts, strict=True) if end > times[0]
        ]
        if not len(times) or (folds and len(pairs) < 2):
            raise DataError(
                f"{column!r} has too few times to train on the past, with a gap of {gap!r}. "
                "Two folds must have rows before their gap: give a shorter one, or more `folds`"
            )

        cuts = sorted({*pair for pair in pairs}.union(limits))
        block = {cut: number for number, cut in enumerate(cuts, 1)}
        stops = [*(block[start] for _, start in pairs[1:]), len(cuts) + 1]
        spans = [
            [block[end], block[start], stop]
            for (end, start), stop in zip(pairs, stops, strict=False)
        ]
        return cls(column, cuts, spans, (block[limits[0]], block[limits[1]]) if limits else None)

    @classmethod
    def from_rule(cls, rule: str) -> TimeFolds:
        """Enough to split stored blocks."""
        return cls("", **json.loads(rule.removeprefix(TIME_ORDER)))

    @property
    def rule(self) -> str:
        return TIME_ORDER + json.dumps({"cuts": self.cuts, "spans": self.spans})

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def holds_out(self) -> bool:
        return self.held_out is not None

    @property
    def least_blocks(self) -> int:
        return len(self.cuts) + 1

    def block(self, position: pl.Expr) -> pl.Expr:
        time = col(self.column).to_physical()
        number = pl.sum_horizontal((time >= cut for cut in self.cuts), ignore_nulls=False)
        labels = [f"{block:06}" for block in range(len(self.cuts) + 1)]  # They sort as text.
        if self.held_out is not None:
            stop, start = self.held_out
            labels[stop:] = [_IN_GAP] * (start - stop) + [HELD_OUT]
        return number.replace_strict(range(len(labels)), labels, default=None)

    def label(self, block: object) -> str:
        if block is None:
            raise _gaps_in(self.column)
        return str(block)

    def splits(self, blocks: Sequence[str]) -> list[Split]:
        places = np.searchsorted(list(map(int, blocks)), self.spans).tolist()
        return [
            Split((range(end),), (range(start, stop),), str(fold))
            for fold, (end, start, stop) in enumerate(places)
            if end and start < stop
        ]


def _gaps_in(column: str) -> DataError:
    return DataError(f"the `order_by` column {column!r} has missing values; fill or filter them")


def _times(batch: Batch, column: str) -> Array:
    times = batch.column(column).to_physical()
    if times.has_nulls() or not np.isfinite(values := times.to_numpy()).all():
        raise _gaps_in(column)
    return values


def _training_ends(source: Source, column: str, gap: Gap, starts: list[float]) -> list[float]:
    """For each time at which a test starts, the time that training rows must come before."""
    if not gap or not starts:
        return starts
    if not isinstance(gap, str | timedelta):
        latest = scan(source, _LatestReducer(column, starts, gap))
        return [min(own.tolist(), default=start) for own, start in zip(latest, starts, strict=True)]
    if not (dtype := source.dtypes[column]).is_temporal():
        return [start - int(str(gap).removesuffix("i")) for start in starts]
    times = pl.Series(starts).cast(dtype)
    try:
        if dtype == pl.Date:  # A part of a day would be lost.
            times = times.cast(pl.Datetime)
        ends = times.dt.offset_by(f"-{gap}") if isinstance(gap, str) else times - gap
        if dtype == pl.Date and (times - ends < timedelta(days=1)).any():
            raise ArgumentError(
                f'a `gap` of {gap!r} is under a day, and {column!r} has dates. A month is "1mo"'
            )
        return ends.cast(dtype).to_physical().to_list()
    except pl.exceptions.PolarsError as error:
        raise ArgumentError(
            f'`gap` must be a number of rows, or a duration such as "30d"; got {gap!r}'
        ) from error


class _LatestReducer(Reducer[list[Array], list[Array]]):
    """For each of some times, the latest few times before it."""

    def __init__(self, column: str, starts: list[float], count: int) -> None:
        self.columns, self._starts, self._count = [column], starts, count

    def empty(self) -> list[Array]:
        return [np.array(self._starts)[:0]] * len(self._starts)

    def reduce(self, batch: Batch) -> list[Array]:
        times = np.sort(_times(batch, self.columns[0]))
        return [times[:stop][-self._count :] for stop in np.searchsorted(times, self._starts)]

    def merge(self, total: list[Array], later: list[Array]) -> list[Array]:
        return [
            np.sort(np.append(*pair))[-self._count :] for pair in zip(total, later, strict=True)
        ]
