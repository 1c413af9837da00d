"""Newton's method, a pass at a time, so that many fits can share their passes.

Each pass also proves how low the deviance could go. If the step moves no row's log odds by more
than 1, the means that it predicts to first order are valid, and solve the score equations. They
are then a point of the dual problem, whose value bounds the optimum.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from polars_fsel.core.errors import DataError
from polars_fsel.core.limits import check_parameters
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.glm.likelihood import Derivatives, Likelihood, Probe

_MOST_PASSES = 300
_DAMPING = 1e-13  # Of the curvature's diagonal. It keeps aliased columns from moving.
_TOLERANCE = 1e-9  # On a crude bound for the deviance's relative error, which is far smaller.
_ROUNDING = 1e-11  # In the deviance, for each unit of weight.
_SLOW = 0.5  # A step of this reach is not yet converging fast, as under separation it never will.


def overshoot(reach: Any) -> Any:
    """The most that a step's true gain can be, over the quadratic model's, for a reach up to 1."""
    return 1 + reach / 3 + 2 * reach**2 / 3


def cholesky(matrix: Array, least: Array) -> Array:
    """The upper factor of a curvature, which may be singular, with a little added to it."""
    damping, size = _DAMPING, len(matrix)
    while size:
        damped = matrix.copy()
        damped.ravel()[:: size + 1] += damping * matrix.diagonal() + least
        factor, failed = lapack.dpotrf(damped.T, overwrite_a=True)
        if not failed:
            return np.asarray(factor)
        if (damping := 10 * damping) > 1:
            raise not_converged()
    return matrix


def not_converged() -> DataError:
    return DataError(
        "the fit did not converge. Look for extreme values in the features, weights or exposure"
    )


class Newton:
    """One model's fit in progress: evaluate `probe()`, `take` the result, and repeat."""

    def __init__(
        self,
        likelihood: Likelihood,
        terms: Array,
        start: Array | None = None,
        *,
        free: Array | slice = slice(None),
        prior: Array | None = None,
        most_reach: float = _SLOW,
    ) -> None:
        """Only the `free` parameters move. `prior` is their precision, about 0.

        A lower `most_reach` is for when the coefficients and the curvature are wanted too.
        """
        self.likelihood, self.terms, self.columns = likelihood, terms, likelihood.columns(terms)
        check_parameters(len(self.columns) * likelihood.outputs, "a model")
        self.free, self._prior, self._most_reach = free, prior, most_reach
        self.least = np.repeat(likelihood.least_curvature[self.columns], likelihood.outputs)[free]
        self._rounding = _ROUNDING * likelihood.weight
        self.point = likelihood.origin(len(self.columns)).ravel()
        self.value = likelihood.null_deviance
        """The deviance at `point`, with the prior's penalty."""
        self.step = np.zeros(len(self.point)) if start is None else start.ravel() - self.point
        self.decrement = self.reach = math.inf
        self.factor: Array | None = None
        """Of the curvature at `point`."""
        self.is_suspect = True
        """Whether it may have aliased columns, or separate the classes."""
        self.deviance, self.bound, self.converged = self.value, 0.0, False
        self._length, self._stretch, self._passes, self._idle = 1.0, 4.0, 0, 0

    @property
    def coefficients(self) -> Array:
        return (self.point + min(self._length, 1) * self.step).reshape(-1, self.likelihood.outputs)

    def probe(self) -> Probe:
        trial = self.point + self._length * self.step
        return Probe(self.terms, trial.reshape(-1, self.likelihood.outputs))

    def take(self, found: Derivatives) -> bool:
        """Move to the probe, unless it is worse. Returns whether it has moved."""
        self._passes += 1
        if self._passes > _MOST_PASSES:
            raise not_converged()
        free, trial = self.free, self.point + self._length * self.step
        value, gradient, matrix = (
            found.deviance,
            found.gradient[free],
            found.curvature[free][:, free],
        )
        if self._prior is not None:
            pull = self._prior @ trial[free]
            value, gradient, matrix = (
                value + float(pull @ trial[free]),
                gradient - pull,
                matrix + self._prior,
            )
        if not value <= self.value + self._rounding + _TOLERANCE * self.value:
            self._retreat()
            return False

        self.factor, step = cholesky(matrix, self.least), np.zeros(len(trial))
        if len(gradient):
            step[free] = lapack.dpotrs(self.factor, gradient)[0]
        diagonal = matrix.diagonal()
        flat = (self.factor.diagonal() ** 2 < 1e-8 * diagonal) | (diagonal < self.least)
        reach = self.likelihood.reach(step[None], self.columns)[0]
        self.resume(trial, value, step, float(gradient @ step[free]), reach)
        self.is_suspect = reach >= _SLOW or bool(flat.any())
        return True

    def _retreat(self) -> None:
        if math.isinf(self.decrement):  # The start was worse than the empty model.
            self._length = 0.0
        elif self._length > 1:
            self._length, self._stretch = 1.0, max(self._stretch / 8, 2)
        else:
            self._length /= 3

    def resume(
        self, point: Array, value: float, step: Array, decrement: float, reach: float
    ) -> None:
        """Go on from a point whose Newton step is known. `decrement` is its predicted gain."""
        # Under separation each step adds 1 to the log odds, for ever. Longer ones arrive sooner.
        crawling = (
            reach >= _SLOW
            and self._length == 1
            and 0.2 < decrement / max(self.decrement, 1e-300) < 1
        )
        self.point, self.value, self.step, self.decrement, self.reach = (
            point,
            value,
            step,
            decrement,
            reach,
        )
        self._length = 1.0
        if crawling:
            self._length, self._stretch = self._stretch, 2 * self._stretch
        elif decrement > 4 * value and reach > 2:  # No step can gain more than there is.
            self._length = max(4 * value / decrement, 2 / reach)

        self.deviance = max(value - decrement, value / 10 if reach > 1 else 0.0)
        if reach <= 1:
            self.bound = max(self.bound, value - decrement * overshoot(reach))
        if decrement * min(reach, 1) <= _TOLERANCE * value + self._rounding:
            self._idle += 1
            self.converged = reach < self._most_reach or self._idle > 12
        if self.converged:
            self.deviance = self.bound = self.deviance * (self.deviance > 10 * self._rounding)
        self.bound = min(self.bound, self.deviance)


def advance(fits: Sequence[Newton], *, keep_factors: bool = False) -> None:
    """One step of each fit. Those of one likelihood share a pass."""
    for likelihood in dict.fromkeys(fit.likelihood for fit in fits):
        own = [fit for fit in fits if fit.likelihood is likelihood]
        for fit, found in zip(own, likelihood.evaluate([fit.probe() for fit in own]), strict=True):
            fit.take(found)
            if not keep_factors:
                fit.factor = None


def converge(fit: Newton) -> Newton:
    while not fit.converged:
        advance([fit], keep_factors=True)
    return fit
