"""The array type, and the rule for ties."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

EPSILON = float(np.finfo(np.float64).eps)
TIE = 1e-11  # Values closer than this, relatively, differ by rounding alone.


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


def read_only(values: Array) -> Array:
    """As contiguous Float64 that cannot be written to, so that Numba compiles for one type."""
    view = np.ascontiguousarray(values, np.float64).view()
    view.flags.writeable = False
    return view


def slices(sizes: Sequence[int] | Array) -> list[slice]:
    """The positions of each of some runs that lie end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(map(int, sizes), initial=0))]
