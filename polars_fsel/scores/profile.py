"""How each column will be treated, and why."""

from concurrent.futures import Executor
from dataclasses import replace

import polars as pl

from polars_fsel.core.columns import (
    MAX_LABELS,
    Data,
    Frame,
    IntoColumn,
    IntoColumns,
    are_class_codes,
    are_labels,
    floats,
    kind_of,
    names_classes,
)
from polars_fsel.core.docstrings import documented
from polars_fsel.core.limits import MAX_GROUPS
from polars_fsel.scan.census import Census, CensusReducer
from polars_fsel.scan.distinct import DistinctReducer
from polars_fsel.scan.driver import scan, scan_with_census
from polars_fsel.scan.misreads import DATES_AS_TEXT
from polars_fsel.scan.reducer import Together
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source, names_or_ids
from polars_fsel.stats.extremes import Extremes, ExtremesReducer
from polars_fsel.stats.products.terms import MAX_LEVELS
from polars_fsel.tables.builder import CONSTANT, INFINITE, Fields
from polars_fsel.tables.run import any_table, lazy_if_lazy

_FEW_VALUES = 4  # With no more than these, no value stands apart from "the rest".
_FIELDS: Fields = {
    **dict.fromkeys(("feature", "role", "dtype", "kind"), pl.String),
    **dict.fromkeys(("missing", "levels", "n"), pl.Int64),
    "note": pl.String,
}


@lazy_if_lazy
@documented()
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
    only up to 32. `note` points out constants, names and IDs, row counters, infinities, numbers
    and dates read as text, a row of totals, and a value such as -999 that may stand for a gap. It
    never refuses the data. The target's `missing` counts rows that the other counts leave out.
    One scan.

    Returns
    -------
    One row a column: `feature`, `role`, `dtype`, `kind`, `missing`, `levels`, `n` and `note`. It is
    lazy if the frame is.

    Examples
    --------
    >>> df = pl.DataFrame({"row": [1, 2, 3, 4, 5], "g": ["a", "b", "a", None, "a"]})
    >>> df.fsel.profile().select("feature", "kind", "missing", "levels").rows()
    [('row', 'numeric', 0, 5), ('g', 'categorical', 1, 2)]
    """
    source = resolve(
        frame, target, features, target_kinds=None, group_by=group_by, executor=executor
    )
    return any_table(frame, source, _FIELDS, _table, refuse_totals=False)


def _kind(distinct: pl.Series, n: int) -> str:
    if kind_of(distinct.dtype) == "categorical":
        return "categorical"
    labels = n > 0 and are_labels(floats(distinct), n)
    return "labels" if labels or distinct.dtype == pl.Boolean else "numeric"


def _note(
    name: str, extremes: Extremes, distinct: pl.Series, census: Census, is_target: bool
) -> str | None:
    levels, is_text = len(distinct), kind_of(distinct.dtype) == "categorical"
    if name in census.misread or name in census.totalled:
        return census.misread.get(name, census.totals_problem)
    if levels < 2 or not extremes.is_finite:
        with_gaps = "one value and gaps, which the filters and models tell apart"
        constant = CONSTANT if extremes.n == census.rows else with_gaps
        return INFINITE if not extremes.is_finite else constant if levels else "all missing"
    notes = []
    if is_target:
        classes = names_classes(distinct.dtype) or are_class_codes(floats(distinct), extremes.n)
        notes.append("taken as " + ("classes" if classes else "numbers"))
    if levels > _FEW_VALUES and (found := extremes.outlying_codes()):
        codes, repeats = " or ".join(f"{code + 0:.10g}" for code in found[0]), found[1]
        notes.append(
            f"{codes} occurs {repeats:,} times, far outside the other values. "
            "If it stands for a gap, replace it with null"
        )
    if notes:
        return "; ".join(notes)
    if is_text and (
        reason := DATES_AS_TEXT if name in census.dates else names_or_ids(levels, census.rows)
    ):
        return f"{reason}: set aside where there is a target, unless named"
    if is_text and levels > MAX_LEVELS:
        return f"more than {MAX_LEVELS} levels: set aside in models, unless named"
    if extremes.rises and census.rows >= 5:
        return "rises in every row, like a row counter or ID: used as a number unless left out"
    return None


def _table(source: Source) -> pl.DataFrame:
    names = list(dict.fromkeys([*source.required, *source.features]))
    numbers = {name: MAX_LABELS for name in names if not source.is_text(name)}
    both = Together(ExtremesReducer(names), DistinctReducer(numbers, source.dtypes))
    if source.census is None:
        census, (summaries, of_numbers) = scan_with_census(source, both, refuse_totals=False)
    else:  # A group has counts of its own, but is not judged again.
        text = CensusReducer(counted=[name for name in names if name not in numbers])
        (summaries, of_numbers), own = scan(source, Together(both, text))
        census = replace(source.census, rows=own.rows, skipped=own.skipped, levels=own.levels)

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
                _note(name, summary, distinct, census, is_target),
            )
        )
    for name in source.unsuited:
        dtype = type(source.dtypes[name]).__name__
        rows.append((name, "feature", dtype, None, None, None, None, "no method takes this type"))
    return pl.DataFrame(rows, schema=dict(_FIELDS), orient="row")
