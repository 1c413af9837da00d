"""Information gain, with numeric features cut by Fayyad and Irani's MDL rule."""

import math
from functools import partial

import numpy as np
import polars as pl
from scipy.special import xlogy

from polars_fsel.core.columns import FrameT, IntoColumn, IntoColumns, floats
from polars_fsel.core.errors import check_count
from polars_fsel.core.numerics import Array
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.scores.entropy import nats_per_unit
from polars_fsel.stats.binning import ByEdges, Coder, coder_for
from polars_fsel.stats.contingency import Contingency, Counts
from polars_fsel.stats.counts import count, note_counts
from polars_fsel.tables.builder import ScoreTable
from polars_fsel.tables.paired import each_pair, is_classes
from polars_fsel.tables.run import Score, score_table


def information_gain(
    frame: FrameT,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    bins: int | None = 10,
    base: float = math.e,
    group_by: IntoColumns | None = None,
) -> FrameT:
    """Each feature's information gain, H(y) − H(y | x), ordered by its `adjusted` form.

    A numeric feature is cut where Fayyad and Irani's MDL rule says that a cut pays for itself;
    a numeric target goes into `bins` first. `gain_ratio` divides by H(x), and
    `symmetric_uncertainty` by the mean of H(x) and H(y).

    A score uses the rows that have its feature and the target. It counts the rows, and then
    takes a scan for each few whole columns.
    `group_by` takes a scan to find the groups, and one for each run of them that fits in memory.

    >>> df = pl.DataFrame({"x": [0.1 * i for i in range(20)], "y": ["a"] * 10 + ["b"] * 10})
    >>> df.fsel.information_gain("y", base=2).select("information_gain", "levels").rows()
    [(1.0, 2)]
    """
    score = information_gain_score(bins, base)
    return score_table(frame, resolve(frame, target, features, group_by=group_by), score)


def information_gain_score(bins: int | None = 10, base: float = math.e) -> Score:
    check_count("bins", bins, 2, optional=True)
    floats_ = ("information_gain", "adjusted", "gain_ratio", "symmetric_uncertainty")
    fields = {**dict.fromkeys(floats_, pl.Float64), "levels": pl.Int64}
    return Score(fields, partial(_fill, bins=bins, unit=nats_per_unit(base)))


@np.errstate(all="ignore")
def _fill(source: Source, bins: int | None, unit: float) -> ScoreTable:
    scores = ScoreTable(source)
    shared: dict[str, tuple[Array, int, Array]] = {}

    def table(x: pl.Series, y: pl.Series) -> tuple[Counts, int]:
        complete = len(y) == source.rows
        target = shared.get(y.name) if complete else None
        if target is None:
            coder, counts = coder_for(y, bins), np.arange(len(y) + 1.0)
            target = coder.encode(y), coder.size, xlogy(counts, counts)
            if complete:
                shared[y.name] = target
        classes, width, xlogx = target
        cut: Coder = (
            coder_for(x, None) if is_classes(x) else ByEdges(_mdl_edges(floats(x), classes, xlogx))
        )
        return count(cut.encode(x), classes, cut.size, width), width

    for names, counts in each_pair(scores, table):
        tables = Contingency.of(counts, skip_missing=True)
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
    return scores


def _mdl_edges(values: Array, classes: Array, xlogx: Array) -> Array:
    from polars_fsel.stats.kernels import best_cut

    order = np.argsort(values)
    values, classes = values[order], classes[order]
    edges, pending = [], [(0, len(values))]
    while pending:
        start, stop = pending.pop()
        n, totals = stop - start, np.bincount(classes[start:stop])
        cut, below, above = best_cut(
            values[start:stop], classes[start:stop], xlogx, np.zeros_like(totals), totals.copy()
        )
        if cut == 0:
            continue
        left = np.bincount(classes[start : start + cut], minlength=len(totals))
        k, k_below, k_above = (int(np.count_nonzero(c)) for c in (totals, left, totals - left))
        whole = xlogx[n] - xlogx[totals].sum()
        delta = math.log(3**k - 2) - (
            k * whole / n - k_below * below / cut - k_above * above / (n - cut)
        )
        if k > 1 and whole - below - above > math.log(n - 1) + delta:
            edges.append(values[start + cut])
            pending += [(start, start + cut), (start + cut, stop)]
    return np.sort(np.array(edges, np.float64))
