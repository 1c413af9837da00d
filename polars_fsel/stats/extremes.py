"""The ends of a column's range, and whether it rises in every row."""

from typing import NamedTuple

import numpy as np

from polars_fsel.core.columns import floats, kind_of, without_gaps
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.reducer import ColumnReducer


class End(NamedTuple):
    """The least value, how often it occurs, and the next above it."""

    value: float = np.inf
    repeats: int = 0
    next: float = np.inf

    @classmethod
    def of(cls, values: Array) -> "End":
        least = values.min()
        others = values != least
        repeats = len(values) - int(np.count_nonzero(others))
        return cls(least, repeats, np.where(others, values, np.inf).min())

    def merge(self, other: "End") -> "End":
        low, high = sorted([self, other])
        if low.value == high.value:
            return End(low.value, low.repeats + high.repeats, min(low.next, high.next))
        return End(low.value, low.repeats, min(low.next, high.value))


class Extremes(NamedTuple):
    n: int = 0
    low: End = End()
    negated_high: End = End()
    rises: bool = False
    """Whether it is integers that rise in every row."""

    @property
    def is_finite(self) -> bool:
        return -np.inf not in (self.low.value, self.negated_high.value)

    def outlying_code(self) -> tuple[float, int] | None:
        """A repeated value far outside the rest, such as -200 or 9999, and its count."""
        for sign, end, other in (
            (1, self.low, self.negated_high),
            (-1, self.negated_high, self.low),
        ):
            spread = -other.value - end.next  # of the rest
            lone_negative = sign == 1 and end.value < 0 <= end.next
            if (
                end.repeats > 2
                and spread > 0
                and (end.next - end.value > spread / 2 or lone_negative)
            ):
                return sign * end.value, end.repeats
        return None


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
        return Extremes(len(values), End.of(values), End.of(-values), rises)

    def merge_column(self, total: Extremes, later: Extremes) -> Extremes:
        return Extremes(
            n=total.n + later.n,
            low=total.low.merge(later.low),
            negated_high=total.negated_high.merge(later.negated_high),
            rises=total.rises and later.rises and -total.negated_high.value < later.low.value,
        )
