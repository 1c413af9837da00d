"""Scoring the numbers that have gaps on all the rows, for the calls that choose among features."""

import numpy as np

from polars_fsel.stats.gaps import against_classes, against_number, gap_test
from polars_fsel.stats.moments import CellMoments, Moments
from polars_fsel.stats.skewness import StatisticSkewness
from polars_fsel.tables.builder import TOO_FEW, ScoreTable


def put_gaps(
    scores: ScoreTable,
    names: list[str],
    cells: CellMoments,
    target: Moments | None = None,
    skewness: StatisticSkewness | None = None,
) -> None:
    """Replace the tests on each number's own rows, whose ln p is in `key`. No groups.

    `cells` are by the target's classes; or paired with it, and `target` has it on all the rows.
    """
    present = cells.moments.n.sum(axis=1)
    finite = np.isfinite(cells.moments.ss).all(axis=1)
    gappy = np.flatnonzero((present > 0) & (present < cells.rows.sum()) & finite)
    if not len(gappy) or not (
        len(cells.rows) > 1 if target is None else 0 < target.ss.item() < np.inf
    ):
        return
    names = [names[row] for row in gappy]
    own = Moments(*(values[gappy] for values in cells.moments if values.size))
    if target is None:
        parts = against_classes(own, cells.rows)
    else:
        own = Moments(*(values[:, 0] for values in own))
        parts = against_number(own, target, skewness or StatisticSkewness(scores.source, False))
        scores.put(names, r=np.sign(own.cross) * np.sqrt(parts.value_share))

    test = gap_test(parts, scores["key"][scores.rows(names), 0])
    unknown = np.full(len(names), np.nan)
    scores.put(
        names,
        r2=test.share,
        effect=test.effect,
        f=test.f,
        df_between=test.df,
        df_within=test.residual_df,
        ss_between=unknown,
        ss_within=unknown,
        p_value=np.exp(test.log_p),
        key=test.log_p,
        n=np.full(len(names), parts.n),
        note=unknown,
    )
    scores.note(names, np.isnan(test.log_p), TOO_FEW)
