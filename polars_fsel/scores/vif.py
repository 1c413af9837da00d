"""Variance inflation factors."""

import numpy as np
import polars as pl

from polars_fsel.core.columns import NUMERIC, FrameT, IntoColumns
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.products import scan_rows
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source, check_square
from polars_fsel.scores.variance import variance_score
from polars_fsel.stats.products.design import Design
from polars_fsel.stats.products.encoder import Rows
from polars_fsel.stats.products.terms import ModelSpec, Variable
from polars_fsel.stats.qr import LeastSquaresProblem, UpdatableQR
from polars_fsel.tables.builder import ScoreTable
from polars_fsel.tables.run import Score, score_table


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


def _fill(source: Source) -> ScoreTable:
    scores = variance_score().fill(source)
    names = [
        name for name, v in zip(source.features, scores["variance"][:, 0], strict=True) if v > 0
    ]
    scores["key"][:] = np.nan
    if names:
        values = inflation(UpdatableQR(collinearity(source, names), range(len(names))))
        scores.put(names, vif=values, key=-np.log(values))
        scores.note(names, np.isinf(values), "an exact combination of other features")
    return scores


def collinearity(source: Source, names: list[str]) -> LeastSquaresProblem:
    """The centred, mean-filled columns, one to a term."""
    own = Source(source.frame, source.dtypes, source.target, names)
    spec = ModelSpec(None, {name: Variable.of(own, name) for name in names}, [(n,) for n in names])
    problem = Design(scan_rows(Rows(own, spec)), spec.terms).problem
    return LeastSquaresProblem(
        problem.matrix, problem.noise, [columns[:1] for columns in problem.terms]
    )


def inflation(qr: UpdatableQR) -> Array:
    """The VIF of each term of the decomposition, in its order."""
    values = np.full(len(qr.problem.norms), np.inf)
    inverse, aliased = qr.inverse(), np.array(qr.aliased, np.intp)
    lengths = np.linalg.norm(inverse, axis=1)
    # A column that helps to make an aliased one is itself made by the others.
    leaning = np.abs(qr.coefficients(aliased)) / lengths[:, None] > qr.tolerance(aliased)
    inflated = np.maximum((lengths * qr.problem.norms[qr.basis]) ** 2, 1)
    values[qr.basis] = np.where(leaning.any(axis=1), np.inf, inflated)
    return values[qr.problem.firsts[qr.terms]]
