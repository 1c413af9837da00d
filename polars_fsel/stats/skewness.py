"""Keeping F and t tests at their level when both sides are lopsided.

Under shuffling, a correlation has a skewness of about γx·γy/√n. With rare events on both sides,
or a rare event against a long tail, that is large, and the usual p-value is far too small.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from polars_fsel.core.columns import floats, without_gaps
from polars_fsel.core.numerics import Array
from polars_fsel.core.pvalues import chi2_log_p
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.driver import scan
from polars_fsel.scan.reducer import ColumnReducer
from polars_fsel.scan.source import Source

SKEWED = 0.25  # A statistic more skewed than this would about double the false discoveries.


class _CentralMoments(NamedTuple):
    n: float = 0
    mean: float = 0
    squares: float = 0
    cubes: float = 0


class SkewnessReducer(ColumnReducer[_CentralMoments]):
    def empty_column(self, name: str) -> _CentralMoments:
        return _CentralMoments()

    @np.errstate(all="ignore")
    def reduce_column(self, batch: Batch, name: str) -> _CentralMoments:
        values = floats(without_gaps(batch.column(name)))
        if not len(values):
            return _CentralMoments()
        mean = values.mean()
        deviations = values - mean
        squares = deviations * deviations
        return _CentralMoments(len(values), mean, squares.sum(), squares @ deviations)

    @np.errstate(all="ignore")
    def merge_column(self, total: _CentralMoments, later: _CentralMoments) -> _CentralMoments:
        """Pébay's update."""
        a, b = total, later
        n, gap = a.n + b.n, b.mean - a.mean
        if not a.n or not b.n:
            return a if a.n else b
        between = gap**2 * a.n * b.n / n
        cubes = between * gap * (a.n - b.n) / n + 3 * gap * (a.n * b.squares - b.n * a.squares) / n
        return _CentralMoments(
            n, a.mean + gap * b.n / n, a.squares + b.squares + between, a.cubes + b.cubes + cubes
        )


@np.errstate(all="ignore")
def skewness(source: Source, names: Sequence[str]) -> Array:
    """Each column's third standardised moment. One scan."""
    if not names:
        return np.zeros(0)
    n, _, squares, cubes = np.array([*scan(source, SkewnessReducer(names)).values()], np.float64).T
    return np.asarray(cubes / n / (squares / n) ** 1.5)


@dataclass
class StatisticSkewness:
    """How skewed the test statistics of features against the source's target are."""

    source: Source
    target_is_classes: bool

    @cached_property
    def of_target(self) -> Array:
        assert self.source.target is not None
        return np.abs(skewness(self.source, [self.source.target]))

    @np.errstate(all="ignore")
    def of(self, names: list[str], sizes: Array, are_classes: bool, log_p: Array) -> Array:
        """`sizes` has each feature's rows by class; `are_classes` says if those are its own.

        Only a finding can be a false one, so only findings cost a scan; the rest get 0.
        """
        found = log_p < np.log(0.05)
        if not found.any():
            return np.zeros(len(names))
        target = smallest_class_skewness(sizes) if self.target_is_classes else self.of_target
        if are_classes:
            feature = smallest_class_skewness(sizes)
        else:
            feature, rows = np.zeros(len(names)), np.flatnonzero(found & (target >= 1))
            feature[rows] = np.abs(skewness(self.source, [names[row] for row in rows]))
        return np.where(found, target * feature / np.sqrt(np.maximum(sizes.sum(axis=1), 1)), 0)


@np.errstate(all="ignore")
def smallest_class_skewness(sizes: Array) -> Array:
    """The skewness of the indicator of the smallest class, from each row of class sizes."""
    share = np.where(sizes > 0, sizes, np.inf).min(axis=1, initial=np.inf) / sizes.sum(axis=1)
    return np.asarray((1 - 2 * share) / np.sqrt(share * (1 - share)))


@np.errstate(all="ignore")
def skewed_log_p(log_p: Array, skew: Array) -> Array:
    """A two-sided ln p, read again from a gamma distribution of this skewness; never smaller."""
    z, shape = -special.ndtri_exp(log_p - np.log(2)), 4 / skew**2
    upper = chi2_log_p(2 * (shape + z * np.sqrt(shape)), 2 * shape)
    lower = np.log(special.gammainc(shape, np.maximum(shape - z * np.sqrt(shape), 0)))
    return np.asarray(np.fmax(log_p, np.logaddexp(upper, lower)))
