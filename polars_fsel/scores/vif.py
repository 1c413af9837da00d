"""Variance inflation factors."""

from concurrent.futures import Executor
from itertools import compress

import numpy as np
import polars as pl

from polars_fsel.core.columns import NUMERIC, Data, Frame, IntoColumns
from polars_fsel.core.docstrings import documented
from polars_fsel.core.limits import check_square
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.scores.variance import variance_score
from polars_fsel.stats.collinearity import collinearity, inflation, stacked_inflation
from polars_fsel.stats.qr import UpdatableQR
from polars_fsel.stats.stacks import map_stacks
from polars_fsel.tables.builder import ScoreTable
from polars_fsel.tables.run import Score, lazy_if_lazy, score_table


@lazy_if_lazy
@documented()
def vif(
    frame: Data,
    features: IntoColumns | None = None,
    *,
    group_by: IntoColumns | None = None,
    executor: Executor | None = None,
) -> Frame:
    """Each numeric feature's 1 / (1 − R²) on the others, largest first; inf if they make it.

    Gaps are filled with the mean, so no row is lost, and `n` counts the values present.
    Two scans; three if the columns are nearly dependent.

    Returns
    -------
    One row a feature: `feature`, `vif`, `n` and `note`. It is lazy if the frame is.

    Examples
    --------
    >>> df = pl.DataFrame({"a": [1, 2, 3, 4], "b": [1, 3, 2, 4]})
    >>> df.fsel.vif().select("feature", pl.col("vif").round(3)).rows()
    [('a', 2.778), ('b', 2.778)]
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
    check_square(len(source.features))
    return score_table(frame, source, Score({"vif": pl.Float64}, _fill, "held"))


def _fill(source: Source) -> ScoreTable:
    scores = variance_score().fill(source)
    values = scores["vif"]
    if source.held is not None:
        for groups, own in map_stacks(source, source.features, stacked_inflation):
            values[:, groups] = own.T
    elif names := list(compress(source.features, scores["variance"][:, 0] > 0)):
        qr = UpdatableQR(collinearity(scores.source, names), range(len(names)))
        values[scores.rows(names), 0] = inflation(qr)
    scores.put(source.features, key=-np.log(values))
    scores.note(source.features, np.isinf(values), "an exact combination of other features")
    return scores
