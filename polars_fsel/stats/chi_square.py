"""The chi-square test of contingency tables, sparse ones included."""

from typing import NamedTuple

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.core.pvalues import chi2_log_p
from polars_fsel.stats.contingency import Contingency


class ChiSquareTest(NamedTuple):
    statistic: Array
    df: Array
    mean: Array
    """Of the statistic, under shuffling."""
    log_p: Array


@np.errstate(all="ignore")
def chi2_test(tables: Contingency) -> ChiSquareTest:
    df = np.where(tables.n > 0, (tables.x.levels - 1) * (tables.y.levels - 1), np.nan)
    statistic = np.where(df > 0, tables.chi2(), np.nan)
    sparse = tables.x.least() * tables.y.least() < 5 * tables.n
    mean, variance = shuffled_moments(tables)
    log_p = np.where(sparse, _matched_log_p(statistic, mean, variance), chi2_log_p(statistic, df))
    return ChiSquareTest(statistic, df, mean, log_p)


@np.errstate(all="ignore")
def shuffled_moments(tables: Contingency) -> tuple[Array, Array]:
    """The exact mean and variance of χ² over all shufflings (Haldane 1940, Dawson 1954)."""
    n, sides = tables.n, (tables.x, tables.y)
    s, t = ((n * side.sum(1 / side.totals) - side.levels**2) / (n - 2) for side in sides)
    u, v = ((side.levels - 1) * (n - side.levels) / (n - 1) for side in sides)
    mean = n * (tables.x.levels - 1) * (tables.y.levels - 1) / (n - 1)
    return mean, 2 * n / (n - 3) * (u - s) * (v - t) + n**2 / (n - 1) * s * t


def _matched_log_p(statistic: Array, mean: Array, variance: Array) -> Array:
    """The tail of a χ² distribution that is stretched or moved to this mean and variance.

    It is never squeezed. Classes of a row or two add to the mean but not to the spread, and
    squeezing would thin the tail that the other classes give.
    """
    scale = np.maximum(variance / (2 * mean), 1)
    df = variance / (2 * scale**2)
    matched = np.maximum(df + (statistic - mean) / scale, 0)
    # With no variance every shuffling gives the same statistic, so it is no evidence.
    varies = np.isfinite(variance) & (variance > 1e-9 * mean)
    return np.where(varies, chi2_log_p(matched, df), 0 * statistic)
