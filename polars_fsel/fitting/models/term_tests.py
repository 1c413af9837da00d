"""Testing each term of a model, given the others."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.numerics import Array
from polars_fsel.fitting.arguments.candidates import Candidates
from polars_fsel.fitting.models.fitter import NO_TERMS, Fit, Fitter, Moves
from polars_fsel.stats.families import Family


class TermTests(NamedTuple):
    change: Array
    """The rise in the deviance when the term is dropped."""
    df: Array
    deviance: float
    residual_df: int

    def log_p(self, family: Family, inflation: float = 1) -> Array:
        """`inflation` divides the statistics. A term that adds nothing has a p-value of 1."""
        with np.errstate(all="ignore"):
            log_p = family.log_p(
                self.change / inflation,
                self.df,
                np.array(self.deviance),
                np.array(self.residual_df),
            )
        return np.where((self.df == 0) | (self.change == 0), 0.0, log_p)


def _needing(candidates: Candidates, terms: Sequence[int]) -> dict[int, list[int]]:
    """For each term, the others that it is part of: its interactions, and its curves."""
    needing: dict[int, list[int]] = {term: [] for term in terms}
    for term in terms:
        for part in (*candidates.parents[term], candidates.lines.get(term)):
            if part in needing:
                needing[part].append(term)
    return needing


def drop_each(
    fitter: Fitter, terms: Sequence[int], wanted: Callable[[Fit, Moves], Array] | None = None
) -> TermTests:
    """A term that is part of others is tested without those, as in a type II analysis.

    A move that is left unsettled counts at its bound.
    """
    fit, needing = fitter.start(terms), _needing(fitter.candidates, terms)
    deviance = fit.deviance
    residual_df = fitter.n * fitter.family.outputs - fitter.intercept - fit.rank
    together: dict[frozenset[int], list[int]] = {}
    for place, term in enumerate(terms):
        together.setdefault(frozenset(needing[term]), []).append(place)
    change, df = np.zeros(len(terms)), np.zeros(len(terms), np.int64)
    for left_out, places in together.items():
        fit.become([term for term in terms if term not in left_out])
        moves = fit.weigh(
            np.array(terms, np.intp)[places],
            NO_TERMS,
            None if wanted is None else partial(wanted, fit),
        )
        change[places] = np.maximum(moves.bound - fit.deviance, 0)
        df[places] = fit.rank - moves.rank
    return TermTests(change, df, deviance, residual_df)


@np.errstate(all="ignore")
def term_table(fitter: Fitter, terms: Sequence[int], wald: Array | None) -> pl.DataFrame:
    """What `LinearModel.terms` is. Wald's tests, if they are given, stand in for refits."""
    family, candidates = fitter.family, fitter.candidates
    if wald is None:
        tests = drop_each(fitter, terms)
    else:  # Beside its interactions, a term's own columns test nothing of interest.
        needed = np.array(list(map(bool, _needing(candidates, terms).values())), bool)
        tests = TermTests(np.where(needed, np.nan, wald[0]), wald[1].astype(np.int64), np.nan, 0)
    name, statistic = "likelihood ratio" if wald is None else "Wald", tests.change / family.scale
    if family.is_least_squares:
        name = "F"
        statistic = tests.change / tests.df / np.divide(tests.deviance, tests.residual_df)
    elif family.scale_df < math.inf:
        name, statistic = "F" if wald is None else "Wald F", statistic / tests.df
    defined = (tests.df > 0) & ~np.isnan(statistic)
    columns = {
        "term": pl.Series([candidates.names[term] for term in terms], dtype=pl.String),
        "df": tests.df,
        "test": pl.Series([name] * len(terms), dtype=pl.String),
        "statistic": np.where(defined, statistic, np.nan),
        "p_value": np.where(defined, np.exp(tests.log_p(family)), np.nan),
    }
    return pl.DataFrame(columns, nan_to_null=True)
