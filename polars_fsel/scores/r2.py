"""Squared correlation with the target."""

from concurrent.futures import Executor
from functools import partial
from typing import Literal

import numpy as np
import polars as pl

from polars_fsel.core.columns import (
    NUMERIC,
    Data,
    Frame,
    IntoColumn,
    IntoColumns,
    Missing,
    Typed,
    is_present,
    values_of,
    with_dtypes,
)
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import check_choice
from polars_fsel.core.pvalues import f_log_p
from polars_fsel.scan.driver import count_rows
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.stats.grouped_moments import scan_moments
from polars_fsel.stats.moments import MomentReducer, Moments
from polars_fsel.stats.pairs import pearson_r
from polars_fsel.stats.ranks import ranked
from polars_fsel.tables.builder import (
    CONSTANT,
    CONSTANT_TARGET,
    INFINITE,
    NO_ROWS,
    TOO_FEW,
    ScoreTable,
)
from polars_fsel.tables.expressions import field
from polars_fsel.tables.gaps import put_gaps
from polars_fsel.tables.run import Score, lazy_if_lazy, score_table

type Method = Literal["pearson", "spearman"]


@documented()
def r2_expr(feature: pl.Expr, target: IntoColumn, *, method: Method = "pearson") -> pl.Expr:
    """The squared correlation, on the rows that have both values; 0 if either is constant.

    Parameters
    ----------
    method
        "pearson", or "spearman" for the correlation of the ranks.

    Returns
    -------
    A native expression for one Float64, which is null where it is undefined.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]})
    >>> round(df.select(pl.col("x").fsel.r2("y")).item(), 6)
    0.64
    """
    check_choice("method", method, Method)

    def build(feature: Typed, target: Typed) -> pl.Expr:
        x, y = values_of(feature, NUMERIC), values_of(target, NUMERIC)
        both = is_present(feature) & is_present(target)
        # Masks rather than filters, so that it streams, and copies nothing if nothing is missing.
        sides = [pl.when(both).then(side.cast(pl.Float64)) for side, _ in (feature, target)]
        spreads = pl.concat_list(side.max() - side.min() for side in sides)
        r2 = pl.corr(*(sides if method == "spearman" else (x, y)), method=method).pow(2)
        whole = pl.struct(r2=r2, n=both.sum(), spreads=spreads).implode()
        spread = field("spreads").list
        value = (
            pl.when(spread.min() == 0).then(0.0).otherwise(field("r2").fill_nan(None).clip(0, 1))
        )
        return whole.list.agg(
            pl.when((field("n") > 1) & spread.sum().is_finite()).then(value).first()
        )

    return with_dtypes([feature, target], build)


@lazy_if_lazy
@documented()
def r2(
    frame: Data,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    method: Method = "pearson",
    group_by: IntoColumns | None = None,
    executor: Executor | None = None,
) -> Frame:
    """Each numeric feature's correlation `r` with the target, its square and two-sided p-value.

    A score uses the rows that have its feature and the target. One scan; Spearman counts the
    rows, and then reads a few whole columns at a time.

    Parameters
    ----------
    method
        "pearson", or "spearman" for the correlation of the ranks.

    Returns
    -------
    One row a feature: `feature`, `r2`, `r`, `p_value`, `n` and `note`. It is lazy if the frame is.

    Examples
    --------
    >>> df = pl.DataFrame({"a": [1, 3, 2, 4], "b": [8, 6, 4, 2], "y": [1, 2, 3, 4]})
    >>> df.fsel.r2("y").select("feature", pl.col("r2", "r").round(6)).rows()
    [('b', 1.0, -1.0), ('a', 0.64, 0.8)]
    """
    source = resolve(
        frame,
        target,
        features,
        kinds=NUMERIC,
        target_kinds=NUMERIC,
        group_by=group_by,
        executor=executor,
    )
    return score_table(frame, source, r2_score(method))


def r2_score(method: Method = "pearson", missing: Missing = "drop") -> Score:
    check_choice("method", method, Method)
    fields = dict.fromkeys(("r2", "r", "p_value"), pl.Float64)
    return Score(
        fields,
        partial(_fill, method=method, missing=missing),
        "streamed" if method == "pearson" else "held",
    )


def _fill(source: Source, method: Method, missing: Missing) -> ScoreTable:
    runs = [source] if method == "pearson" else ranked(source, source.features, count_rows(source))
    scores = None
    for run in runs:
        paired = MomentReducer(run, run.features, paired=run.target)
        alone = MomentReducer(run, run.required if missing == "indicator" else [])
        census, groups, (cells, target) = scan_moments(run, paired, alone)
        scores = scores or ScoreTable(source, census, groups)
        put_correlation(scores, run.features, cells.moments)
        if missing == "indicator":
            put_gaps(scores, run.features, cells, target.moments)
    assert scores is not None
    scores.put(source.features, key=-scores["r2"])
    return scores


@np.errstate(all="ignore")
def put_correlation(scores: ScoreTable, names: list[str], moments: Moments) -> None:
    n, x_ss, y_ss = moments.n, moments.ss, moments.y_ss
    r = pearson_r(moments.cross, x_ss, y_ss, n)
    df = np.where((n > 2) & (x_ss > 0) & (y_ss > 0), n - 2, np.nan)
    unexplained = (1 - r) * (1 + r)
    f = df * r**2 / unexplained
    log_p = f_log_p(f, 1, df)
    effect = np.maximum(1 - unexplained * (n - 1) / df, 0)
    # A constant explains nothing, though its correlation is undefined.
    r2 = np.where((n > 1) & np.isfinite(x_ss + y_ss), np.nan_to_num(r) ** 2, np.nan)
    scores.put(names, r2=r2, r=r, f=f, p_value=np.exp(log_p), key=log_p, effect=effect, n=n)
    scores.put(names, df_between=np.ones(n.shape))
    scores.note(names, n == 0, NO_ROWS)
    scores.note(names, ~np.isfinite(x_ss + y_ss), INFINITE)
    scores.note(names, n == 1, TOO_FEW)
    scores.note(names, x_ss == 0, CONSTANT)
    scores.note(names, y_ss == 0, CONSTANT_TARGET)
    scores.note(names, n == 2, TOO_FEW)
