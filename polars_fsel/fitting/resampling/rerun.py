"""Running a procedure again on each fold's training rows, and testing it on the rest."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_fsel.core.arguments import schema_of
from polars_fsel.core.columns import Frame, IntoColumn, col, unused_name, values_of
from polars_fsel.core.errors import ArgumentError, ArgumentTypeError, ColumnNotFoundError, DataError
from polars_fsel.fitting.arguments.options import Options
from polars_fsel.fitting.arguments.specify import specify
from polars_fsel.fitting.fits import fit
from polars_fsel.fitting.products import folding_for
from polars_fsel.fitting.search.result import SearchResult
from polars_fsel.results.model import LinearModel
from polars_fsel.results.selection import Selection
from polars_fsel.scan.resolve import resolve
from polars_fsel.stats.products.encoder import Rows

_CHANGED = (
    "the function changes or adds columns, which held-out rows would not get. Do that before "
    "`validate`, or give expressions as the target and features"
)
_REORDERED = (
    "the lazy frame gives its rows in another order each time, so numbered folds would overlap. "
    "Give its `join`, `unique` or `group_by` a `maintain_order=`, or give a column as `folds` "
    "or `groups`"
)


class Outcome(NamedTuple):
    fold: str
    n: int
    weight: float
    errors: float
    features: list[str]


class _Totals(NamedTuple):
    n: int
    weight: float
    errors: float
    checksum: int


def rerun(frame: Frame, select: Callable[..., Selection], options: Options) -> Iterator[Outcome]:
    roles = options.fold_columns
    source = resolve(frame, None, [], target_kinds=None, **roles)  # type: ignore[arg-type]
    ids = source.roots(*(name for names in source.roles.values() for name in names))
    shown, whole = cs.by_name(schema_of(frame)), _run(select, frame)
    if not set(ids).isdisjoint(whole._candidates):
        shown -= cs.by_name(ids)  # The function would take the fold or group for a feature.
        whole = _run(select, frame.select(shown))

    rows = _rows(frame, whole, options)
    folding = folding_for([rows.source], options)
    if folding.column is not None:  # An expression for it must see every row.
        name = unused_name("fold", rows.source.dtypes)
        frame = frame.with_columns(rows.source.original(folding.column)[0].alias(name))
        folding = replace(folding, column=name)
    numbered, position = rows.numbered(frame, original=True)  # type: ignore[type-var]
    label = folding.label(position).cast(pl.String).alias("fold")
    sums = numbered.lazy().group_by(label).agg(checksum=_checksum(rows)).sort("fold").collect()
    total = sums["checksum"].sum()

    for key, checksum in sums.rows():
        fold = folding.name(key)
        training = numbered.filter(label != fold).select(shown)
        selection = _run(select, training)
        if isinstance(selection, SearchResult):
            model = selection.model
        else:
            model = fit(training, *_inputs(selection))
        seen, held = (_totals(model, rows, f) for f in (training, numbered.filter(label == fold)))
        if (seen.checksum, held.checksum) != (total - checksum, checksum):
            raise DataError(_REORDERED)
        if not _takes_rows_as_they_are(selection, model, training, seen):
            raise ArgumentError(_CHANGED)
        yield Outcome(fold, held.n, held.weight, held.errors, selection.features)


def _run(select: Callable[..., Selection], frame: Frame) -> Selection:
    selection = select(frame)
    if not isinstance(selection, Selection) or selection.target is None:
        raise ArgumentTypeError(
            "the function must return a Selection that was made with a target: "
            "end it with a search, or with `screen` rather than `keep_best`"
        )
    if not schema_of(frame).keys() >= {*selection.columns, *selection._spared}:
        raise ArgumentError(_CHANGED)
    return selection


def _inputs(selection: Selection) -> tuple[IntoColumn, list[IntoColumn]]:
    assert selection._inputs is not None
    return selection._inputs


def _rows(frame: Frame, selection: Selection, options: Options) -> Rows:
    """The rows of the frame that a model of this selection's kind uses."""
    if not isinstance(selection, SearchResult):
        return Rows(*specify(frame, _inputs(selection)[0], [], options))
    spec, recipe = selection._spec, selection._request
    names = spec.scanned()[:-1] if spec.missing == "drop" else []
    complete = [spec.variables[name].argument for name in names]
    options = replace(options, weights=recipe.options.weights, missing="drop")
    try:
        return Rows(*specify(frame, recipe.target, complete, options))
    except ColumnNotFoundError:
        raise ArgumentError(_CHANGED) from None


def _checksum(rows: Rows) -> pl.Expr:
    """A sum that tells sets of rows apart, from the columns that the target is made of."""
    assert rows.spec.target is not None
    columns = pl.struct(map(col, rows.source.roots(rows.spec.target)))
    return (columns.hash() % 2**20).cast(pl.Int64).sum()


def _totals(model: LinearModel, rows: Rows, frame: Frame) -> _Totals:
    assert rows.spec.target is not None
    y, weights = values_of(rows.source.original(rows.spec.target)), rows.spec.weights
    if model.positive_class is not None:
        y = (y.cast(pl.String) == model.positive_class).cast(pl.Float64)
    w = pl.lit(1.0) if weights is None else values_of(rows.source.original(weights))
    weight = pl.len().cast(pl.Float64) if weights is None else w.sum()
    errors = ((y - model.predict()) ** 2 * w).sum()
    totals = frame.lazy().select(n=pl.len(), w=weight, errors=errors, sum=_checksum(rows))
    return _Totals(*totals.collect().row(0))


def _takes_rows_as_they_are(
    selection: Selection, model: LinearModel, training: Frame, seen: _Totals
) -> bool:
    """Held-out rows do not pass through the function, so it must not have changed any value."""
    if seen.n == model.n:
        tss = model.rss / max(1 - (model.criteria["r2"] or 0), 1e-12) or seen.errors * 1e12
        return abs(seen.errors - model.rss) <= 1e-4 * model.rss + 1e-9 * tss
    if not isinstance(selection, SearchResult):
        return True
    # It has left rows out, so the errors cannot be compared. Look for values that it saw.
    used = {*selection.columns, *selection._spared}
    tests = [
        (variable.on_new_rows() == origin).any().alias(str(index))
        for index, (name, origin) in enumerate(selection._origins.items())
        if used.issuperset((variable := selection._spec.variables[name]).columns)
        and variable.roots is None
        and not np.isnan(origin)
    ]
    return not tests or all(training.lazy().select(tests).collect().row(0))
