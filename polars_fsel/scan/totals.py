"""Finding a last row that is the sum of the others, as a spreadsheet's often is."""

from typing import NamedTuple

import numpy as np

from polars_fsel.core.numerics import Array

TOTALS_ROWS = 100_000  # Tables this long seldom come from spreadsheets, and the sums cost time.
_TOLERANCE = 0.005  # The parts may have been rounded after they were summed.


class ColumnSums(NamedTuple):
    """For some numeric columns: the last row, and a summary of the rows before it."""

    last: Array
    sum: Array
    largest: Array
    """In absolute value."""
    nonzero: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, columns: Array) -> "ColumnSums":
        """From an array by (column, row), with NaN for gaps."""
        values = columns.astype(np.float64, copy=False)
        if np.isnan(values.sum()):
            values = np.where(np.isnan(values), 0, values)
        others = values[:, :-1]
        return cls(
            last=values[:, -1].copy(),
            sum=others.sum(axis=1),
            largest=np.maximum(others.max(axis=1, initial=0), -others.min(axis=1, initial=0)),
            nonzero=np.count_nonzero(others, axis=1),
        )

    @np.errstate(all="ignore")
    def merge(self, later: "ColumnSums") -> "ColumnSums":
        return ColumnSums(
            last=later.last,
            sum=self.sum + self.last + later.sum,
            largest=np.maximum.reduce([self.largest, np.abs(self.last), later.largest]),
            nonzero=self.nonzero + (self.last != 0) + later.nonzero,
        )

    @np.errstate(all="ignore")
    def totalled(self) -> Array:
        """Which columns end in their total; none, unless enough do to make a row of totals."""
        size, error = np.abs(self.last), np.abs(self.sum / self.last - 1)
        stands_out = size > self.largest
        doubles = size == 2 * self.largest  # 1, 2, 4, 8, … adds up too.
        # Where signs are mixed a total need not stand out, but chance does not match many digits.
        exact = (error < 1e-10) & (self.last != np.round(self.last, 3))
        found = (exact | (stands_out & ~doubles & (error < _TOLERANCE))) & (self.nonzero >= 5)
        return np.asarray(found & (found.sum() >= max(2, stands_out.sum() / 2)))
