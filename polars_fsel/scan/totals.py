"""Finding a last row that is the sum of the others, as a spreadsheet's often is."""

from typing import NamedTuple

import numpy as np

from polars_fsel.core.numerics import Array

TOTALS_ROWS = 100_000  # Tables this long seldom come from spreadsheets, and the sums cost time.
_TOLERANCE = 0.005  # The parts may have been rounded after they were summed.


class _Summary(NamedTuple):
    sum: Array
    largest: Array
    """In absolute value."""
    nonzero: Array

    @classmethod
    def of(cls, values: Array) -> _Summary:
        largest = np.maximum(values.max(axis=1, initial=0), -values.min(axis=1, initial=0))
        return cls(values.sum(axis=1), largest, np.count_nonzero(values, axis=1))

    def merge(self, other: _Summary) -> _Summary:
        largest = np.maximum(self.largest, other.largest)
        return _Summary(self.sum + other.sum, largest, self.nonzero + other.nonzero)


class ColumnSums(NamedTuple):
    """For some numeric columns: the last usable row, and a summary of the rows on either side."""

    before: _Summary
    last: Array | None
    after: _Summary

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, columns: Array, last: int | None) -> ColumnSums:
        """From an array by (column, row), with NaN for gaps, and the last usable row's position."""
        values = columns.astype(np.float64, copy=False)
        if np.isnan(values.sum()):
            values = np.where(np.isnan(values), 0, values)
        if last is None:
            return cls(_Summary.of(values[:, :0]), None, _Summary.of(values))
        before, after = _Summary.of(values[:, :last]), _Summary.of(values[:, last + 1 :])
        return cls(before, values[:, last].copy(), after)

    @np.errstate(all="ignore")
    def merge(self, later: ColumnSums) -> ColumnSums:
        if later.last is None:
            return self._replace(after=self.after.merge(later.after))
        before = self.before.merge(self.after).merge(later.before)
        if self.last is not None:
            before = before.merge(_Summary.of(self.last[:, None]))
        return later._replace(before=before)

    @np.errstate(all="ignore")
    def totalled(self) -> Array:
        """Which columns end in their total; none, unless enough do to make a row of totals."""
        if self.last is None:
            return np.zeros(len(self.before.sum), bool)
        size, error = np.abs(self.last), np.abs(self.before.sum / self.last - 1)
        stands_out = size > self.before.largest
        doubles = size == 2 * self.before.largest  # 1, 2, 4, 8, … adds up too.
        # Where signs are mixed a total need not stand out, but chance does not match many digits.
        exact = (error < 1e-10) & (self.last != np.round(self.last, 3))
        found = (exact | (stands_out & ~doubles & (error < _TOLERANCE))) & (
            self.before.nonzero >= 5
        )
        return np.asarray(found & (found.sum() >= max(2, stands_out.sum() / 2)))
