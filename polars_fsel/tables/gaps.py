"""Scoring the numbers that have gaps on all the rows, for the calls that choose among features."""

import numpy as np

from polars_fsel.stats.gaps import against_classes, against_number, gap_test
from polars_fsel.stats.moments import CellMoments, Moments
from polars_fsel.stats.skewness import StatisticSkewness
from polars_fsel.tables.builder import TOO_FEW, ScoreTable


@np.errstate(all="ignore")
def put_gaps(
    scores: ScoreTable,
    names: list[str],
    cells: CellMoments,
    target: Moments | None = None,
    skewness: StatisticSkewness | None = None,
) -> None:
    """Replace the tests on each number's own rows, whose ln p is in `key`.

    `cells` are by the target's classes; or paired with it, and `target` has it on all the rows.
    """
    present, rows = cells.by_group(cells.moments.n), cells.rows[None]
    gappy = (present > 0) & (present < cells.by_group(rows))
    if not gappy.any():
        return
    gappy &= np.isfinite(cells.by_group(cells.moments.ss))
    gappy &= (
        cells.by_group(rows > 0) > 1 if target is None else (target.ss > 0) & (target.ss < np.inf)
    )
    chosen = np.flatnonzero(gappy.any(axis=1))
    names, gappy = [names[row] for row in chosen], gappy[chosen]
    own = Moments(*(values[chosen] for values in cells.moments if values.size))
    if target is None:
        parts = against_classes(cells._replace(moments=own))
    else:
        parts = against_number(own, target, skewness or StatisticSkewness(scores.source, False))
        scores.put(names, gappy, r=np.sign(own.cross) * np.sqrt(parts.value_share))

    test = gap_test(parts, scores["key"][scores.rows(names)])
    unknown = np.full(gappy.shape, np.nan)
    scores.put(
        names,
        gappy,
        r2=test.share,
        effect=test.effect,
        f=test.f,
        df_between=test.df,
        df_within=test.residual_df,
        ss_between=unknown,
        ss_within=unknown,
        p_value=np.exp(test.log_p),
        key=test.log_p,
        n=parts.n,
        note=unknown,
    )
    scores.note(names, gappy & np.isnan(test.log_p), TOO_FEW)
