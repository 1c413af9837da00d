"""The lasso of a generalised linear model, on a grid of penalties, by proximal Newton steps.

It minimises the deviance over twice the total weight, plus the penalty times the sum of the
standardised slopes' sizes. With several classes, a slope's size is its length over all of them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from polars_fsel.core.limits import check_parameters
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.glm.likelihood import Probe
from polars_fsel.fitting.models.glm.newton import cholesky, not_converged
from polars_fsel.fitting.models.glm.penalised import minimise
from polars_fsel.fitting.models.glm.solver import Solver
from polars_fsel.fitting.models.least_squares.lars import with_references
from polars_fsel.stats.qr import solve_upper

_GRID = 100
_LEAP = 7  # points of the grid, which about halve the penalty
_STRONG = 0.8  # A term is kept at hand once its gradient is this share of the penalty.
_ACCURACY = 1e-4  # Of the optimality conditions, as a share of the penalty.
_MOST_PASSES = 100  # for one penalty


class LassoPoint(NamedTuple):
    penalty: float
    terms: list[int]
    """Those at hand."""
    coefficients: Array
    active: list[int]
    """The penalised terms that are not 0, the strongest first."""
    deviance: float


def lasso_points(solver: Solver, include: Sequence[int]) -> Iterator[LassoPoint]:
    """A penalty costs a pass or two, so it leaps over those at which no term enters or leaves."""
    path = _Path(solver, list(include))
    top, design = path.outside_strengths().max(initial=0), solver.design
    grid = top * np.geomspace(1, 1e-2 if design.n < len(design.columns) else 1e-4, _GRID)
    index, leap_from = 0, 1
    active: set[int] = set()
    while index < _GRID - 1 and top > 1e-10:
        far = min(index + _LEAP, _GRID - 1)
        leaps = index >= leap_from and path.expects(grid[far]) == active
        point = path.solve(grid[far] if leaps else grid[index + 1])
        if leaps and set(point.active) != active:  # Go back, and find where it changed.
            leap_from = far
            continue
        yield point
        index, active = far if leaps else index + 1, set(point.active)
        every_term = len(active) + len(include) == len(design.terms)
        if every_term or point.deviance < 1e-3 * solver.likelihood.null_deviance:
            return


class _Path:
    """The slopes are of standardised columns, one for every level, on orthonormal contrasts."""

    def __init__(self, solver: Solver, include: list[int]) -> None:
        self._solver, self._likelihood, self._include = solver, solver.likelihood, include
        design, outputs = solver.design, solver.likelihood.outputs
        penalised = with_references(design.problem, design.categoricals)
        self._own = penalised.terms
        usable = penalised.norms[:-1] > penalised.noise[:-1]
        scale = np.divide(
            design.weight**0.5, penalised.norms[:-1], out=np.zeros(len(usable)), where=usable
        )
        # From these columns to the likelihood's. A reference level is 1 less the other levels.
        count = len(design.columns)
        pairs = [(c, c) for c in range(count)]
        pairs += [
            (c, own[-1]) for own in self._own if len(own) and own[-1] >= count for c in own[:-1]
        ]
        rows, columns = np.array(pairs, np.intp).reshape(-1, 2).T
        self._map = sparse.csc_array((scale[columns], (rows, columns)), (count + 1, len(scale)))
        self._term_of = np.zeros(len(scale), np.intp)
        for term, own in enumerate(self._own):
            self._term_of[own] = term
        effects = linalg.helmert(outputs + 1).T
        self._contrasts = effects[1:] - effects[0] if outputs > 1 else np.ones((1, 1))
        self._unit = (
            (self._likelihood.totals[-1] / design.weight) ** 0.5
            if not self._likelihood.family.classes
            else 0.5
        )

        self._terms, self._slopes = include[:], np.zeros((len(scale), outputs))
        self._fixed = solver.solve(include).coefficients
        self._evaluate(self._fixed, self._slopes)

    def _coefficients(self, fixed: Array, slopes: Array) -> Array:
        likelihood = self._likelihood
        every = self._map @ slopes @ self._contrasts.T
        every[likelihood.columns(likelihood.model(self._include))] = fixed
        return np.asarray(every[likelihood.columns(likelihood.model(self._terms))])

    def _evaluate(self, fixed: Array, slopes: Array) -> None:
        likelihood = self._likelihood
        others = np.setdiff1d(np.arange(len(self._own)), self._terms)
        probe = Probe(likelihood.model(self._terms), self._coefficients(fixed, slopes), others)
        check_parameters(probe.coefficients.size, "a model on the lasso's path")
        self._fixed, self._slopes, self._others = fixed, slopes, others
        self._found = next(likelihood.evaluate([probe]))

    def outside_strengths(self) -> Array:
        """For each term, the penalty below which it would leave 0; or 0 for a term at hand."""
        likelihood = self._likelihood
        gradient = np.zeros((len(likelihood.sizes), likelihood.outputs))
        gradient[likelihood.columns(self._others)] = self._found.other_gradient.reshape(
            -1, likelihood.outputs
        )
        lengths = np.linalg.norm(self._map.T @ gradient @ self._contrasts, axis=1)
        strengths = np.zeros(len(self._own))
        np.maximum.at(strengths, self._term_of, lengths / self._solver.design.weight)
        return strengths

    def _objective(self, penalty: float) -> float:
        size = np.linalg.norm(self._slopes, axis=1).sum()
        return float(self._found.deviance / (2 * self._solver.design.weight) + penalty * size)

    def expects(self, penalty: float) -> set[int]:
        """The terms that the last pass suggests would be active."""
        slopes = self._minimise_quadratic(penalty)[1]
        entering = np.flatnonzero(self.outside_strengths() > penalty)
        return {*self._term_of[slopes.any(axis=1)].tolist(), *entering.tolist()}

    def solve(self, penalty: float) -> LassoPoint:
        likelihood, weight = self._likelihood, self._solver.design.weight
        for _ in range(_MOST_PASSES):
            fixed, slopes = self._minimise_quadratic(penalty)
            coefficients, strengths = self._coefficients(fixed, slopes), self.outside_strengths()
            step = (coefficients - self._coefficients(self._fixed, self._slopes)).ravel()
            energy = abs(step @ self._found.curvature @ step)
            # The step can change no gradient by more than this, and the quadratic model is off
            # by a share of that which is at most its reach.
            drift = self._unit * (energy / weight) ** 0.5
            columns = likelihood.columns(likelihood.model(self._terms))
            (reach,) = likelihood.reach(step[None], columns)
            slack = _ACCURACY * penalty
            if (
                drift * min(reach / 4, 1) <= slack
                and strengths.max(initial=0) + drift <= penalty + slack
            ):
                deviance = self._found.deviance - 2 * self._found.gradient @ step + energy
                sizes = np.bincount(self._term_of, np.linalg.norm(slopes, axis=1), len(self._own))
                active = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
                return LassoPoint(penalty, self._terms[:], coefficients, active, deviance)
            self._terms += np.flatnonzero(strengths > _STRONG * penalty).tolist()
            self._descend(fixed, slopes, penalty)
        raise not_converged()

    def _descend(self, fixed: Array, slopes: Array, penalty: float) -> None:
        """Move to this point, or as far toward it as lowers the objective."""
        before, start = self._objective(penalty), (self._fixed, self._slopes)
        for share in 0.3 ** np.arange(20):
            pairs = zip(start, (fixed, slopes), strict=True)
            self._evaluate(*(old + share * (new - old) for old, new in pairs))
            if self._objective(penalty) <= before * (1 + 1e-10):
                return

    def _minimise_quadratic(self, penalty: float) -> tuple[Array, Array]:
        likelihood, found, split = self._likelihood, self._found, self._fixed.size
        columns = likelihood.columns(likelihood.model(self._terms))
        at_hand = np.flatnonzero(np.isin(self._term_of, self._terms[len(self._include) :]))
        # Solve for the unpenalised parameters in terms of the others.
        least = np.repeat(
            likelihood.least_curvature[columns[: len(self._fixed)]], likelihood.outputs
        )
        factor = cholesky(found.curvature[:split, :split], least)
        across = solve_upper(factor, found.curvature[:split, split:], transposed=True)
        own = solve_upper(factor, found.gradient[:split], transposed=True)
        matrix = found.curvature[split:, split:] - across.T @ across
        gradient = found.gradient[split:] - own @ across

        change = np.kron(
            self._map[:, at_hand].toarray()[columns[len(self._fixed) :]], self._contrasts
        )
        weight, slopes = self._solver.design.weight, self._slopes.copy()
        moved = slopes[at_hand]
        matrix = change.T @ matrix @ change / weight
        minimise(matrix, gradient @ change / weight, moved, penalty, _ACCURACY)
        step = change @ (moved - slopes[at_hand]).ravel()
        slopes[at_hand] = moved
        fixed_step = solve_upper(factor, own - across @ step)
        return self._fixed + fixed_step.reshape(self._fixed.shape), slopes
