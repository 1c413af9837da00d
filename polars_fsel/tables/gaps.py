"""Scoring the numbers that have gaps on all the rows, for the calls that choose among features."""

import numpy as np

from polars_fsel.stats.gaps import against_classes, against_number, gap_test
from polars_fsel.stats.moments import CellMoments, MomentReducer, Moments, scan_moments
from polars_fsel.stats.skewness import StatisticSkewness
from polars_fsel.tables.builder import TOO_FEW, ScoreTable


def put_gaps(scores: ScoreTable, names: list[str], cells: CellMoments, *, by_class: bool) -> None:
    """Replace the tests on each number's own rows, whose ln p is in `key`. No groups.

    Against a number, gaps cost a scan of the target.
    """
    source, moments, present = scores.source, cells.moments, cells.moments.n.sum(axis=1)
    finite = np.isfinite(moments.ss).all(axis=1)
    gappy = np.flatnonzero((present > 0) & (present < cells.rows.sum()) & finite)
    if not len(gappy):
        return
    own = Moments(*(values[gappy] for values in moments if values.size))
    if by_class:
        if len(cells.rows) < 2:
            return
        parts = against_classes(own, cells.rows)
    else:
        _, _, (target,) = scan_moments(source, MomentReducer(source, source.required))
        if not 0 < target.moments.ss.item() < np.inf:
            return
        own = Moments(*(values[:, 0] for values in own))
        parts = against_number(
            own, target.moments, lambda: StatisticSkewness(source, False).of_target
        )
        scores.put([names[row] for row in gappy], r=np.sign(own.cross) * np.sqrt(parts.value_share))

    names = [names[row] for row in gappy]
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
