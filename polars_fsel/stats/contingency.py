"""Many contingency tables at once, and the statistics of their counts."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from polars_fsel.core.numerics import Array
lazy from polars_fsel.stats.kernels import expected_information

type Counts = Any
"""A table laid flat, row after row: an array, or a sparse array of one row."""


class CountTable(NamedTuple):
    """A feature's classes by those of what it is counted against."""

    counts: Counts
    width: int
    feature_is_finite: bool = True
    other_is_finite: bool = True


class Margin:
    """The totals of one side of the tables."""

    def __init__(self, table: Array, codes: Array, counts: Array, n: Array) -> None:
        sizes = np.zeros(len(n), np.int64)
        np.maximum.at(sizes, table, codes + 1)
        slots = (np.cumsum(sizes) - sizes)[table] + codes
        totals = np.bincount(slots, counts, int(sizes.sum())).astype(np.float64)
        self.of_cell = totals[slots]
        self._n, self._table = n, np.repeat(np.arange(len(n)), sizes)[totals > 0]
        self.totals = totals[totals > 0]
        self.levels = self.sum(np.ones(len(self.totals)))

    def sum(self, values: Array) -> Array:
        return np.bincount(self._table, values, len(self._n))

    @np.errstate(all="ignore")
    def entropy(self) -> Array:
        return np.asarray(
            self.sum(self.totals * np.log(self._n[self._table] / self.totals)) / self._n
        )

    def least(self) -> Array:
        least = np.full(len(self._n), np.inf)
        np.minimum.at(least, self._table, self.totals)
        return least

    def ascending(self) -> tuple[Array, Array]:
        """The totals sorted within each table, and where each table's start."""
        starts = np.searchsorted(self._table, np.arange(len(self._n) + 1))
        return self.totals[np.lexsort((self.totals, self._table))], starts


class Contingency:
    """The cells that are not empty: which table each is in, its two codes, and its count."""

    def __init__(self, size: int, table: Array, x: Array, y: Array, counts: Array) -> None:
        self._table, self._x, self._y, self._counts = table, x, y, counts.astype(np.float64)
        self.n = np.bincount(table, self._counts, size)
        self.x, self.y = (Margin(table, codes, self._counts, self.n) for codes in (x, y))

    @classmethod
    def of(cls, tables: Sequence[CountTable], *, skip_missing: bool) -> Contingency:
        """Code 0, missing, is left out or is a class."""
        filled = [_filled_cells(table.counts) for table in tables] or [(np.zeros(0, np.int64),) * 2]
        cells, counts = map(np.concatenate, zip(*filled, strict=True))
        table = np.repeat(np.arange(len(filled)), [len(own) for own, _ in filled])
        x, y = np.divmod(cells, np.array([one.width for one in tables], np.int64)[table])
        return cls(len(tables), *_kept(table, x, y, counts, skip_missing))

    @classmethod
    def of_groups(cls, stacked: CountTable, count: int, *, skip_missing: bool) -> Contingency:
        """The same from `count` tables of one shape, laid end to end."""
        cells, counts = _filled_cells(stacked.counts)
        height = stacked.counts.shape[-1] // stacked.width // count
        table, x, y = np.unravel_index(cells, (count, height, stacked.width))
        return cls(count, *_kept(table, x, y, counts, skip_missing))

    def coarser(self, divisor: int) -> Contingency:
        """The tables with each run of `divisor` columns merged."""
        keys = np.array([self._table, self._x, self._y // divisor])
        shape = tuple(keys.max(axis=1, initial=0) + 1)
        cells, slots = np.unique(np.ravel_multi_index(tuple(keys), shape), return_inverse=True)
        table, x, y = np.unravel_index(cells, shape)
        return Contingency(len(self.n), table, x, y, np.bincount(slots, self._counts))

    @cached_property
    def _lift(self) -> Array:
        """Each cell's count over the count expected under independence."""
        return np.asarray(self._counts * self.n[self._table] / (self.x.of_cell * self.y.of_cell))

    def _sum_over_rows(self, values: Array) -> Array:
        total = np.bincount(self._table, self._counts * values, len(self.n))
        return np.where(self.n > 0, np.maximum(total, 0), np.nan)

    def information(self) -> Array:
        """Σ p(x, y) ln(p(x, y) / (p(x) p(y))), in nats."""
        return np.asarray(self._sum_over_rows(np.log(self._lift)) / self.n)

    def chi2(self) -> Array:
        """Σ (O − E)²/E, which equals Σ O (O/E − 1) and so needs no empty cell."""
        return self._sum_over_rows(self._lift - 1)

    def chance_information(self, exact_below: float = 1000.0) -> Array:
        """The mean information over all shufflings of one column.

        A series gives the share of each cell that expects more rows than `exact_below`.
        """
        expected = np.zeros(len(self.n))
        expected_information(*self.x.ascending(), *self.y.ascending(), exact_below, expected)
        return np.where((self.x.levels == 1) | (self.y.levels == 1), 0.0, expected)

    def adjusted_information(self) -> Array:
        trivial = (self.x.levels == 1) | (self.y.levels == 1)
        return np.where(trivial, 0.0, self.information() - self.chance_information())

    @np.errstate(all="ignore")
    def symmetric_uncertainty(self, chance: Array | float = 0) -> Array:
        """2 I(x; y) / (H(x) + H(y)), with `chance` taken off the information and its maximum."""
        information = self.information() - chance
        share = information / ((self.x.entropy() + self.y.entropy()) / 2 - chance)
        return np.where(information <= 0, 0.0, np.minimum(share, 1))


def _filled_cells(flat: Counts) -> tuple[Array, Array]:
    """Their positions and counts."""
    if not isinstance(flat, np.ndarray):
        return flat.indices, flat.data
    return (cells := flat.nonzero()[0]), flat[cells]


def _kept(
    table: Array, x: Array, y: Array, counts: Array, skip_missing: bool
) -> tuple[Array, Array, Array, Array]:
    kept = (x > 0) & (y > 0) if skip_missing else slice(None)
    return table[kept], x[kept], y[kept], counts[kept]
