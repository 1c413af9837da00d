"""Variance."""

from concurrent.futures import Executor
from functools import partial

import numpy as np
import polars as pl

from polars_fsel.core.columns import (
    NUMERIC,
    Data,
    Frame,
    IntoColumns,
    Typed,
    nan_to_null,
    values_of,
    with_dtypes,
)
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import check_count
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.stats.grouped_moments import scan_moments
from polars_fsel.stats.moments import MomentReducer
from polars_fsel.tables.builder import CONSTANT, INFINITE, NO_ROWS, TOO_FEW, ScoreTable
from polars_fsel.tables.run import Score, lazy_if_lazy, score_table


@documented()
def variance_expr(feature: pl.Expr, *, ddof: int = 0) -> pl.Expr:
    """Σ(x − x̄)² / (n − ddof) of the values that are present; p(1 − p) for a Boolean.

    Returns
    -------
    A native expression for one Float64, which is null where it is undefined.

    Examples
    --------
    >>> pl.DataFrame({"x": [1, 3, None]}).select(pl.col("x").fsel.variance()).item()
    1.0
    """
    check_count("ddof", ddof)

    def build(column: Typed) -> pl.Expr:
        x = column[0].cast(pl.Float64)  # `min` and `max` skip NaN.
        # Multiplying keeps an undefined variance undefined, and makes a constant's exactly 0.
        return nan_to_null(values_of(column, NUMERIC).var(ddof) * (x.min() != x.max()))

    return with_dtypes([feature], build)


@lazy_if_lazy
@documented()
def variance(
    frame: Data,
    features: IntoColumns | None = None,
    *,
    ddof: int = 0,
    group_by: IntoColumns | None = None,
    executor: Executor | None = None,
) -> Frame:
    """Each numeric feature's variance, Σ(x − x̄)² / (n − ddof), largest first.

    Missing values are left out. One scan.

    Returns
    -------
    One row a feature: `feature`, `variance`, `n` and `note`. It is lazy if the frame is.

    Examples
    --------
    >>> pl.DataFrame({"a": [1, 3], "b": [0, 10]}).fsel.variance().rows()
    [('b', 25.0, 2, None), ('a', 1.0, 2, None)]
    """
    source = resolve(
        frame,
        None,
        features,
        kinds=NUMERIC,
        target_kinds=None,
        group_by=group_by,
        executor=executor,
    )
    return score_table(frame, source, variance_score(ddof))


def variance_score(ddof: int = 0) -> Score:
    check_count("ddof", ddof)
    return Score({"variance": pl.Float64}, partial(_fill, ddof=ddof), "streamed")


@np.errstate(all="ignore")
def _fill(source: Source, ddof: int) -> ScoreTable:
    names = source.features
    census, groups, (cells,) = scan_moments(source, MomentReducer(source, names))
    scores = ScoreTable(source, census, groups)
    n, ss = cells.moments.n, cells.moments.ss
    value = np.where((n > ddof) & np.isfinite(ss), ss / (n - ddof), np.nan)
    scores.put(names, variance=value, n=n, key=-np.log(value))
    scores.note(names, n == 0, NO_ROWS)
    scores.note(names, ~np.isfinite(ss), INFINITE)
    scores.note(names, n <= ddof, TOO_FEW)
    scores.note(names, ss == 0, CONSTANT)
    return scores
