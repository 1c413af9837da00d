"""Recursive feature elimination."""

import numpy as np

from polars_fsel.core.numerics import first_best
from polars_fsel.fitting.search.rules import Constraints, Path
from polars_fsel.scan.progress import progress
from polars_fsel.stats.qr import LeastSquaresProblem, UpdatableQR


def rfe_path(problem: LeastSquaresProblem, constraints: Constraints, judge: object = None) -> Path:
    """Drop the term whose part of the fit varies least, refit, and repeat."""
    qr = UpdatableQR(problem, range(len(problem.terms)))
    path = Path(stop_reason="no term is left to drop")
    path.append(qr, step=0, action="start", feature=None)
    with progress("Searching", "steps", len(problem.terms)) as advance:
        while len(terms := constraints.droppable(qr.terms)):
            if len(qr.terms) <= constraints.least:
                path.stop_reason = "reached min_features"
                break
            slopes = np.zeros(len(problem.norms))
            slopes[qr.basis] = qr.coefficients()
            parts = np.abs(slopes * problem.norms)[problem.firsts[terms]]
            for index in np.flatnonzero(problem.widths[terms] > 1):
                columns = problem.terms[terms[index]]
                parts[index] = np.linalg.norm(problem.matrix[:, columns] @ slopes[columns])
            term = int(terms[first_best(parts, problem.norms[-1])])
            qr.drop(term)
            path.append(qr, step=len(path.models), action="drop", feature=term)
            advance(1)
    return path
