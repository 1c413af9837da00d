"""Mutual information with the target."""

import math
from concurrent.futures import Executor
from typing import Literal

import numpy as np
import polars as pl

from polars_fsel.core.columns import Data, Frame, IntoColumn, IntoColumns, Missing, with_dtypes
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import check_choice, check_count
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.scores.entropy import nats_per_unit
from polars_fsel.stats.contingency import Contingency
from polars_fsel.stats.knn import KnnEstimate, knn_information
from polars_fsel.tables.builder import CONSTANT, CONSTANT_TARGET, NO_ROWS, TOO_FEW, ScoreTable
from polars_fsel.tables.counted import fill_from_counts
from polars_fsel.tables.expressions import COUNT, check_bins, lift, of_cells
from polars_fsel.tables.paired import fill_from_pairs
from polars_fsel.tables.run import Score, lazy_if_lazy, score_table


@documented()
def mutual_info_expr(
    feature: pl.Expr, target: IntoColumn, *, bins: int | None = 10, base: float = math.e
) -> pl.Expr:
    """Σ p(x, y) log(p(x, y) / (p(x) p(y))) over classes, on the rows that have both values.

    Returns
    -------
    A native expression for one Float64, which is null where it is undefined.

    Examples
    --------
    >>> df = pl.DataFrame({"x": list("aabb"), "y": [0, 0, 1, 1]})
    >>> df.select(pl.col("x").fsel.mutual_info("y", base=2)).item()
    1.0
    """
    check_bins(bins)
    unit = nats_per_unit(base)
    statistic = (COUNT * lift().log()).sum().clip(0) / COUNT.sum() / unit
    return with_dtypes([feature, target], lambda x, y: of_cells(statistic, bins, x=x, y=y))


@lazy_if_lazy
@documented()
def mutual_info(
    frame: Data,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    bins: int | None = 10,
    base: float = math.e,
    estimator: Literal["plugin", "knn"] = "plugin",
    neighbors: int = 3,
    seed: int = 0,
    group_by: IntoColumns | None = None,
    executor: Executor | None = None,
) -> Frame:
    """Each feature's mutual information with the target, Σ p(x, y) log(p(x, y) / (p(x) p(y))).

    The order is by `adjusted`, the information less its mean under shuffling, so many levels win
    nothing. A score uses the rows that have its feature and the target. It counts the rows, then
    takes one scan; past a million rows two, or three if a column is nearly always missing.

    Parameters
    ----------
    estimator
        "plugin" counts classes and bins. "knn" needs no bins: it is Kraskov's estimator, or Ross's
        against classes, and reads a few whole columns at a time.
    neighbors
        How many, for "knn".
    seed
        It spreads tied values, for "knn".

    Returns
    -------
    One row a feature: `feature`, `mutual_info`, `adjusted`, `levels`, `n` and `note`. It is lazy if
    the frame is.

    Examples
    --------
    >>> df = pl.DataFrame({"a": list("abab"), "b": list("aabb"), "y": [0, 0, 1, 1]})
    >>> df.fsel.mutual_info("y", base=2).select("feature", "mutual_info").rows()
    [('b', 1.0), ('a', 0.0)]
    """
    score = mutual_info_score(bins, base, estimator, neighbors, seed)
    return score_table(
        frame, resolve(frame, target, features, group_by=group_by, executor=executor), score
    )


def mutual_info_score(
    bins: int | None = 10,
    base: float = math.e,
    estimator: str = "plugin",
    neighbors: int = 3,
    seed: int = 0,
    missing: Missing = "drop",
) -> Score:
    check_count("bins", bins, 2, optional=True)
    check_choice("estimator", estimator, ("plugin", "knn"))
    check_count("neighbors", neighbors, 1)
    check_count("seed", seed)
    unit = nats_per_unit(base)

    def fill(source: Source) -> ScoreTable:
        if estimator == "knn":
            scores = fill_from_pairs(
                source, lambda x, y, _: knn_information(x, y, neighbors, seed), _put_knn
            )
        else:
            scores = fill_from_counts(source, source.features, bins, _put_plugin, missing=missing)
        nats, adjusted = scores["mutual_info"], scores["adjusted"]
        scores.put(
            source.features, mutual_info=nats / unit, adjusted=adjusted / unit, key=-adjusted
        )
        return scores

    fields = {"mutual_info": pl.Float64, "adjusted": pl.Float64, "levels": pl.Int64}
    return Score(fields, fill, "each" if estimator == "knn" else "held")


def _put_plugin(scores: ScoreTable, names: list[str], tables: Contingency) -> None:
    scores.put(names, mutual_info=tables.information(), adjusted=tables.adjusted_information())


def _put_knn(scores: ScoreTable, names: list[str], estimates: list[KnnEstimate]) -> None:
    nats, adjusted, n, x_varies, y_varies = np.array(estimates, np.float64).T
    scores.put(names, mutual_info=np.maximum(nats, 0), adjusted=adjusted)
    scores.note(names, n == 0, NO_ROWS)
    scores.note(names, x_varies == 0, CONSTANT)
    scores.note(names, y_varies == 0, CONSTANT_TARGET)
    scores.note(names, np.isnan(nats), TOO_FEW)
