"""Refusing random folds for rows that are a series in time."""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_fsel.core.columns import Data, IntoColumn
from polars_fsel.core.errors import DataError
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
    if source.is_text(source.target):  # How much more often than by chance neighbours agree.
        codes = rows.classes(source.target).codes
        chance = ((np.bincount(codes) / len(codes)) ** 2).sum()
        correlation = ((codes[1:] == codes[:-1]).mean() - chance) / max(1 - chance, 1e-9)
    else:
        ranks = (
            rows.column(source.target).to_physical().cast(pl.Float64).rank().to_numpy()
            - (rows.height + 1) / 2
        )
        correlation = ranks[1:] @ ranks[:-1] / max(ranks @ ranks, 1e-9)
    if correlation > max(_LEAST_CORRELATION, 3 / rows.height**0.5):
        raise DataError(
            f"the rows run in the order of {ordered[0]!r}, and neighbouring values of "
            f"{source.label(source.target)!r} are correlated ({correlation:.2f}), so random "
            f"folds would flatter a forecast. Give order_by={ordered[0]!r} to train on the "
            "past, or order_by=False for random folds"
        )


def _runs_in_order(times: pl.Series) -> bool:
    """Throughout, or for the most part, as within each unit of a panel."""
    steps = np.sign(np.diff(times.to_physical().to_numpy()))
    moves = np.count_nonzero(steps)
    return bool(moves and abs(steps.sum()) >= moves * (1 if moves < 30 else 0.55))
