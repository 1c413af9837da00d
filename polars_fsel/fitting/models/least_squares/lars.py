"""The exact lasso path, by least-angle regression (Efron, Hastie, Johnstone and Tibshirani)."""

from collections.abc import Iterator, Sequence

import numpy as np

from polars_fsel.core.numerics import TIE, Array, first_best
from polars_fsel.stats.qr import LeastSquaresProblem, UpdatableQR, solve_upper


def lars(
    problem: LeastSquaresProblem, include: Sequence[int], categoricals: list[int]
) -> Iterator[tuple[float, list[int]]]:
    """Each knot's penalty, for columns of norm 1, and the term of each column active from there.

    `categoricals` are the terms that leave out a reference level.
    """
    penalised = with_references(problem, categoricals)
    term_of = np.zeros(len(penalised.norms), np.intp)
    for term, columns in enumerate(penalised.terms):
        term_of[columns] = term
    residual = UpdatableQR(penalised, include).remainder()
    for penalty, active in _active_sets(residual, penalised):
        yield penalty, term_of[active].tolist()


def with_references(problem: LeastSquaresProblem, categoricals: list[int]) -> LeastSquaresProblem:
    """A column for every level, so that the path does not depend on which is the reference."""
    terms, wide = problem.terms[:], [term for term in categoricals if problem.widths[term] > 1]
    for column, term in enumerate(wide, len(problem.norms) - 1):
        terms[term] = np.append(terms[term], column)

    def extended(array: Array) -> Array:
        sums = [array[..., problem.terms[term]].sum(axis=-1, keepdims=True) for term in wide]
        return np.concatenate([array[..., :-1], *sums, array[..., -1:]], axis=-1)

    return (
        LeastSquaresProblem(extended(problem.matrix), extended(problem.noise), terms)
        if wide
        else problem
    )


def _active_sets(
    residual: LeastSquaresProblem, problem: LeastSquaresProblem
) -> Iterator[tuple[float, list[int]]]:
    columns = np.arange(len(problem.norms) - 1)
    usable = residual.norms[:-1] > residual.noise[:-1]
    scale = np.append(np.divide(1, problem.norms[:-1], out=np.zeros(len(columns)), where=usable), 1)
    singles = LeastSquaresProblem(
        residual.matrix * scale, residual.noise * scale, list(columns[:, None])
    )
    qr, slopes = UpdatableQR(singles), np.zeros(len(columns))
    correlations = singles.matrix[:, -1] @ singles.matrix[:, :-1]
    penalty = float(np.abs(correlations).max(initial=0))
    end = max(TIE * penalty, singles.noise[-1])
    entering, left = first_best(-np.abs(correlations), 0), None
    while penalty > end:
        if entering is not None:
            qr.add([entering])
        active = qr.basis[:]
        yield penalty, active

        # Move so that the active correlations fall together, at rate 1.
        triangle = qr.triangle()
        equiangular = solve_upper(triangle, np.sign(correlations[active]), transposed=True)
        direction = solve_upper(triangle, equiangular)
        rates = equiangular @ qr.rotated[: qr.rank, :-1]

        # How far until each other column's correlation meets the penalty, from below or above.
        meets = np.array([penalty - correlations, penalty + correlations]).clip(0)
        closing = np.array([1 - rates, 1 + rates])
        meets /= np.where(closing > TIE, closing, np.nan)
        if left is not None:  # It stands on the boundary that it is moving away from.
            meets[int(correlations[left] < 0), left] = np.nan
        meets = np.fmin(*meets)
        meets[active] = np.nan
        outside = np.flatnonzero(~np.isnan(meets))
        meets[outside[~qr.independent(outside)]] = np.nan
        # And how far until each active slope crosses zero.
        crosses = -slopes[active] / np.where(direction == 0, np.nan, direction)
        crosses[~(crosses > 0)] = np.nan

        entering, leaving = first_best(meets, penalty), first_best(crosses, penalty)
        step, left = penalty if entering is None else meets[entering], None
        if leaving is not None and crosses[leaving] < step:
            step, left, entering = crosses[leaving], active[leaving], None
        slopes[active] += step * direction
        correlations -= step * rates
        penalty -= float(step)
        if left is not None:
            slopes[left] = 0
            qr.drop(left)
