"""Variance inflation factors."""

from concurrent.futures import Executor

import numpy as np
import polars as pl

from polars_fsel.core.columns import NUMERIC, Data, Frame, IntoColumns
from polars_fsel.core.docstrings import documented
from polars_fsel.core.limits import check_square
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.scores.variance import variance_score
from polars_fsel.stats.collinearity import collinearity, inflation
from polars_fsel.stats.qr import UpdatableQR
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
    return score_table(frame, source, Score({"vif": pl.Float64}, _fill))


def _fill(source: Source) -> ScoreTable:
    scores = variance_score().fill(source)
    names = [
        name for name, v in zip(source.features, scores["variance"][:, 0], strict=True) if v > 0
    ]
    scores["key"][:] = np.nan
    if names:
        values = inflation(UpdatableQR(collinearity(scores.source, names), range(len(names))))
        scores.put(names, vif=values, key=-np.log(values))
        scores.note(names, np.isinf(values), "an exact combination of other features")
    return scores
