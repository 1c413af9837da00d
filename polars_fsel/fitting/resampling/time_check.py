"""Refusing random folds for rows that are a series in time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_fsel.core.columns import Data, IntoColumn, floats
from polars_fsel.core.errors import DataError
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.collect import Collect
from polars_fsel.scan.driver import scan
from polars_fsel.scan.parts import common_schema
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source

_ROWS = 100_000  # The first so many are judged.
_LEAST_CORRELATION = 0.2


class _FirstRows(Collect):
    def __init__(self, source: Source, names: Sequence[str]) -> None:
        super().__init__(source, names)
        self.whole_frames = False

    def is_settled(self, total: list[Batch]) -> bool:
        return sum(batch.height for batch in total) >= _ROWS


def refuse_series(data: Data, target: IntoColumn, executor: Executor | None) -> None:
    """It reads no rows unless there is a column of dates."""
    dates = [
        n for n, dtype in common_schema(data).items() if isinstance(dtype, pl.Date | pl.Datetime)
    ]
    if not dates:
        return
    source = resolve(data, target, cs.by_name(dates), executor=executor)
    if not source.features or source.target is None:
        return
    rows = scan(source, _FirstRows(source, source.features)).take(slice(_ROWS))
    ordered = [name for name in source.features if _runs_in_order(rows.column(name).drop_nulls())]
    if not ordered or rows.height < 10:
        return
    correlate = _correlator(source, rows)
    for name in ordered:
        for earlier, later in _neighbours(floats(rows.column(name))):
            correlation = correlate(earlier, later)
            if correlation > max(_LEAST_CORRELATION, 3 / (len(earlier) + 1) ** 0.5):
                raise DataError(
                    f"the rows run in the order of {name!r}, and neighbouring values of "
                    f"{source.label(source.target)!r} are correlated ({correlation:.2f}), so "
                    f"random folds would flatter a forecast. Give order_by={name!r} to train on "
                    "the past, or order_by=False for random folds"
                )


def _neighbours(times: Array) -> Iterator[tuple[Array, Array]]:
    """Each row with the next; then, for a panel sorted by date, with its like on the next date."""
    rows = np.arange(len(times))
    yield rows[:-1], rows[1:]
    date = np.append(0, np.cumsum(times[1:] != times[:-1]))
    later = rows + np.bincount(date)[date]
    paired = np.append(date, -1)[later.clip(max=len(times))] == date + 1
    if paired.any():
        yield rows[paired], later[paired]


def _correlator(source: Source, rows: Batch) -> Callable[[Array, Array], float]:
    """For paired rows: the correlation of the target's ranks, or its classes' excess agreement."""
    assert source.target is not None
    if source.is_text(source.target):
        codes = rows.classes(source.target).codes
        chance = ((np.bincount(codes) / len(codes)) ** 2).sum()
        return lambda a, b: ((codes[a] == codes[b]).mean() - chance) / max(1 - chance, 1e-9)
    ranks = pl.Series(floats(rows.column(source.target))).rank().to_numpy() - (rows.height + 1) / 2
    return lambda a, b: (ranks[a] * ranks[b]).mean() / max((ranks**2).mean(), 1e-9)


def _runs_in_order(times: pl.Series) -> bool:
    """Throughout, or for the most part, as within each unit of a panel."""
    steps = np.sign(np.diff(times.to_physical().to_numpy()))
    moves = np.count_nonzero(steps)
    return bool(moves and abs(steps.sum()) >= moves * (1 if moves < 30 else 0.55))
