"""Natural cubic splines, as a straight line and its bends."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_fsel.core.numerics import Array

DEFAULT_DF = 4


def knots_at_quantiles(values: Array, df: int) -> tuple[float, ...]:
    """The extremes, and `df` − 1 quantiles between, as R's `ns` has them; fewer for few values."""
    values = np.sort(values[np.isfinite(values)])
    distinct = values[np.diff(values, prepend=-np.inf) > 0]
    if len(distinct) <= df + 1:
        return tuple(distinct.tolist())
    for pool in (values, distinct):  # Ties can make quantiles coincide, as many zeros do.
        knots = np.interp(np.linspace(0, len(pool) - 1, df + 1), np.arange(len(pool)), pool)
        if (np.diff(knots) > 0).all():
            break
    return tuple(np.unique(knots).tolist())


class Spline:
    """A bend is the natural spline that is 1 at one inner knot, and 0 at the other knots.

    It is summed from the powers of how far x has gone through each interval. Those keep their
    digits however unevenly the knots lie, and make a plain expression.
    """

    def __init__(self, knots: Sequence[float]) -> None:
        self.knots, self.count = np.array(knots, np.float64), max(len(knots) - 2, 0)
        self._lengths = h = np.diff(self.knots)
        self._coefficients = np.zeros((3 * len(h) + 2, self.count))
        if not self.count:
            return
        heights = np.eye(len(knots))[:, 1:-1]
        rises, h = np.diff(heights, axis=0), h[:, None] / h.sum()
        # The second derivatives at the knots: 0 at the ends, and such that the slope is continuous.
        system = (
            np.diag(2 * (h[:-1] + h[1:])[:, 0]) + np.diag(h[1:-1, 0], 1) + np.diag(h[1:-1, 0], -1)
        )
        second = np.pad(np.linalg.solve(system, 6 * np.diff(rises / h, axis=0)), ((1, 1), (0, 0)))
        square, cube = h**2 * second[:-1] / 2, h**2 * np.diff(second, axis=0) / 6
        powers = np.stack([rises - square - cube, square, cube], axis=1)
        tails = (
            powers[0, 0] / self._lengths[0],
            np.array([1, 2, 3]) @ powers[-1] / self._lengths[-1],
        )
        self._coefficients = np.vstack([powers.reshape(-1, self.count), *tails])

    def bends(self, x: Array, origin: float = 0) -> Array:
        """By (bend, row), for values that are given less an origin."""
        if not self.count:
            return np.zeros((0, len(x)))
        knots, parts = self.knots - origin, np.empty((len(self._coefficients), len(x)))
        for interval, length in enumerate(self._lengths):
            through, square, cube = parts[3 * interval : 3 * interval + 3]
            np.clip((x - knots[interval]) / length, 0, 1, out=through)
            np.multiply(np.multiply(through, through, out=square), through, out=cube)
        parts[-2], parts[-1] = np.minimum(x - knots[0], 0), np.maximum(x - knots[-1], 0)
        return np.asarray(self._coefficients.T @ parts)

    def expression(self, x: pl.Expr, weights: Sequence[float]) -> pl.Expr:
        """The weighted sum of the bends."""
        *powers, below, above = (self._coefficients @ weights).tolist()
        first, last = self.knots[[0, -1]].tolist()
        total = below * (x - first).clip(upper_bound=0) + above * (x - last).clip(lower_bound=0)
        for interval, length in enumerate(self._lengths.tolist()):
            a, b, c = powers[3 * interval : 3 * interval + 3]
            through = ((x - self.knots.item(interval)) / length).clip(0, 1)
            total += through * (a + through * (b + through * c))
        return total  # type: ignore[no-any-return]
