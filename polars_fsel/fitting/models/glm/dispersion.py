"""Whether counts vary more than a Poisson model allows, and by how much."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.fitter import NO_TERMS, SteppingFit, gains_per_parameter, steepest
from polars_fsel.fitting.models.glm.chunks import Chunk
from polars_fsel.fitting.models.glm.solver import Solution, Solver
from polars_fsel.scan.reducer import Sums
from polars_fsel.stats.families import Family, Poisson

_CLEAR = 3.09  # The normal score of p = 0.001.
_LEAST = 1.2  # A smaller dispersion changes little, however sure it is.
_WIDEST = 1000  # columns of a full model


def _sums(family: Family, solution: Solution, terms: Array, chunk: Chunk) -> Sums:
    counts, weights, _ = chunk.observed
    loss = chunk.observed.loss(family, chunk.predict(terms, solution.coefficients))
    means = loss.variances[0] / weights
    squares = (counts - means) ** 2
    pearson = np.divide(squares, means, out=np.zeros(len(means)), where=means > 0)
    return weights @ pearson, weights @ (squares - counts), weights @ means**2


def _saturated(chunk: Chunk) -> Sums:
    counts, weights, _ = chunk.observed
    return (2 * weights @ (counts + special.gammaln(counts + 1) - special.xlogy(counts, counts)),)


def fitted_poisson(
    solver: Solver, start: Callable[[], SteppingFit], dispersion: float | str
) -> Poisson:
    """The family with its constant, and the dispersion that was given or that the rows show."""
    ((saturated,),) = solver.likelihood.passes.run([_saturated], list)
    if not isinstance(dispersion, str):
        return Poisson(saturated=saturated, dispersion=float(dispersion))
    design = solver.design
    # Weights above 1 stand for several rows each.
    rows = max(design.n, design.weight)
    terms = list(range(len(design.terms)))
    if len(design.columns) > min(rows / 2, _WIDEST):
        terms = _evident_terms(solver, start(), rows)
    estimate, score, df = _pearson(solver, terms, rows)
    if estimate > _LEAST and score > _CLEAR:
        return Poisson(saturated=saturated, dispersion=estimate, dispersion_df=df)
    return Poisson(saturated=saturated)


def _pearson(solver: Solver, terms: list[int], rows: float) -> tuple[float, float, float]:
    """Pearson's estimate, Dean and Lawless's score test of it, and the degrees of freedom."""
    likelihood, scale = solver.likelihood, rows / solver.design.weight
    work = partial(_sums, likelihood.family, solver.solve(terms), likelihood.model(terms))
    ((pearson, excess, squares),) = likelihood.passes.run([work], lambda: terms)
    df = rows - likelihood.intercept - solver.rank(terms)
    return scale * pearson / max(df, 1), excess * (scale / (2 * squares)) ** 0.5, df


def _evident_terms(solver: Solver, fit: SteppingFit, rows: float) -> list[int]:
    """In place of a full model that is too wide: add terms while one stands out from them all."""
    count = len(solver.design.terms)
    while fit.deviance and len(fit.terms) < count and fit.rank < min(rows / 4, _WIDEST):
        others = np.setdiff1d(np.arange(count), fit.terms)
        moves = fit.weigh(NO_TERMS, others, partial(steepest, fit))
        best = int(np.argmax(gains_per_parameter(fit, moves)))
        # Judged by the deviance that would be left, as an F test is.
        df = max(rows - 1 - moves.rank[best], 1)
        price = (math.log(rows) + 2 * math.log(count)) * max(moves.deviance[best] / df, 1)
        if gains_per_parameter(fit, moves)[best] < price:
            break
        fit.add(int(others[best]))
    return fit.terms
