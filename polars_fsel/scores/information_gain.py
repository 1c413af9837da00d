"""Information gain, with numeric features cut by Fayyad and Irani's MDL rule."""

import math
from concurrent.futures import Executor
from functools import partial

import numpy as np
import polars as pl
from scipy.special import xlogy

from polars_fsel.core.columns import (
    Data,
    Frame,
    IntoColumn,
    IntoColumns,
    Missing,
    floats,
    present,
    without_gaps,
)
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import check_count
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.scores.entropy import nats_per_unit
from polars_fsel.stats.binning import ByEdges, Codes, classify, is_classes
from polars_fsel.stats.contingency import Contingency, CountTable
from polars_fsel.stats.counts import count_table
from polars_fsel.stats.mdl import mdl_edges
from polars_fsel.tables.builder import ScoreTable
from polars_fsel.tables.counted import note_counts
from polars_fsel.tables.paired import fill_from_pairs
from polars_fsel.tables.run import Score, lazy_if_lazy, score_table


@lazy_if_lazy
@documented()
def information_gain(
    frame: Data,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    bins: int | None = 10,
    base: float = math.e,
    group_by: IntoColumns | None = None,
    executor: Executor | None = None,
) -> Frame:
    """Each feature's information gain, H(y) − H(y | x), ordered by its `adjusted` form.

    A numeric feature is cut where Fayyad and Irani's MDL rule says that a cut pays for itself;
    a numeric target goes into `bins` first. `gain_ratio` divides by H(x), and
    `symmetric_uncertainty` by the mean of H(x) and H(y).

    A score uses the rows that have its feature and the target. It counts the rows, and then
    takes a scan for each few whole columns.

    Parameters
    ----------
    bins
        How many bins of equal counts a numeric target is cut into.

    Returns
    -------
    One row a feature: `feature`, `information_gain`, `adjusted`, `gain_ratio`,
    `symmetric_uncertainty`, `levels`, `n` and `note`. It is lazy if the frame is.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [0.1 * i for i in range(20)], "y": ["a"] * 10 + ["b"] * 10})
    >>> df.fsel.information_gain("y", base=2).select("information_gain", "levels").rows()
    [(1.0, 2)]
    """
    score = information_gain_score(bins, base)
    return score_table(
        frame, resolve(frame, target, features, group_by=group_by, executor=executor), score
    )


def information_gain_score(
    bins: int | None = 10, base: float = math.e, missing: Missing = "drop"
) -> Score:
    check_count("bins", bins, 2, optional=True)
    floats_ = ("information_gain", "adjusted", "gain_ratio", "symmetric_uncertainty")
    fields = {**dict.fromkeys(floats_, pl.Float64), "levels": pl.Int64}
    return Score(fields, partial(_fill, bins=bins, unit=nats_per_unit(base), missing=missing))


def _fill(source: Source, bins: int | None, unit: float, missing: Missing) -> ScoreTable:
    def table(x: pl.Series, y: pl.Series, rows: Batch) -> CountTable:
        # Features without gaps share the target's classes.
        code_target = partial(_code_target, y, bins)
        classes, xlogx = (
            rows.shared("target", code_target) if len(y) == rows.height else code_target()
        )
        if is_classes(without_gaps(x)):
            return count_table(classify(x, None), classes)
        kept = slice(None) if (has_value := present(x)) is None else has_value
        edges = mdl_edges(floats(x)[kept], classes.values[kept], xlogx)
        return count_table(ByEdges(edges).encode(x), classes)

    @np.errstate(all="ignore")
    def put(scores: ScoreTable, names: list[str], counts: list[CountTable]) -> None:
        tables = Contingency.of(counts, skip_missing=False)
        gain, adjusted = tables.information(), tables.adjusted_information()
        scores.put(
            names,
            information_gain=gain / unit,
            adjusted=adjusted / unit,
            gain_ratio=np.where(gain == 0, 0, np.minimum(gain / tables.x.entropy(), 1)),
            symmetric_uncertainty=tables.symmetric_uncertainty(),
            key=-adjusted,
        )
        scores.note(names, tables.x.levels == 1, "one level: constant, or no cut pays for itself")
        note_counts(scores, names, tables)

    return fill_from_pairs(source, table, put, missing)


def _code_target(y: pl.Series, bins: int | None) -> tuple[Codes, Array]:
    counts = np.arange(len(y) + 1.0)
    return classify(y, bins), xlogy(counts, counts)
