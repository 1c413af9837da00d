"""Keeping F and t tests at their level when both sides are lopsided.

Under shuffling, a correlation has a skewness of about γx·γy/√n. With rare events on both sides,
or a rare event against a long tail, that is large, and the usual p-value is far too small.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from polars_fsel.core.columns import floats, present
from polars_fsel.core.numerics import Array
from polars_fsel.core.pvalues import chi2_log_p
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.driver import scan
from polars_fsel.scan.reducer import ColumnReducer
from polars_fsel.scan.source import Source
from polars_fsel.stats.moments import CellMoments

SKEWED = 0.25  # A statistic more skewed than this would about double the false discoveries.


class _SkewnessReducer(ColumnReducer[Array]):
    """For each group: n, the mean, and the sums of squares and of cubes about it."""

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        self._groups = source.groups
        self._count = 1 if source.groups is None else len(source.groups)
        super().__init__(names, source.roles.get("group_by", []))

    def empty_column(self, name: str) -> Array:
        return np.zeros((4, self._count))

    @np.errstate(all="ignore")
    def reduce_column(self, batch: Batch, name: str) -> Array:
        values = floats(batch.column(name))
        kept = slice(None) if (has_value := present(batch.column(name))) is None else has_value
        codes: Array | int = 0
        total: Callable[[Array], Array] = partial(np.add.reduce, keepdims=True)
        if self._groups is not None:
            codes = self._groups.numbers(batch)[kept]
            total = partial(np.bincount, codes, minlength=self._count)
        n = total(np.broadcast_to(1.0, len(values := values[kept])))
        mean = total(values) / np.maximum(n, 1)
        deviations = values - mean[codes]
        squares = deviations * deviations
        return np.array([n, mean, total(squares), total(squares * deviations)])

    @np.errstate(all="ignore")
    def merge_column(self, total: Array, later: Array) -> Array:
        """Pébay's update."""
        (a_n, a_mean, a_squares, a_cubes), (b_n, b_mean, b_squares, b_cubes) = total, later
        n, gap = np.maximum(a_n + b_n, 1), b_mean - a_mean
        between = gap**2 * a_n * b_n / n
        cubes = between * gap * (a_n - b_n) / n + 3 * gap * (a_n * b_squares - b_n * a_squares) / n
        squares = a_squares + b_squares + between
        return np.array([a_n + b_n, a_mean + gap * b_n / n, squares, a_cubes + b_cubes + cubes])


@np.errstate(all="ignore")
def _skewness(source: Source, names: Sequence[str]) -> Array:
    """The size of the third standardised moment, by (column, group). One scan."""
    moments = [*scan(source, _SkewnessReducer(source, names)).values()]
    n, _, squares, cubes = np.stack(moments, axis=1)
    return np.asarray(np.abs(cubes / n / (squares / n) ** 1.5))


@dataclass
class StatisticSkewness:
    """How skewed the test statistics of features against the source's target are."""

    source: Source
    target_is_classes: bool

    @cached_property
    def of_target(self) -> Array:
        assert self.source.target is not None
        return _skewness(self.source, [self.source.target])

    @np.errstate(all="ignore")
    def of(self, names: list[str], cells: CellMoments, are_classes: bool, log_p: Array) -> Array:
        """By (feature, group). `are_classes` says if the cells are the features' own classes.

        Only a finding can be a false one, so only findings cost a scan; the rest get 0.
        """
        found = log_p < np.log(0.05)
        if not found.any():
            return np.zeros(found.shape)
        n = cells.by_group(cells.moments.n)
        of_classes = indicator_skewness(cells.smallest_class() / n)
        target = of_classes if self.target_is_classes else self.of_target
        feature = of_classes
        if not are_classes:
            found &= target >= 1
            feature, rows = np.zeros(found.shape), np.flatnonzero(found.any(axis=1))
            if len(rows):
                feature[rows] = _skewness(self.source, [names[row] for row in rows])
        return np.where(found, target * feature / np.sqrt(n), 0)


@np.errstate(all="ignore")
def indicator_skewness(share: Array) -> Array:
    return np.asarray(np.abs(1 - 2 * share) / np.sqrt(share * (1 - share)))


@np.errstate(all="ignore")
def skewed_log_p(log_p: Array, skew: Array) -> Array:
    """A two-sided ln p, read again from a gamma distribution of this skewness; never smaller."""
    z, shape = -special.ndtri_exp(log_p - np.log(2)), 4 / skew**2
    upper = chi2_log_p(2 * (shape + z * np.sqrt(shape)), 2 * shape)
    lower = np.log(special.gammainc(shape, np.maximum(shape - z * np.sqrt(shape), 0)))
    return np.asarray(np.fmax(log_p, np.logaddexp(upper, lower)))
