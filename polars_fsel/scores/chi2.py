"""Pearson's chi-square test of independence."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import FrameT, IntoColumn, IntoColumns, with_dtypes
from polars_fsel.core.errors import check_count
from polars_fsel.core.numerics import Array
from polars_fsel.core.pvalues import chi2_log_p
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.stats.contingency import Contingency
from polars_fsel.stats.counts import joint_counts
from polars_fsel.tables.builder import ScoreTable
from polars_fsel.tables.expressions import lift, of_cells, total
from polars_fsel.tables.run import Score, score_table


class Test(NamedTuple):
    statistic: Array
    df: Array
    mean: Array
    """Of the statistic, under shuffling."""
    log_p: Array


def chi2_expr(feature: pl.Expr, target: IntoColumn, *, bins: int | None = 10) -> pl.Expr:
    """Σ (O − E)²/E over the table of classes, on the rows that have both values.

    >>> df = pl.DataFrame({"x": list("aabb"), "y": [0, 0, 1, 1]})
    >>> df.select(pl.col("x").fsel.chi2("y")).item()
    4.0
    """
    check_count("bins", bins, 2, optional=True)

    def statistic(count: pl.Expr) -> pl.Expr:
        varied = pl.max_horizontal(total(count, "x").max(), total(count, "y").max()) < count.sum()
        return pl.when(varied).then((count * (lift(count) - 1)).sum().clip(0))

    return with_dtypes([feature, target], lambda x, y: of_cells(statistic, bins, x=x, y=y))


def chi2(
    frame: FrameT,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    bins: int | None = 10,
    group_by: IntoColumns | None = None,
) -> FrameT:
    """Each feature's chi-square test against the target, smallest p-value first.

    χ² = Σ (O − E)²/E, with no continuity correction; numbers are cut into `bins` of equal
    counts. Where an expected count is under 5, the p-value comes from the statistic's exact mean
    and variance under shuffling. A score uses the rows that have its feature and the target.
    It counts the rows, then takes one scan; two past a million rows.
    `group_by` takes a scan to find the groups, and one for each run of them that fits in memory.

    >>> df = pl.DataFrame({"x": list("aabb") * 10, "y": [0, 0, 1, 1] * 10})
    >>> df.fsel.chi2("y").select("chi2", "df", "cramers_v").rows()
    [(40.0, 1, 1.0)]
    """
    return score_table(frame, resolve(frame, target, features, group_by=group_by), chi2_score(bins))


def chi2_score(bins: int | None = 10) -> Score:
    check_count("bins", bins, 2, optional=True)
    fields = {"chi2": pl.Float64, "df": pl.Int64, "cramers_v": pl.Float64, "p_value": pl.Float64}
    return Score(fields, partial(_fill, bins=bins))


def _fill(source: Source, bins: int | None) -> ScoreTable:
    scores = ScoreTable(source)
    for names, tables in joint_counts(scores, source.features, bins):
        put_chi2(scores, names, tables)
    return scores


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


@np.errstate(all="ignore")
def chi2_test(tables: Contingency) -> Test:
    df = np.where(tables.n > 0, (tables.x.levels - 1) * (tables.y.levels - 1), np.nan)
    statistic = np.where(df > 0, tables.chi2(), np.nan)
    sparse = tables.x.least() * tables.y.least() < 5 * tables.n
    mean, variance = shuffled_moments(tables)
    log_p = np.where(sparse, _matched_log_p(statistic, mean, variance), chi2_log_p(statistic, df))
    return Test(statistic, df, mean, log_p)


@np.errstate(all="ignore")
def shuffled_moments(tables: Contingency) -> tuple[Array, Array]:
    """The exact mean and variance of χ² over all shufflings (Haldane 1940, Dawson 1954)."""
    n, sides = tables.n, (tables.x, tables.y)
    s, t = ((n * side.sum(1 / side.totals) - side.levels**2) / (n - 2) for side in sides)
    u, v = ((side.levels - 1) * (n - side.levels) / (n - 1) for side in sides)
    mean = n * (tables.x.levels - 1) * (tables.y.levels - 1) / (n - 1)
    return mean, 2 * n / (n - 3) * (u - s) * (v - t) + n**2 / (n - 1) * s * t


def _matched_log_p(statistic: Array, mean: Array, variance: Array) -> Array:
    """The tail of a χ² distribution that is stretched or moved to this mean and variance.

    It is never squeezed. Classes of a row or two add to the mean but not to the spread, and
    squeezing would thin the tail that the other classes give.
    """
    scale = np.maximum(variance / (2 * mean), 1)
    df = variance / (2 * scale**2)
    matched = np.maximum(df + (statistic - mean) / scale, 0)
    # With no variance every shuffling gives the same statistic, so it is no evidence.
    varies = np.isfinite(variance) & (variance > 1e-9 * mean)
    return np.where(varies, chi2_log_p(matched, df), 0 * statistic)
