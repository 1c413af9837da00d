"""Least squares behind the `Fitter` interface."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polars_fsel.core.errors import ArgumentError
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.arguments.candidates import Candidates
from polars_fsel.fitting.models.coefficients import coefficient_table, predictor_of
from polars_fsel.fitting.models.constraints import Constraints
from polars_fsel.fitting.models.fitter import Branch
from polars_fsel.fitting.models.least_squares.fits import LeastSquaresFit, SteppingLeastSquaresFit
from polars_fsel.fitting.models.least_squares.lars import lars
from polars_fsel.fitting.models.least_squares.press import TrainingRows, press
from polars_fsel.fitting.models.least_squares.subsets import Region
from polars_fsel.results.model import Estimates
from polars_fsel.scan.splitters import Split
from polars_fsel.stats.families import Gaussian
from polars_fsel.stats.products.cross_products import CrossProducts
from polars_fsel.stats.products.design import Design, require_rows
from polars_fsel.stats.qr import LeastSquaresProblem, UpdatableQR


@dataclass(frozen=True, eq=False)
class LeastSquares:
    products: CrossProducts
    candidates: Candidates
    held_out: CrossProducts | None = None
    """Of other rows, with the same raw columns."""
    rows: TrainingRows | None = None
    """How to read the rows again, if the call was given any."""

    iterates = False

    @cached_property
    def family(self) -> Gaussian:
        return Gaussian(self.design.classes)

    @cached_property
    def design(self) -> Design:
        return Design(self.products, self.candidates.terms)

    @cached_property
    def _tested(self) -> LeastSquaresProblem:
        if self.held_out is None:
            return self.design.problem
        return replace(self.design.problem, held=self.design.project(self.held_out.factor))

    @property
    def n(self) -> int:
        return self.design.n

    @property
    def weight(self) -> float:
        return self.design.weight

    @property
    def intercept(self) -> int:
        return int(self.products.spec.intercept)

    @property
    def rank_limit(self) -> int:
        return self.n - self.intercept

    @property
    def informative_rows(self) -> float:
        return self.n

    @property
    def widths(self) -> Array:
        return self.design.problem.widths

    @property
    def null_deviance(self) -> float:
        return float(self.design.problem.norms[-1] ** 2)

    @property
    def blocks(self) -> list[str]:
        return list(self.products.folds)

    @property
    def held_out_size(self) -> tuple[int, float]:
        return (0, 0.0) if self.held_out is None else (self.held_out.n, self.held_out.weight)

    def on_split(self, split: Split, *, screen_again: bool = False) -> LeastSquares:
        training, candidates = self.products.pooled(split.training), self.candidates
        if screen_again:
            require_rows(training)
            candidates = replace(candidates, set_aside=training.set_aside())
        return LeastSquares(training, candidates, self.products.pooled(split.test))

    def fit(self, terms: Sequence[int]) -> LeastSquaresFit:
        return LeastSquaresFit(self._tested.fit(terms), list(terms))

    def rank_of(self, terms: Sequence[int]) -> int:
        return self.design.problem.fit(terms).rank

    def start(self, terms: Sequence[int], *, testing: bool = False) -> SteppingLeastSquaresFit:
        problem = self._tested if testing else self.design.problem
        return SteppingLeastSquaresFit(UpdatableQR(problem, terms))

    def leave_one_out_loss(self, models: Sequence[Sequence[int]]) -> Array:
        if self.rows is None:
            raise ArgumentError("`press` reads the rows, so it needs a frame; use `cv`")
        return press(self.rows, self.design, models)

    def lasso_path(self, include: Sequence[int]) -> Iterator[tuple[float, list[int]]]:
        for penalty, terms in lars(self.design.problem, include, self.design.categoricals):
            # For columns of variance 1, as scikit-learn scales it.
            yield penalty / math.sqrt(self.design.weight), terms

    def all_subsets(self, constraints: Constraints) -> Branch:
        free = [term for term in range(len(self.widths)) if term not in constraints.include]
        return Region(self.design.problem, constraints, constraints.include, free)

    def _centred(self, fit: LeastSquaresFit) -> Array:
        """The constant and the slopes, each with the root of its covariance."""
        design, qr = self.design, fit.qr
        columns = design.problem.columns(fit.terms)
        centred = np.zeros((len(columns) + 1, qr.rank + 2))
        centred[1:][qr.basis, 0], centred[1:][qr.basis, 2:] = qr.coefficients(), qr.inverse()
        if design.intercept:
            centred[0] = -design.means[columns] @ centred[1:]
            centred[0, :2] += design.target_centre + design.means[-1], design.weight**-0.5
        return centred

    def estimate(self, terms: Sequence[int]) -> tuple[LeastSquaresFit, Estimates]:
        fit = self.fit(terms)
        centred, df = self._centred(fit), self.rank_limit - fit.rank
        variance = fit.deviance / df if df else np.nan
        table = coefficient_table(
            self.design, terms, centred, fit.qr.aliased, self.family, variance, df
        )
        return fit, Estimates(table, [predictor_of(self.design, terms, centred[:, 0])], [])
