"""Correlations between features."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import NUMERIC, Data, Frame, IntoColumns, present, series
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import check_choice, check_number
from polars_fsel.core.limits import check_square
from polars_fsel.core.numerics import Array, best_first
from polars_fsel.scan.collect import Collect
from polars_fsel.scan.driver import scan_with_census
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.scores.r2 import Method, r2_score
from polars_fsel.stats.pairs import Correlations, pairwise_correlations, stacked_correlations
from polars_fsel.stats.ranks import with_ranks
from polars_fsel.stats.stacks import map_stacks
from polars_fsel.tables.run import any_table, lazy_if_lazy


@lazy_if_lazy
@documented()
def correlations(
    frame: Data,
    features: IntoColumns | None = None,
    *,
    min_abs_r: float = 0,
    method: Method = "pearson",
    group_by: IntoColumns | None = None,
    executor: Executor | None = None,
) -> Frame:
    """Every pair of numeric features with its correlation `r`, strongest first.

    A pair uses the rows that have both. Where r is undefined it is null, and the pair is listed
    only if `min_abs_r` is 0. One scan, or two if gaps leave a pair little spread; Spearman holds
    the columns whole.

    Parameters
    ----------
    min_abs_r
        The weakest correlation to list.
    method
        "pearson", or "spearman" for the correlation of the ranks.

    Returns
    -------
    One row a pair: `feature`, `other`, `r` and `n`. It is lazy if the frame is.

    Examples
    --------
    >>> df = pl.DataFrame({"a": [1, 2, 3, 4], "b": [8, 6, 4, 2], "c": [1, 3, 2, 4]})
    >>> df.fsel.correlations(min_abs_r=0.9).rows()
    [('a', 'b', -1.0, 4)]
    """
    check_number("min_abs_r", min_abs_r, 0, 1)
    check_choice("method", method, Method)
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
    fields = {"feature": pl.String, "other": pl.String, "r": pl.Float64, "n": pl.Int64}
    table = partial(_table, least=min_abs_r, method=method)
    return any_table(frame, source, fields, table, together=method == "pearson")


def _table(source: Source, least: float, method: Method) -> tuple[pl.DataFrame, Array]:
    source = replace(source, unsuited=[])  # A table of pairs has no row in which to note them.
    names = pl.Series(source.features, dtype=pl.String)
    if source.held is not None and len(names):
        stacks = map_stacks(
            source, source.features, lambda stack: _listed(stacked_correlations(stack), least)
        )
        own = [pairs._replace(group=run.start + pairs.group) for run, pairs in stacks]
        return _named(names, _Pairs(*map(np.concatenate, zip(*own, strict=True))))
    if method == "pearson":
        r, n, _ = pairwise_correlations(source, source.features)
    else:
        census, rows = scan_with_census(source, Collect(source, source.features))
        r, n, _ = _spearman(source.with_census(census), rows.select(source.features))
    return _named(names, _listed(Correlations(r[None], n[None]), least))


class _Pairs(NamedTuple):
    group: Array
    left: Array
    right: Array
    r: Array
    n: Array


def _listed(stacked: Correlations, least: float) -> _Pairs:
    """The pairs to list, strongest first."""
    r, n, _ = stacked
    listed = (r >= least) | (r <= -least) if least else np.ones(r.shape, bool)
    cells = np.nonzero(np.triu(listed, 1))
    order = best_first(-np.abs(r[cells]))
    group, left, right = (places[order] for places in cells)
    return _Pairs(group, left, right, r[group, left, right], n[group, left, right])


def _named(names: pl.Series, pairs: _Pairs) -> tuple[pl.DataFrame, Array]:
    """The table, and the group of each row."""
    table = {
        "feature": names.gather(pairs.left),
        "other": names.gather(pairs.right),
        "r": pl.Series(pairs.r, nan_to_null=True),
        "n": pairs.n.astype(np.int64),
    }
    return pl.DataFrame(table), pairs.group


def _spearman(source: Source, rows: pl.DataFrame) -> Correlations:
    names = source.features
    r, n, _ = pairwise_correlations(source.in_memory(with_ranks(rows, names)), names)
    # Ranks must be taken again on the rows that a column with gaps leaves.
    for index, name in enumerate(names):
        if (kept := present(series(rows, name))) is not None and kept.any():
            scores = r2_score("spearman").fill(replace(source.in_memory(rows), target=name))
            r[index] = r[:, index] = scores["r"][:, 0]
    return Correlations(r, n)
