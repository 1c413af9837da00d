"""A fit's coefficients, in the units of the user's columns."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy import special

from polars_fsel.core.numerics import Array
from polars_fsel.results.predictor import Predictor
from polars_fsel.stats.families import Family
from polars_fsel.stats.products.design import Design
from polars_fsel.stats.products.terms import ONE, Atom, column_names, key_of, linear_map


def predictor_of(design: Design, terms: Sequence[int], estimates: Array) -> Predictor:
    """From the constant, and the slope of each of the design's columns of the terms."""
    slopes: dict[Sequence[Atom], float] = {}
    for column, slope in zip(design.problem.columns(terms), estimates[1:].tolist(), strict=True):
        # A curve repeats the columns of its line.
        slopes[design.columns[column]] = slopes.get(design.columns[column], 0) + slope
    names = {name for term in terms for name in design.terms[term]}
    names.update(design.products.spec.reads(tuple(names)))
    codings = {name: coding for name, coding in design.codings.items() if name in names}
    return Predictor(float(estimates[0]), list(slopes.items()), codings)


@np.errstate(all="ignore")
def coefficient_table(
    design: Design,
    terms: Sequence[int],
    centred: Array,
    aliased: list[int],
    family: Family,
    variance: float,
    residual_df: float,
) -> pl.DataFrame:
    """`centred` has a row for the constant, and one for each of the design's columns of the terms.

    Each row has an estimate, and then the root of its covariance, but for a factor of `variance`.
    """
    atoms = [design.columns[column] for column in design.problem.columns(terms)]
    if len(set(map(tuple, atoms))) < len(atoms):  # A curve repeats the columns of its line.
        first = {tuple(column): row for row, column in reversed(list(enumerate(atoms)))}
        kept = sorted(first.values())
        atoms, centred = [atoms[row] for row in kept], centred[[0, *(row + 1 for row in kept)]]
        aliased = [kept.index(row) for row in aliased if row in kept]
    keys = [ONE, *map(key_of, atoms)]
    index = {key: place for place, key in enumerate(keys)}
    plain = linear_map(keys, design.uncentring(), index) @ centred
    plain[1:][aliased] = np.nan
    rows = _shown_rows(design, atoms, set(aliased))
    labels = column_names([atoms[row] for row in rows], design.intercept)
    shown = [0] * design.intercept + [row + 1 for row in rows]
    slopes = plain[shown, 0]
    error = np.sqrt(np.vecdot(plain[:, 1:], plain[:, 1:])[shown] * variance)
    ratio = np.where(error > 0, slopes / error, np.nan)
    # Wald's test is the family's own, of the change in deviance that the curvature predicts.
    log_p = family.log_p(
        ratio**2 * variance, np.ones(1), np.array(variance * residual_df), np.array(residual_df)
    )
    reach = special.stdtrit(residual_df, 0.975) if residual_df < math.inf else special.ndtri(0.975)
    columns = {
        "term": pl.Series(["intercept"] * design.intercept + labels, dtype=pl.String),
        "estimate": slopes,
        "std_error": error,
        "t" if family.is_least_squares else "z": ratio,
        "p_value": np.exp(log_p),
        "lower": slopes - reach * error,
        "upper": slopes + reach * error,
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _shown_rows(design: Design, atoms: list[Sequence[Atom]], aliased: set[int]) -> list[int]:
    """Without an intercept a reference level comes last; show it first, or not if unneeded."""
    if design.intercept:
        return list(range(len(atoms)))
    references = {(n, next(iter(c.shares))) for n, c in design.codings.items() if c.shares}
    starts: dict[tuple[str, ...], int] = {}
    order = []
    for row, column in enumerate(atoms):
        start = starts.setdefault(tuple(name for name, _ in column), row)
        ordinary = references.isdisjoint(column)
        if ordinary or row not in aliased:
            order.append((start, ordinary, row))
    return [row for _, _, row in sorted(order)]
