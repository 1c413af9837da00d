"""Pearson's chi-square test of independence."""

from concurrent.futures import Executor

import numpy as np
import polars as pl

from polars_fsel.core.columns import Data, Frame, IntoColumn, IntoColumns, Missing, with_dtypes
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import check_count
from polars_fsel.scan.resolve import resolve
from polars_fsel.stats.chi_square import chi2_test
from polars_fsel.stats.contingency import Contingency
from polars_fsel.tables.builder import ScoreTable
from polars_fsel.tables.counted import fill_from_counts
from polars_fsel.tables.expressions import COUNT, check_bins, lift, of_cells, total
from polars_fsel.tables.run import Score, lazy_if_lazy, score_table


@documented()
def chi2_expr(feature: pl.Expr, target: IntoColumn, *, bins: int | None = 10) -> pl.Expr:
    """Σ (O − E)²/E over the table of classes, on the rows that have both values.

    Returns
    -------
    A native expression for one Float64, which is null where it is undefined.

    Examples
    --------
    >>> df = pl.DataFrame({"x": list("aabb"), "y": [0, 0, 1, 1]})
    >>> df.select(pl.col("x").fsel.chi2("y")).item()
    4.0
    """
    check_bins(bins)
    varied = pl.max_horizontal(total("x").max(), total("y").max()) < COUNT.sum()
    statistic = pl.when(varied).then((COUNT * (lift() - 1)).sum().clip(0))
    return with_dtypes([feature, target], lambda x, y: of_cells(statistic, bins, x=x, y=y))


@lazy_if_lazy
@documented()
def chi2(
    frame: Data,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    bins: int | None = 10,
    group_by: IntoColumns | None = None,
    executor: Executor | None = None,
) -> Frame:
    """Each feature's chi-square test against the target, smallest p-value first.

    χ² = Σ (O − E)²/E, with no continuity correction; numbers are cut into `bins` of equal
    counts. Where an expected count is under 5, the p-value comes from the statistic's exact mean
    and variance under shuffling. A score uses the rows that have its feature and the target.
    It counts the rows, then takes one scan; past a million rows two, or three if a column is
    nearly always missing.

    Returns
    -------
    One row a feature: `feature`, `chi2`, `df`, `cramers_v`, `p_value`, `n` and `note`. It is lazy
    if the frame is.

    Examples
    --------
    >>> df = pl.DataFrame({"x": list("aabb") * 10, "y": [0, 0, 1, 1] * 10})
    >>> df.fsel.chi2("y").select("chi2", "df", "cramers_v").rows()
    [(40.0, 1, 1.0)]
    """
    return score_table(
        frame,
        resolve(frame, target, features, group_by=group_by, executor=executor),
        chi2_score(bins),
    )


def chi2_score(bins: int | None = 10, missing: Missing = "drop") -> Score:
    check_count("bins", bins, 2, optional=True)
    fields = {"chi2": pl.Float64, "df": pl.Int64, "cramers_v": pl.Float64, "p_value": pl.Float64}
    return Score(
        fields,
        lambda source: fill_from_counts(source, source.features, bins, put_chi2, missing=missing),
        "held",
    )


@np.errstate(all="ignore")
def put_chi2(scores: ScoreTable, names: list[str], tables: Contingency) -> None:
    statistic, df, mean, log_p = chi2_test(tables)
    most = tables.n * (np.minimum(tables.x.levels, tables.y.levels) - 1)
    effect = np.where(most > mean, np.clip((statistic - mean) / (most - mean), 0, 1), 0 * statistic)
    scores.put(
        names,
        chi2=statistic,
        df=df,
        cramers_v=np.sqrt(np.minimum(statistic / most, 1)),
        p_value=np.exp(log_p),
        key=log_p,
        effect=effect,
    )
