"""The exact lasso path, by least-angle regression (Efron, Hastie, Johnstone and Tibshirani)."""

from collections.abc import Iterator

import numpy as np

from polars_fsel.core.numerics import TIE, Array, first_best
from polars_fsel.fitting.search.rules import OUT_OF_ROWS, Constraints, Path
from polars_fsel.scan.progress import progress
from polars_fsel.stats.qr import LeastSquaresProblem, UpdatableQR, solve_upper


@np.errstate(all="ignore")
def lasso_path(
    problem: LeastSquaresProblem, constraints: Constraints, judge: object = None
) -> Path:
    """Each set of terms that is active along the path, refitted. `include` is not penalised.

    `alpha` is the penalty at which the set begins, for columns of norm 1.
    """
    refit, path = (
        UpdatableQR(problem, constraints.include),
        Path(stop_reason="the path is complete"),
    )
    path.append(refit, alpha=None)
    penalised = _with_references(problem, constraints.categoricals)
    term_of = np.zeros(len(penalised.norms), np.intp)
    for term, columns in enumerate(penalised.terms):
        term_of[columns] = term
    residual = UpdatableQR(penalised, constraints.include).remainder()
    with progress("Searching", "steps") as advance:
        for penalty, active in _active_sets(residual, penalised):
            terms = constraints.with_parents([*constraints.include, *term_of[active].tolist()])
            if len(terms) > constraints.most:
                path.stop_reason = f"reached max_features ({constraints.most})"
                break
            if set(terms) != set(refit.terms):
                refit.become(terms)
                if refit.rank >= constraints.df:
                    path.stop_reason = OUT_OF_ROWS
                    break
                path.append(refit, alpha=penalty)
            advance(1)
    return path


def _with_references(problem: LeastSquaresProblem, categoricals: list[int]) -> LeastSquaresProblem:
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
    scale = np.append(np.where(usable, 1 / problem.norms[:-1], 0), 1)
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

        meets = np.array([penalty - correlations, penalty + correlations]).clip(0)
        closing = np.array([1 - rates, 1 + rates])
        meets = np.where(closing > TIE, meets / closing, np.nan)
        if left is not None:  # It stands on the boundary that it is moving away from.
            meets[int(correlations[left] < 0), left] = np.nan
        meets = np.fmin(*meets)
        meets[active] = np.nan
        outside = np.flatnonzero(~np.isnan(meets))
        meets[outside[~qr.independent(outside)]] = np.nan
        crosses = -slopes[active] / direction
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
