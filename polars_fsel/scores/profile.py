"""How each column will be treated, and why."""

import numpy as np
import polars as pl

from polars_fsel.core.columns import (
    MAX_LABELS,
    FrameT,
    IntoColumn,
    IntoColumns,
    are_labels,
    every_series,
    floats,
    kind_of,
    present,
)
from polars_fsel.scan.levels import MAX_GROUPS
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source, names_or_ids
from polars_fsel.stats.products.terms import MAX_LEVELS
from polars_fsel.stats.sample import more_distinct
from polars_fsel.tables.builder import CONSTANT, INFINITE, Fields
from polars_fsel.tables.run import any_table

_FIELDS: Fields = {
    **dict.fromkeys(("feature", "role", "dtype", "kind"), pl.String),
    **dict.fromkeys(("missing", "levels", "n"), pl.Int64),
    "note": pl.String,
}


def profile(
    frame: FrameT,
    target: IntoColumn | None = None,
    features: IntoColumns | None = None,
    *,
    group_by: IntoColumns | None = None,
) -> FrameT:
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
    source = resolve(frame, target, features, target_kinds=None, group_by=group_by)
    return any_table(frame, source, _FIELDS, _table)


class _Column:
    def __init__(self, empty: pl.Series) -> None:
        self.text = kind_of(empty.dtype) == "categorical"
        self.most = MAX_GROUPS if self.text else MAX_LABELS
        self.distinct, self.n, self.finite = empty, 0, True
        self.counts_rows, self._last = empty.dtype.is_integer(), -np.inf

    def see(self, column: pl.Series) -> None:
        kept = present(column)
        self.n += len(column) if kept is None else int(kept.sum())
        self.distinct = more_distinct(self.distinct, column, self.most)
        if column.dtype.is_float():
            self.finite &= not np.isinf(floats(column)).any()
        if self.counts_rows:
            values = floats(column)
            self.counts_rows = bool((np.diff(values, prepend=self._last) > 0).all())
            self._last = values[-1]

    def kind(self) -> str:
        if self.text:
            return "categorical"
        labels = self.n > 0 and are_labels(floats(self.distinct), self.n)
        return "labels" if labels or self.distinct.dtype == pl.Boolean else "numeric"

    def note(self, rows: int, is_target: bool) -> str | None:
        levels = len(self.distinct)
        if levels < 2 or not self.finite:
            return INFINITE if not self.finite else CONSTANT if levels else "all missing"
        if is_target:
            return "taken as " + ("numbers" if self.kind() == "numeric" else "classes")
        if self.text and (reason := names_or_ids(levels, rows)):
            return f"{reason}: set aside where there is a target, unless named"
        if self.text and levels > MAX_LEVELS:
            return f"more than {MAX_LEVELS} levels: set aside in models, unless named"
        if self.counts_rows and rows >= 5:
            return "rises in every row, like a row counter or ID: used as a number unless left out"
        return None


def _table(source: Source) -> pl.DataFrame:
    first = [] if source.target is None else [source.target]
    empty = every_series(source.empty(first + source.features))
    columns = {name: _Column(column) for name, column in empty.items()}
    for batch in source.batches(list(columns)):
        for name, column in every_series(batch).items():
            columns[name].see(column)
    misread = source.misread()
    rows: list[tuple[object, ...]] = [
        (
            name,
            "target" if name == source.target else "feature",
            type(source.dtypes[name]).__name__,
            column.kind(),
            source.skipped if name == source.target else source.rows - column.n,
            len(column.distinct) if len(column.distinct) <= column.most else None,
            column.n,
            misread.get(name) or column.note(source.rows, name == source.target),
        )
        for name, column in columns.items()
    ]
    for name in source.unsuited:
        dtype = type(source.dtypes[name]).__name__
        rows.append((name, "feature", dtype, None, None, None, None, "no method takes this type"))
    return pl.DataFrame(rows, schema=dict(_FIELDS), orient="row")
