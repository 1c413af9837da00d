"""The ends of a column's range, and whether it rises in every row."""

import re
from typing import NamedTuple

import numpy as np

from polars_fsel.core.columns import floats, kind_of, without_gaps
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.reducer import ColumnReducer

_MOST_CODES = 3
_LIKE_A_CODE = re.compile(r"0|-\d+|9+\d|8{2,}|7{2,}|6{3,}")


class End(NamedTuple):
    """The few least values, in order, and how often each occurs."""

    values: Array = np.zeros(0)
    repeats: Array = np.zeros(0)

    def merge(self, other: "End") -> "End":
        least, places = np.unique(np.append(self.values, other.values), return_inverse=True)
        repeats = np.bincount(places, np.append(self.repeats, other.repeats))
        return End(least[: _MOST_CODES + 1], repeats[: _MOST_CODES + 1])


def _ends(values: Array) -> tuple[End, End]:
    """The low end, and the high end of the negated values."""
    if len(values) > 2000 and len(early := np.unique(values[:1000])) > _MOST_CODES:
        # The first rows bound both ends, which spares a sort of all.
        values = values[(values <= early[_MOST_CODES]) | (values >= early[-1 - _MOST_CODES])]
    distinct, repeats = np.unique(values, return_counts=True)
    low, high = slice(_MOST_CODES + 1), slice(None, -_MOST_CODES - 2, -1)
    least = End(distinct[low].copy(), repeats[low].copy())
    return least, End(-distinct[high], repeats[high].copy())


class Extremes(NamedTuple):
    n: int = 0
    low: End = End()
    negated_high: End = End()
    rises: bool = False
    """Whether it is integers that rise in every row."""

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(np.append(self.low.values, self.negated_high.values)).all())

    def outlying_codes(self) -> tuple[list[float], int] | None:
        """Repeated values far outside the rest, such as -200 or 998 and 999, and their count."""
        for sign, end, other in (
            (1, self.low, self.negated_high),
            (-1, self.negated_high, self.low),
        ):
            if end.repeats.max(initial=0) < 2:
                continue
            for count in range(1, len(end.values)):
                codes, rest = (sign * end.values[:count]).tolist(), end.values[count]
                gap, spread = rest - end.values[count - 1], -other.values[0] - rest
                usual = all(_LIKE_A_CODE.fullmatch(f"{code + 0:.10g}") for code in codes)
                # -1 in a column that is never otherwise negative needs no distance.
                only_negatives = sign == 1 and codes[-1] < 0 <= rest and (count == 1 or gap > 1)
                is_far = gap > 3 * spread or (usual and (gap > spread / 2 or only_negatives))
                repeats = int(end.repeats[:count].sum())
                if is_far and repeats > 2 * count and spread > 0:
                    return codes, repeats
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
