"""Recursive feature elimination."""

import numpy as np

from polars_fsel.fitting.search.factor import Factor, Problem
from polars_fsel.fitting.search.rules import Path, Rules
from polars_fsel.numerics import first_best
from polars_fsel.progress import progress


def rfe_path(problem: Problem, rules: Rules, judge: object = None) -> Path:
    """Drop the term whose part of the fit varies least, refit, and repeat."""
    factor = Factor(problem, range(len(problem.terms)))
    path = Path(stop_reason="no term is left to drop")
    path.append(factor, step=0, action="start", feature=None)
    with progress("Searching", "steps", len(problem.terms)) as advance:
        while len(terms := rules.droppable(factor.terms)):
            if len(factor.terms) <= rules.least:
                path.stop_reason = "reached min_features"
                break
            slopes = np.zeros(len(problem.norms))
            slopes[factor.basis] = factor.coefficients()
            parts = np.abs(slopes * problem.norms)[problem.firsts[terms]]
            for index in np.flatnonzero(problem.widths[terms] > 1):
                columns = problem.terms[terms[index]]
                parts[index] = np.linalg.norm(problem.matrix[:, columns] @ slopes[columns])
            term = int(terms[first_best(parts, problem.norms[-1])])
            factor.drop(term)
            path.append(factor, step=len(path.models), action="drop", feature=term)
            advance(1)
    return path
