"""Variance inflation factors."""

import numpy as np
import polars as pl

from polars_fsel.columns import NUMERIC, FrameT, IntoColumns
from polars_fsel.fitting.design import Design
from polars_fsel.fitting.rows import Rows
from polars_fsel.fitting.scan import scan_rows
from polars_fsel.fitting.search.factor import Factor, Problem
from polars_fsel.fitting.terms import Spec, Variable
from polars_fsel.numerics import Array
from polars_fsel.resolve import resolve
from polars_fsel.scores.sheet import Sheet
from polars_fsel.scores.table import Score, score_table
from polars_fsel.scores.variance import variance_score
from polars_fsel.source import Source, check_square


def vif(
    frame: FrameT, features: IntoColumns | None = None, *, group_by: IntoColumns | None = None
) -> FrameT:
    """Each numeric feature's 1 / (1 − R²) on the others, largest first; inf if they make it.

    Gaps are filled with the mean, so no row is lost, and `n` counts the values present.
    Two scans; three if the columns are nearly dependent.
    `group_by` takes a scan to find the groups, and one for each run of them that fits in memory.

    >>> df = pl.DataFrame({"a": [1, 2, 3, 4], "b": [1, 3, 2, 4]})
    >>> df.fsel.vif().select("feature", pl.col("vif").round(3)).rows()
    [('a', 2.778), ('b', 2.778)]
    """
    source = resolve(frame, None, features, kinds=NUMERIC, target_kinds=None, group_by=group_by)
    check_square(len(source.features))
    return score_table(frame, source, Score({"vif": pl.Float64}, _fill))


def _fill(source: Source) -> Sheet:
    sheet = variance_score().fill(source)
    names = [
        name for name, v in zip(source.features, sheet["variance"][:, 0], strict=True) if v > 0
    ]
    sheet["key"][:] = np.nan
    if names:
        values = inflation(Factor(collinearity(source, names), range(len(names))))
        sheet.put(names, vif=values, key=-np.log(values))
        sheet.note(names, np.isinf(values), "an exact combination of other features")
    return sheet


def collinearity(source: Source, names: list[str]) -> Problem:
    """The centred, mean-filled columns, one to a term."""
    own = Source(source.frame, source.dtypes, source.target, names)
    spec = Spec(None, {name: Variable.of(own, name) for name in names}, [(n,) for n in names])
    problem = Design(scan_rows(Rows(own, spec)), spec.terms).problem
    return Problem(problem.matrix, problem.noise, [columns[:1] for columns in problem.terms])


def inflation(factor: Factor) -> Array:
    """The VIF of each of a factor's terms, in its order."""
    values = np.full(len(factor.problem.norms), np.inf)
    inverse, aliased = factor.inverse(), np.array(factor.aliased, np.intp)
    lengths = np.linalg.norm(inverse, axis=1)
    # A column that helps to make an aliased one is itself made by the others.
    leaning = np.abs(factor.coefficients(aliased)) / lengths[:, None] > factor.tolerance(aliased)
    inflated = np.maximum((lengths * factor.problem.norms[factor.basis]) ** 2, 1)
    values[factor.basis] = np.where(leaning.any(axis=1), np.inf, inflated)
    return values[factor.problem.firsts[factor.terms]]
