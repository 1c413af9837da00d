"""The ends of a column's range, and whether it rises in every row."""

from typing import NamedTuple

import numpy as np

from polars_fsel.core.columns import floats, kind_of, without_gaps
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.reducer import ColumnReducer

END_VALUES = 4  # Up to three codes for a gap, and the first of the rest.


class End(NamedTuple):
    """The few least values, in order, and how often each occurs."""

    values: Array = np.zeros(0)
    repeats: Array = np.zeros(0)

    def merge(self, other: End) -> End:
        least, places = np.unique(np.append(self.values, other.values), return_inverse=True)
        repeats = np.bincount(places, np.append(self.repeats, other.repeats))
        return End(least[:END_VALUES], repeats[:END_VALUES])


def _ends(values: Array) -> tuple[End, End]:
    """The low end, and the high end of the negated values."""
    if len(values) > 2000 and len(early := np.unique(values[:1000])) >= END_VALUES:
        # The first rows bound both ends, which spares a sort of all.
        values = values[(values <= early[END_VALUES - 1]) | (values >= early[-END_VALUES])]
    distinct, repeats = np.unique(values, return_counts=True)
    low, high = slice(END_VALUES), slice(None, -END_VALUES - 1, -1)
    least = End(distinct[low].copy(), repeats[low].copy())
    return least, End(-distinct[high], repeats[high].copy())


class Extremes(NamedTuple):
    n: int = 0
    low: End = End()
    negated_high: End = End()
    rises: bool = False
    """Whether it is integers that rise in every row."""


class ExtremesReducer(ColumnReducer[Extremes]):
    """For text, it only counts the values."""

    def empty_column(self, name: str) -> Extremes:
        return Extremes()

    def reduce_column(self, batch: Batch, name: str) -> Extremes:
        column = without_gaps(batch.column(name))
        if kind_of(column.dtype) == "categorical" or not len(column):
            return Extremes(len(column))
        values = floats(column)
        may_count = column.dtype.is_integer() and len(column) == batch.height
        rises = may_count and bool((values[1:] > values[:-1]).all())
        return Extremes(len(values), *_ends(values), rises)

    def merge_column(self, total: Extremes, later: Extremes) -> Extremes:
        return Extremes(
            n=total.n + later.n,
            low=total.low.merge(later.low),
            negated_high=total.negated_high.merge(later.negated_high),
            rises=total.rises
            and later.rises
            and -total.negated_high.values[0] < later.low.values[0],
        )
