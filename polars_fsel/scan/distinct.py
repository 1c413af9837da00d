"""The distinct values of columns, up to a limit."""

from collections.abc import Mapping

import polars as pl

from polars_fsel.core.columns import without_gaps
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.reducer import ColumnReducer


class Distinct:
    """Values in order of first appearance. It stops at one more than `most`."""

    def __init__(self, values: pl.Series, most: int) -> None:
        """The values must already be distinct."""
        self.most, self._known = most, values[: most + 1]
        self._waiting: list[pl.Series] = []

    @classmethod
    def of(cls, column: pl.Series, most: int) -> Distinct:
        """The values of a column that are not missing."""
        if most < 1000 < len(column):  # Most numbers pass a small limit in their first rows.
            early = cls.of(column[:1000], most)
            if early.is_full:
                return early
        return cls(without_gaps(column).unique(maintain_order=True), most)

    @property
    def values(self) -> pl.Series:
        self._absorb()
        return self._known

    @property
    def is_full(self) -> bool:
        return len(self._known) > self.most

    def merge(self, later: Distinct) -> Distinct:
        if not self.is_full:
            self._waiting.append(later.values)
            # Waiting until there is as much again keeps the work linear in the rows.
            if sum(map(len, self._waiting)) >= min(len(self._known), self.most - len(self._known)):
                self._absorb()
        return self

    def _absorb(self) -> None:
        if self._waiting:
            merged = pl.concat([self._known, *self._waiting]).unique(maintain_order=True)
            self._known, self._waiting = merged[: self.most + 1], []


class DistinctReducer(ColumnReducer[Distinct]):
    """Each column's values that are not missing, up to one more than its limit."""

    def __init__(self, limits: Mapping[str, int], dtypes: Mapping[str, pl.DataType]) -> None:
        super().__init__(list(limits))
        self._limits, self._dtypes = limits, dtypes

    def empty_column(self, name: str) -> Distinct:
        return Distinct(pl.Series(dtype=self._dtypes[name]), self._limits[name])

    def reduce_column(self, batch: Batch, name: str) -> Distinct:
        return Distinct.of(batch.column(name), self._limits[name])

    def merge_column(self, total: Distinct, later: Distinct) -> Distinct:
        return total.merge(later)

    def is_column_settled(self, total: Distinct) -> bool:
        return total.is_full
