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
    """Benjamini and Hochberg's adjustment of the defined p-values, along the last axis."""
    order, count = np.argsort(p), np.count_nonzero(~np.isnan(p), axis=-1, keepdims=True)
    scaled = np.take_along_axis(p, order, -1) * count / np.arange(1, p.shape[-1] + 1)
    q = np.empty(p.shape)
    np.put_along_axis(q, order, np.fmin.accumulate(scaled[..., ::-1], axis=-1)[..., ::-1], -1)
    return q
