"""Testing a number with gaps on all the rows, as a model sees it: filled, and with a flag.

The filled value and the flag are uncorrelated, so the shares that they explain add up. Against
classes that sum is Pillai's trace, and against a number it is R².
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.numerics import Array
from polars_fsel.core.pvalues import chi2_log_p, f_log_p
from polars_fsel.stats.chi_square import chi2_test
from polars_fsel.stats.contingency import Contingency
from polars_fsel.stats.moments import CellMoments, Moments
from polars_fsel.stats.skewness import SKEWED, StatisticSkewness, indicator_skewness, skewed_log_p

_FEW_ROWS = 5


class GapParts(NamedTuple):
    """By (number, group), how a number's two columns relate to the target."""

    n: Array
    target_df: Array
    value_share: Array
    value_varies: Array
    flag_share: Array
    flag_log_p: Array


class GapTest(NamedTuple):
    share: Array
    effect: Array
    """The share, less what chance gives."""
    f: Array
    df: Array
    residual_df: Array
    log_p: Array


@np.errstate(all="ignore")
def gap_test(parts: GapParts, own_rows_log_p: Array) -> GapTest:
    """`own_rows_log_p` is of the test on the rows that have a value."""
    columns, n = 1 + parts.value_varies, parts.n
    share = np.where(parts.value_varies, parts.value_share, 0) + parts.flag_share
    df, most = columns * parts.target_df, np.minimum(columns, parts.target_df)
    residual_df = most * (n - 1 - parts.target_df - columns + most)
    residual_df = np.where(residual_df > 0, residual_df, np.nan)
    f = (share / df) / (np.maximum(most - share, 0) / residual_df)
    effect = np.clip(1 - (1 - share) * (n - 1) / np.maximum(n - 1 - df, 1), 0, 1) + 0 * residual_df
    # A column that is 0 in most rows has long tails, which F does not allow for. The tests of the
    # two parts do, and are independent, so Fisher's combination of them is a safe floor.
    both = chi2_log_p(-2 * (own_rows_log_p + parts.flag_log_p), np.array(4))
    floor = np.where(np.isnan(own_rows_log_p), parts.flag_log_p, np.nan_to_num(both, nan=-np.inf))
    return GapTest(
        share, effect, f, df, residual_df, np.maximum(f_log_p(f, df, residual_df), floor)
    )


@np.errstate(all="ignore")
def against_number(x: Moments, y: Moments, skewness: StatisticSkewness) -> GapParts:
    """`x` has numbers paired with the target, and `y` the target on all rows."""
    n, y_ss = y.n, y.ss
    shift = (x.y_origin - y.origin) + (x.y_offset - y.offset)  # of y's mean
    flag_share = np.minimum(x.n * n / (n - x.n) * shift**2 / y_ss, 1)
    log_p = f_log_p((n - 2) * flag_share / (1 - flag_share), 1, n - 2)
    if (found := log_p < np.log(0.05)).any():
        skew = skewness.of_target * indicator_skewness(x.n / n) / np.sqrt(n)
        log_p = np.where(found & (skew > SKEWED), skewed_log_p(log_p, skew), log_p)
    # On so few rows one outlier looks like a finding. Chebyshev's bound holds for any target.
    bound = np.minimum(-np.log((n - 1) * flag_share), 0)
    log_p = np.where(np.minimum(x.n, n - x.n) < _FEW_ROWS, np.fmax(log_p, bound), log_p)
    return GapParts(n, np.ones(1), x.cross**2 / (x.ss * y_ss), x.ss > 0, flag_share, log_p)


@np.errstate(all="ignore")
def against_classes(cells: CellMoments) -> GapParts:
    """The cells are the target's classes."""
    x, means, rows = cells.moments, cells.centred_means(), cells.rows[None]
    n, classes = cells.by_group(rows), cells.by_group(rows > 0)
    total_ss = cells.by_group(x.ss + x.n * means**2)
    between_ss = cells.by_group((x.n * means) ** 2 / rows)  # Gaps hold the mean, which is 0.

    # A table for each number and group: whether there is a value, by the class.
    counts = np.array([x.n, rows - x.n])
    is_gap, number, cell = counts.nonzero()
    in_group = (
        pl.DataFrame({"g": cells.group_of_cell})
        .select(pl.int_range(pl.len()).over("g"))
        .to_numpy()[:, 0]
    )
    table = number * cells.groups + cells.group_of_cell[cell]
    flags = Contingency(total_ss.size, table, is_gap, in_group[cell], counts[is_gap, number, cell])
    statistic, _, _, log_p = (values.reshape(total_ss.shape) for values in chi2_test(flags))
    return GapParts(n, classes - 1, between_ss / total_ss, total_ss > 0, statistic / n, log_p)
