"""Shannon entropy."""

import math
from concurrent.futures import Executor
from functools import partial

import polars as pl

from polars_fsel.core.columns import Data, Frame, IntoColumns, with_dtypes
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import ArgumentError, check_count, check_number
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.stats.contingency import Contingency
from polars_fsel.tables.builder import ScoreTable
from polars_fsel.tables.counted import fill_from_counts
from polars_fsel.tables.expressions import COUNT, check_bins, of_cells, total
from polars_fsel.tables.run import Score, lazy_if_lazy, score_table


def nats_per_unit(base: float) -> float:
    check_number("base", base)
    if not 1 < base < math.inf:
        raise ArgumentError(f"`base` must be above 1; got {base!r}")
    return math.log(base)


@documented()
def entropy_expr(feature: pl.Expr, *, bins: int | None = None, base: float = math.e) -> pl.Expr:
    """−Σ p log p over the classes of the values that are present.

    Returns
    -------
    A native expression for one Float64, which is null where it is undefined.

    Examples
    --------
    >>> pl.DataFrame({"x": [7, 7, 9, 9]}).select(pl.col("x").fsel.entropy(base=2)).item()
    1.0
    """
    check_bins(bins)
    unit = nats_per_unit(base)
    statistic = (COUNT * (COUNT.sum() / total("x")).log()).sum() / COUNT.sum() / unit
    return with_dtypes([feature], lambda x: of_cells(statistic, bins, x=x))


@lazy_if_lazy
@documented()
def entropy(
    frame: Data,
    features: IntoColumns | None = None,
    *,
    bins: int | None = None,
    base: float = math.e,
    group_by: IntoColumns | None = None,
    executor: Executor | None = None,
) -> Frame:
    """Each feature's entropy, −Σ p log p over its classes, largest first.

    Every distinct value is a class, unless `bins` is given. Missing values are left out.
    It counts the rows, then takes one scan; past a million rows two, or three if a column is
    nearly always missing, and without `bins`, two for every 16 columns of floats.

    Returns
    -------
    One row a feature: `feature`, `entropy`, `levels`, `n` and `note`. It is lazy if the frame is.

    Examples
    --------
    >>> pl.DataFrame({"x": list("aabb")}).fsel.entropy(base=2).rows()
    [('x', 1.0, 2, 4, None)]
    """
    check_count("bins", bins, 2, optional=True)
    fill = partial(_fill, bins=bins, unit=nats_per_unit(base))
    source = resolve(frame, None, features, target_kinds=None, group_by=group_by, executor=executor)
    return score_table(
        frame, source, Score({"entropy": pl.Float64, "levels": pl.Int64}, fill, "held")
    )


def _fill(source: Source, bins: int | None, unit: float) -> ScoreTable:
    def put(scores: ScoreTable, names: list[str], tables: Contingency) -> None:
        nats = tables.x.entropy()
        scores.put(names, entropy=nats / unit, key=-nats)

    return fill_from_counts(source, source.features, bins, put)
