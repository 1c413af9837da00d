"""How each column will be treated, and why."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import (
    MAX_LABELS,
    Data,
    Frame,
    IntoColumn,
    IntoColumns,
    are_labels,
    floats,
    kind_of,
)
from polars_fsel.core.limits import MAX_GROUPS
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.census import CensusReducer
from polars_fsel.scan.distinct import DistinctReducer
from polars_fsel.scan.driver import scan, scan_with_census
from polars_fsel.scan.reducer import ColumnReducer, Together
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source, names_or_ids
from polars_fsel.stats.products.terms import MAX_LEVELS
from polars_fsel.tables.builder import CONSTANT, INFINITE, Fields
from polars_fsel.tables.run import any_table, lazy_if_lazy

_FIELDS: Fields = {
    **dict.fromkeys(("feature", "role", "dtype", "kind"), pl.String),
    **dict.fromkeys(("missing", "levels", "n"), pl.Int64),
    "note": pl.String,
}


@lazy_if_lazy
def profile(
    frame: Data,
    target: IntoColumn | None = None,
    features: IntoColumns | None = None,
    *,
    group_by: IntoColumns | None = None,
    executor: Executor | None = None,
) -> Frame:
    """How each column will be treated, and why. The target comes first, then the frame's order.

    `kind` is "numeric", "labels" or "categorical". `levels` counts distinct values, for numbers
    only up to 32. `note` points out constants, names and IDs, row counters, infinities and
    numbers read as text. The target's `missing` counts rows that the other counts leave out.
    One scan.
    `group_by` takes a scan to find the groups, and one for each run of them that fits in memory.

    >>> df = pl.DataFrame({"row": [1, 2, 3, 4, 5], "g": ["a", "b", "a", None, "a"]})
    >>> df.fsel.profile().select("feature", "kind", "missing", "levels").rows()
    [('row', 'numeric', 0, 5), ('g', 'categorical', 1, 2)]
    """
    source = resolve(
        frame, target, features, target_kinds=None, group_by=group_by, executor=executor
    )
    return any_table(frame, source, _FIELDS, _table)


class _Summary(NamedTuple):
    n: int = 0
    finite: bool = True
    rises: bool = False
    """Whether it is integers that rise in every row, from `first` to `last`."""
    first: float = np.nan
    last: float = np.nan


class _SummaryReducer(ColumnReducer[_Summary]):
    def empty_column(self, name: str) -> _Summary:
        return _Summary()

    def reduce_column(self, batch: Batch, name: str) -> _Summary:
        column = batch.column(name)
        if column.dtype.is_float():
            values = floats(column)
            return _Summary(len(values) - int(np.isnan(values).sum()), not np.isinf(values).any())
        n = len(column) - column.null_count()
        if not column.dtype.is_integer() or column.has_nulls():
            return _Summary(n)
        values = floats(column)
        return _Summary(n, True, bool((values[1:] > values[:-1]).all()), values[0], values[-1])

    def merge_column(self, total: _Summary, later: _Summary) -> _Summary:
        rises = total.rises and later.rises and total.last < later.first
        finite = total.finite and later.finite
        return _Summary(total.n + later.n, finite, rises, total.first, later.last)


def _kind(distinct: pl.Series, n: int) -> str:
    if kind_of(distinct.dtype) == "categorical":
        return "categorical"
    labels = n > 0 and are_labels(floats(distinct), n)
    return "labels" if labels or distinct.dtype == pl.Boolean else "numeric"


def _note(summary: _Summary, kind: str, levels: int, rows: int, is_target: bool) -> str | None:
    if levels < 2 or not summary.finite:
        return INFINITE if not summary.finite else CONSTANT if levels else "all missing"
    if is_target:
        return "taken as " + ("numbers" if kind == "numeric" else "classes")
    if kind == "categorical" and (reason := names_or_ids(levels, rows)):
        return f"{reason}: set aside where there is a target, unless named"
    if kind == "categorical" and levels > MAX_LEVELS:
        return f"more than {MAX_LEVELS} levels: set aside in models, unless named"
    if summary.rises and rows >= 5:
        return "rises in every row, like a row counter or ID: used as a number unless left out"
    return None


def _table(source: Source) -> pl.DataFrame:
    names = list(dict.fromkeys([*source.required, *source.features]))
    numbers = {name: MAX_LABELS for name in names if not source.is_text(name)}
    both = Together(_SummaryReducer(names), DistinctReducer(numbers, source.dtypes))
    if source.census is None:
        census, (summaries, of_numbers) = scan_with_census(source, both)
    else:  # A group has counts of its own, but is not judged again.
        text = CensusReducer(counted=[name for name in names if name not in numbers])
        (summaries, of_numbers), own = scan(source, Together(both, text))
        census = replace(own, misread=source.census.misread)

    rows: list[tuple[object, ...]] = []
    for name, summary in summaries.items():
        distinct = of_numbers[name].values if name in numbers else census.levels[name].drop_nulls()
        kind, levels, is_target = _kind(distinct, summary.n), len(distinct), name == source.target
        rows.append(
            (
                name,
                "target" if is_target else "feature",
                type(source.dtypes[name]).__name__,
                kind,
                census.skipped if is_target else census.rows - summary.n,
                levels if levels <= numbers.get(name, MAX_GROUPS) else None,
                summary.n,
                census.misread.get(name) or _note(summary, kind, levels, census.rows, is_target),
            )
        )
    for name in source.unsuited:
        dtype = type(source.dtypes[name]).__name__
        rows.append((name, "feature", dtype, None, None, None, None, "no method takes this type"))
    return pl.DataFrame(rows, schema=dict(_FIELDS), orient="row")
