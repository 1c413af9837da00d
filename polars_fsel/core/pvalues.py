"""Tail probabilities that do not underflow, and multiple testing."""

import numpy as np
from scipy import special

from polars_fsel.core.numerics import Array

_UNDERFLOW = 1e-290


@np.errstate(all="ignore")
def f_log_p(f: Array, df1: Array | float, df2: Array | float) -> Array:
    """ln P(F > f)."""
    p = special.fdtrc(df1, df2, f)
    if not (p < _UNDERFLOW).any():
        return np.asarray(np.log(p))
    # So far out, the incomplete beta function's series is all but geometric.
    a, b, x = df2 / 2, df1 / 2, df2 / (df2 + df1 * f)
    lead = a * np.log(x) + b * np.log1p(-x) - np.log(a) - special.betaln(a, b)
    tail = lead - np.log1p(-x * (a + b) / (a + 1))
    return np.asarray(np.where(p < _UNDERFLOW, tail, np.log(p)))


@np.errstate(all="ignore")
def chi2_log_p(statistic: Array, df: Array) -> Array:
    """ln P(χ² > statistic)."""
    p = special.chdtrc(df, statistic)
    a, x = df / 2, statistic / 2
    tail = a * np.log(x) - x - special.gammaln(a) - np.log(x - a + 1)
    return np.asarray(np.where(p < _UNDERFLOW, tail, np.log(p)))


def q_values(p: Array) -> Array:
    """Benjamini and Hochberg's adjustment, over the p-values that are defined."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    q = np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q
