"""Starting the fit of a set of terms, in columns that keep their digits."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_fsel.core.limits import check_parameters
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.glm.likelihood import Likelihood
from polars_fsel.fitting.models.glm.newton import Newton, advance, converge
from polars_fsel.stats.products.design import Design
from polars_fsel.stats.qr import UpdatableQR

# Variance inflations past which the plain columns' curvature is too rough to find the deviance, and
# to give standard errors.
_FRAGILE = 1e9
ROUGH = 1e6
_SAMPLE_PRIOR = 0.25  # The precision of a level's log odds, in a first guess.


class Solution(NamedTuple):
    """Where a model's likelihood is highest. Under separation some coefficients are huge."""

    terms: list[int]
    coefficients: Array
    """By (column, output), after the intercept if there is one."""
    deviance: float
    is_suspect: bool


class Attempt(NamedTuple):
    """A model's fit in progress."""

    terms: list[int]
    newton: Newton
    rotation: Array | None = None
    """From the columns of the fit to the model's, if they differ."""

    def solution(self) -> Solution:
        found = self.newton.coefficients
        found = found if self.rotation is None else self.rotation @ found
        return Solution(self.terms, found, self.newton.deviance, self.newton.is_suspect)


def is_fragile(qr: UpdatableQR, inflation: float = _FRAGILE) -> bool:
    inverse = qr.inverse()
    return bool((np.vecdot(inverse, inverse) * qr.problem.norms[qr.basis] ** 2 > inflation).any())


def fragile_additions(qr: UpdatableQR, terms: Array) -> Array:
    """Which terms have a column that the model nearly explains, but not quite."""
    problem, columns = qr.problem, qr.problem.columns(terms.tolist())
    residuals = np.linalg.norm(qr.rotated[qr.rank :, columns], axis=0)
    near = qr.independent(columns, residuals) & (
        residuals**2 * _FRAGILE < problem.norms[columns] ** 2
    )
    return (
        np.bincount(np.repeat(np.arange(len(terms)), problem.widths[terms]), near, len(terms)) > 0
    )


class Solver:
    """Fits models of one likelihood, and remembers them. Least squares tells it their ranks."""

    def __init__(self, likelihood: Likelihood, design: Design) -> None:
        self.likelihood, self.design = likelihood, design
        self.solved: dict[frozenset[int], Solution] = {}

    @cached_property
    def is_plain(self) -> bool:
        """Whether all the columns are well apart, so that no model needs its rank worked out."""
        problem = self.design.problem
        if problem.widths.sum() > min(self.design.n, 500):
            return False
        qr = problem.fit(range(len(problem.widths)))
        return not qr.aliased and not is_fragile(qr)

    def rank(self, terms: Sequence[int]) -> int:
        problem = self.design.problem
        columns = problem.widths[list(terms)].sum() if self.is_plain else problem.fit(terms).rank
        return int(columns) * self.likelihood.outputs

    def carried(self, terms: Sequence[int], coefficients: Array, onto: Sequence[int]) -> Array:
        """A model's coefficients as another's, with 0 for the terms that are new."""
        likelihood = self.likelihood
        old, new = (likelihood.columns(likelihood.model(t)) for t in (terms, onto))
        every = np.zeros((len(likelihood.sizes), likelihood.outputs))
        every[old] = coefficients.reshape(-1, likelihood.outputs)
        return np.asarray(every[new])

    def begin(self, terms: Sequence[int], start: Array | None = None) -> Attempt:
        likelihood = self.likelihood
        check_parameters(likelihood.size(terms), "a model")
        if self.is_plain or not is_fragile(qr := self.design.problem.fit(terms)):
            return Attempt(list(terms), Newton(likelihood, likelihood.model(terms), start))
        rotation = self.orthonormal(terms, qr)
        rotated = likelihood.rotated(likelihood.model(terms), rotation)
        return Attempt(list(terms), Newton(rotated, rotated.model([0])), rotation)

    def orthonormal(self, terms: Sequence[int], qr: UpdatableQR) -> Array:
        """The combinations of a model's columns that are uncorrelated, and have its span."""
        design, intercept = self.design, int(self.design.intercept)
        columns = design.problem.columns(terms)
        rotation = np.zeros((intercept + len(columns), intercept + qr.rank))
        rotation[intercept:, intercept:][qr.basis] = qr.inverse() * design.weight**0.5
        if intercept:
            rotation[0] = np.append(1, -design.means[columns] @ rotation[1:, 1:])
        return rotation

    def guess(self, terms: Sequence[int], near: Solution | None = None) -> Array | None:
        """A start, from a like model and from a sample of the rows, if there is either."""
        if near is None:
            return self._fit_sample(terms) if terms else None
        # A sample is worth fitting if a pass is a scan. It errs alike on both models.
        if self.likelihood.passes.chunks is None and (own := self._fit_sample(terms)) is not None:
            error = near.coefficients - self._fit_sample(near.terms)
            return np.asarray(own + self.carried(near.terms, error, terms))
        return self.carried(near.terms, near.coefficients, terms)

    def _fit_sample(self, terms: Sequence[int]) -> Array | None:
        if (sample := self.likelihood.passes.sample) is None:
            return None
        likelihood = copy.copy(self.likelihood)
        likelihood.passes = sample
        # A rare level often separates a sample and not the whole, and would start far off.
        model = likelihood.model(terms)
        sizes = np.repeat(likelihood.sizes[likelihood.columns(model)], likelihood.outputs)
        precision = _SAMPLE_PRIOR * likelihood.weight / likelihood.n * np.minimum(sizes, 1) ** 2
        fit = Newton(likelihood, model, prior=np.diag(precision))
        for _ in range(7):
            if fit.reach > 0.3:
                advance([fit])
        return fit.coefficients

    def keep(self, attempt: Attempt) -> Solution:
        solution = self.solved[frozenset(attempt.terms)] = attempt.solution()
        return solution

    def solve(self, terms: Sequence[int], near: Solution | None = None) -> Solution:
        """`near` is a like model, to start from."""
        if (known := self.solved.get(frozenset(terms))) is not None:
            return known._replace(
                terms=list(terms), coefficients=self.carried(known.terms, known.coefficients, terms)
            )
        attempt = self.begin(terms, self.guess(terms, near))
        converge(attempt.newton)
        return self.keep(attempt)
