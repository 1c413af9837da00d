"""Newton's method, a pass at a time, so that many fits can share their passes.

Each pass also proves how low the deviance could go. If the step moves no row's log odds by more
than 1, the means that it predicts to first order are valid, and solve the score equations. They
are then a point of the dual problem, whose value bounds the optimum.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from polars_fsel.core.errors import DataError
from polars_fsel.core.limits import check_parameters
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.glm.likelihood import Derivatives, Likelihood, Probe

_MOST_PASSES = 500
_PATIENCE = 60  # passes
_DAMPING = 1e-13  # Of the curvature's diagonal. It keeps aliased columns from moving.
_TOLERANCE = 1e-9  # On a crude bound for the deviance's relative error, which is far smaller.
_ROUNDING = 1e-11  # In the deviance, for each unit of weight.
NEAR_FLOOR = 100  # A separated fit stalls within this multiple of its least curvature.
_FIRST_RADIUS = 100
_STUCK = 6  # rejected steps, after which a fit takes a `_Detour`
_SHRINK = 0.1
_RULED_OUT = 55  # Log odds this far below the rest leave less than the least curvature.
_SLACK = 10  # They are set lower still, so that small steps do not call for setting them again.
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


@dataclass
class _Detour:
    """Damped steps, for a fit whose classes are only just separated, or only just not.

    A row that is fitted almost perfectly has no curvature, so Newton's steps do not see it until
    they have run into it. At a tenth of the coefficients it has curvature again. Adding a multiple
    of that, as Levenberg and Marquardt add a diagonal, makes the steps go round such rows.
    """

    gradient: Array
    curvature: Array
    damping: float
    metric: Array | None = None
    """The curvature at the shrunken coefficients; None until a pass has found it."""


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

        self._pure = np.zeros(0, np.intp)
        """The places of the free levels in which some class never occurs."""
        if likelihood.has_pure_levels and prior is None:
            places = np.arange(len(self.columns)).repeat(likelihood.outputs)[free]
            self._pure = np.unique(places[likelihood.absent[self.columns[places]].any(axis=1)])
        self.point = self._ruled_out(likelihood.origin(len(self.columns)).ravel())
        self.value = likelihood.null_deviance
        """The deviance at `point`, with the prior's penalty; at first, a bound on it."""
        self.step = np.zeros(len(self.point))
        """Newton's, from `point`."""
        self.decrement = math.inf
        """The gain that the quadratic model predicts for the step."""
        self.reach = math.inf
        """The most that the step moves any row's log odds."""
        self.factor: Array | None = None
        """Of the curvature at `point`."""
        self.is_suspect = True
        """Whether the model may have aliased columns, or separate the classes."""
        self.deviance, self.bound, self.converged = self.value, 0.0, False

        # What to try next, which is the step unless that has proved too bold or too timid.
        self._direction = self.step if start is None else start.ravel() - self.point
        self._length, self._stretch, self._radius = 1.0, 4.0, math.inf
        self._passes = self._idle_passes = self._rejections = 0
        self._detour: _Detour | None = None

    @property
    def coefficients(self) -> Array:
        trusted = self.point + self.step if self.reach <= 1 else self.point
        return trusted.reshape(-1, self.likelihood.outputs)

    def _ruled_out(self, point: Array) -> Array:
        """The point, with no odds left for a class in a level that never has it.

        That can only lower the deviance, and Newton's steps would take a dozen passes to do it.
        """
        if not len(self._pure):
            return point
        coefficients = point.reshape(-1, self.likelihood.outputs).copy()
        absent = self.likelihood.absent[self.columns[self._pure]]
        effects = np.zeros(absent.shape)
        effects[:, 1:] = coefficients[self._pure]
        least = np.where(absent, np.inf, effects).min(axis=1, keepdims=True)
        too_high = absent & (effects > least - _RULED_OUT)
        effects = np.where(too_high, least - _RULED_OUT - _SLACK, effects)
        coefficients[self._pure] = effects[:, 1:] - effects[:, :1]
        return coefficients.ravel()

    def _trial(self) -> Array:
        return self._ruled_out(self.point + self._length * self._direction)

    def probe(self) -> Probe:
        trial = self._trial()
        if self._detour is not None and self._detour.metric is None:
            trial = _SHRINK * self.point
        return Probe(self.terms, trial.reshape(-1, self.likelihood.outputs))

    def take(self, found: Derivatives) -> bool:
        """Move to the probe, unless it is worse. Returns whether it has moved."""
        self._passes += 1
        if self._passes > _MOST_PASSES:
            raise not_converged()
        free, trial = self.free, self._trial()
        if self._detour is not None and self._detour.metric is None:
            self._detour.metric = found.curvature[free][:, free]
            self._steer(self._detour)
            return False
        value = found.deviance
        gradient = found.gradient[free]
        matrix = found.curvature[free][:, free]
        if self._prior is not None:
            pull = self._prior @ trial[free]
            value += float(pull @ trial[free])
            gradient, matrix = gradient - pull, matrix + self._prior
        if not value <= self.value + self._rounding + _TOLERANCE * self.value:
            self._retreat()
            return False

        moved = trial - self.point if self._length < 1 and self.decrement < math.inf else None
        self.factor = cholesky(matrix, self.least)
        step = self._solve(self.factor, gradient)
        reach = self.likelihood.reach(step[None], self.columns)[0]
        decrement = float(gradient @ step[free])
        if (
            self.decrement == math.inf
            and self._is_wild(decrement, value)
            and (trial != self.point).any()
        ):
            self._retreat()  # A start that is sure of the wrong class is slow to leave.
            return False
        self.resume(trial, value, step, decrement, reach)
        flat = self.factor.diagonal() ** 2 < 1e-8 * matrix.diagonal() + NEAR_FLOOR * self.least
        self.is_suspect = reach >= _SLOW or self.deviance == 0 or bool(flat.any())
        damping = 1e-3 if self._detour is None else self._detour.damping / 4
        self._detour = None
        if reach > 2 and not self.converged:
            if self._rejections >= _STUCK and damping > 1e-14:
                self._detour = _Detour(gradient, matrix, damping)
            else:
                if self._rejections >= _STUCK:  # The damping has died away.
                    self._rejections = 0
                self._restrain(gradient, matrix, moved)
        return True

    def _steer(self, detour: _Detour) -> None:
        assert detour.metric is not None
        factor = cholesky(detour.curvature + detour.damping * detour.metric, self.least)
        self._direction, self._length = self._solve(factor, detour.gradient), 1.0

    @staticmethod
    def _is_wild(decrement: float, value: float) -> bool:
        """Whether a step promises to gain far more than there is."""
        return decrement > 4 * value

    def _solve(self, factor: Array, gradient: Array) -> Array:
        step = np.zeros(len(self.point))
        if len(gradient):
            step[self.free] = lapack.dpotrs(factor, gradient)[0]
        return step

    def _retreat(self) -> None:
        self._rejections += 1
        if self.decrement == math.inf:  # Start again, from the empty model.
            self._length = 0.0
        elif self._detour is not None:
            self._detour.damping *= 6
            self._steer(self._detour)
        elif self._length > 1:
            self._length, self._stretch = 1.0, max(self._stretch / 8, 2)
        else:
            self._length /= 4

    def _restrain(self, gradient: Array, matrix: Array, shortened: Array | None) -> None:
        """Keep to a trust region. Near separation, some directions have almost no curvature.

        `shortened` is the last move, if it had to be.
        """
        sizes = np.repeat(self.likelihood.sizes[self.columns], self.likelihood.outputs)[self.free]
        sizes = sizes + (sizes == 0)
        if shortened is not None:
            self._radius = max(4 * float(np.linalg.norm(shortened[self.free] * sizes)), 1)
        elif self._is_wild(self.decrement, self.value) and self._radius == math.inf:
            self._radius = _FIRST_RADIUS
        else:
            self._radius *= 3
        if np.linalg.norm(self.step[self.free] * sizes) > self._radius:
            damping = np.linalg.norm(gradient / sizes) / self._radius * sizes**2
            self._direction = self._solve(cholesky(matrix, self.least + damping), gradient)
            self._length = 1.0

    def resume(
        self, point: Array, value: float, step: Array, decrement: float, reach: float
    ) -> None:
        """Go on from a point whose Newton step is known."""
        # Under separation each step adds 1 to the log odds, for ever. Longer ones arrive sooner.
        steady = 0.2 * self.decrement < decrement < 0.6 * self.decrement
        if reach >= _SLOW and self._length == 1 and steady:
            self._length, self._stretch = self._stretch, 2 * self._stretch
        else:
            self._length = (
                min(max(4 * value / decrement, 2 / reach), 1) if decrement * reach > 0 else 1
            )
        self.point, self.value, self.decrement, self.reach = point, value, decrement, reach
        self.step = self._direction = step

        self.deviance = max(value - decrement, value / 10 if reach > 1 else 0.0)
        if reach <= 1:
            self.bound = max(self.bound, value - decrement * overshoot(reach))
        # Behind perfectly fitted rows, rounding can leave a slope that is endless and all but flat.
        tolerance = _TOLERANCE if self._passes < _PATIENCE else 1000 * _TOLERANCE
        if decrement * min(reach, 1) <= tolerance * value + self._rounding:
            self._idle_passes += 1
            self.converged = reach < self._most_reach or self._idle_passes > 12
        if value < self.likelihood.separating_deviance and self._prior is None:
            self.converged, self.deviance = True, 0.0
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
