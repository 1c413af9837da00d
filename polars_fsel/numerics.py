"""Tail probabilities that do not underflow, and the rule for ties."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array: TypeAlias = NDArray[Any]

EPSILON = float(np.finfo(np.float64).eps)
TIE = 1e-11  # Values closer than this, relatively, differ by rounding alone.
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


def margin(value: float, scale: float) -> float:
    """How far from `value` is still a tie. Values smaller than `scale` round as it does."""
    return TIE * max(abs(value) if math.isfinite(value) else 0, scale)


@np.errstate(invalid="ignore")
def best_first(keys: Array, scale: float = 1) -> Array:
    """Positions in ascending order along the last axis: ties keep their order, NaN comes last."""
    order = np.argsort(keys, axis=-1, kind="stable")
    ordered = np.take_along_axis(keys, order, axis=-1)
    gap = np.diff(ordered, axis=-1, prepend=ordered[..., :1])
    margins = TIE * np.maximum(np.where(np.isfinite(ordered), np.abs(ordered), 0), scale)
    tier = np.cumsum((gap > margins) | np.isnan(ordered), axis=-1)
    return np.asarray(np.sort(tier * keys.shape[-1] + order, axis=-1) % max(keys.shape[-1], 1))


def first_best(keys: Array, scale: float = 1) -> int | None:
    """The first position that ties for the least key; None if all are NaN."""
    least = np.fmin.reduce(keys, initial=np.nan)
    return None if math.isnan(least) else int((keys <= least + margin(least, scale)).argmax())
