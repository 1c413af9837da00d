"""How each column will be treated, and why."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import MAX_LABELS, Data, Frame, IntoColumn, IntoColumns
from polars_fsel.core.docstrings import documented
from polars_fsel.core.limits import MAX_GROUPS
from polars_fsel.core.numerics import Array
from polars_fsel.scan.census import Census, CensusReducer
from polars_fsel.scan.collect import Collect
from polars_fsel.scan.distinct import DistinctReducer
from polars_fsel.scan.driver import scan, scan_with_census
from polars_fsel.scan.misreads import DATES_AS_TEXT
from polars_fsel.scan.reducer import Together
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source, names_or_ids
from polars_fsel.stats.extremes import ExtremesReducer
from polars_fsel.stats.products.terms import MAX_LEVELS
from polars_fsel.stats.summaries import Summaries
from polars_fsel.stats.task import target_is_classes
from polars_fsel.tables.builder import CONSTANT, INFINITE, Fields
from polars_fsel.tables.run import any_table, lazy_if_lazy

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


class _Profile(NamedTuple):
    """Arrays are by column, and then by group."""

    census: Census
    names: list[str]
    summaries: Summaries
    rows: Array
    """The usable rows of each group."""
    skipped: Array
    target_is_classes: bool

    def name_of(self, entry: int) -> str:
        return self.names[entry // len(self.rows)]

    def where(self, test: Callable[[str], object]) -> Array:
        """Which entries are of a column that passes."""
        return np.repeat(np.array([bool(test(name)) for name in self.names], bool), len(self.rows))


def _table(source: Source) -> tuple[pl.DataFrame, Array]:
    profile = _measure(source)
    names, found, count = profile.names, profile.summaries, len(profile.rows)
    column, group = np.divmod(np.arange(len(names) * count), count)
    is_text = profile.where(source.is_text)
    is_target = profile.where(lambda name: name == source.target)
    is_flag = profile.where(lambda name: source.dtypes[name] == pl.Boolean)
    is_labels = (found.are_labels & (found.n > 0)) | is_flag
    is_counted = found.levels <= np.where(is_text, MAX_GROUPS, MAX_LABELS)
    dtypes = [type(source.dtypes[name]).__name__ for name in names]
    table = pl.DataFrame(
        {
            "feature": pl.Series(names, dtype=pl.String).gather(column),
            "role": pl.Series(["feature", "target"]).gather(is_target.astype(np.intp)),
            "dtype": pl.Series(dtypes, dtype=pl.String).gather(column),
            "kind": pl.Series(["numeric", "labels", "categorical"]).gather(
                np.where(is_text, 2, is_labels)
            ),
            "missing": np.where(is_target, profile.skipped[group], profile.rows[group] - found.n),
            "levels": pl.Series(np.where(is_counted, found.levels, np.nan), nan_to_null=True),
            "n": found.n,
            "note": _notes(profile, is_text, is_target),
        }
    ).cast({"levels": pl.Int64})
    unsuited = [
        (
            name,
            "feature",
            type(source.dtypes[name]).__name__,
            *[None] * 4,
            "no method takes this type",
        )
        for name in source.unsuited
    ]
    own, own_group = np.divmod(np.arange(len(unsuited) * count), count)
    others = pl.DataFrame(unsuited, schema=dict(_FIELDS), orient="row")[own]
    return pl.concat([table, others]), np.append(group, own_group)


def _measure(source: Source) -> _Profile:
    names = list(dict.fromkeys([*source.required, *source.features]))
    numbers = {name: MAX_LABELS for name in names if not source.is_text(name)}
    both = Together(ExtremesReducer(names), DistinctReducer(numbers, source.dtypes))
    census, held = source.census, source.held
    if census is not None and held is not None:
        summaries = Summaries.of_held(scan(source, Collect(source, names)), names, held)
        rows, skipped = held.usable, held.sizes - held.usable
    else:
        if census is None:
            own, (extremes, distinct) = scan_with_census(source, both, refuse_totals=False)
            levels = {name: known.values for name, known in distinct.items()}
            census = replace(own, levels=own.levels | levels)
        else:  # A group has counts of its own, but is not judged again.
            text = CensusReducer(counted=[name for name in names if name not in numbers])
            (extremes, distinct), own = scan(source, Together(both, text))
        summaries = Summaries.of(
            [
                (extremes[n], distinct[n].values if n in numbers else own.levels[n].drop_nulls())
                for n in names
            ]
        )
        rows, skipped = np.array([own.rows]), np.array([own.skipped])
    classes = source.target is not None and target_is_classes(
        replace(source, census=census), "auto"
    )
    return _Profile(census, names, summaries, rows, skipped, classes)


def _notes(profile: _Profile, is_text: Array, is_target: Array) -> pl.Series:
    """For each entry, the first note that applies."""
    census, found = profile.census, profile.summaries
    rows, codes = np.tile(profile.rows, len(profile.names)), np.zeros(len(found.n), np.intp)
    texts: list[str | None] = [None]

    def note(where: Array, text: str | Callable[[int], str]) -> None:
        entries = np.flatnonzero(where & (codes == 0))
        codes[entries] = len(texts) + (0 if isinstance(text, str) else np.arange(len(entries)))
        texts.extend([text] if isinstance(text, str) else map(text, entries.tolist()))

    note(
        profile.where(census.misread.__contains__),
        lambda entry: census.misread[profile.name_of(entry)],
    )
    note(profile.where(census.totalled.__contains__), census.totals_problem)
    note(found.is_infinite, INFINITE)
    note(found.levels == 0, "all missing")
    note((found.levels == 1) & (found.n == rows), CONSTANT)
    note(found.levels == 1, "one value and gaps, which the filters and models tell apart")

    taken = "taken as " + ("classes" if profile.target_is_classes else "numbers")
    outlying = found.outlying_codes()

    def of_codes(entry: int) -> str:
        values, repeats = outlying[entry]
        return f"{taken}; " * bool(is_target[entry]) + (
            f"{' or '.join(f'{value + 0:.10g}' for value in values)} occurs {repeats:,} times, "
            "far outside the other values. If it stands for a gap, replace it with null"
        )

    note(np.isin(np.arange(len(codes)), list(outlying)), of_codes)
    note(is_target, taken)

    aside = ": set aside where there is a target, unless named"
    note(profile.where(census.dates.__contains__), DATES_AS_TEXT + aside)
    # The whole table decides what is set aside.
    ids = {name: names_or_ids(census.level_count(name), census.rows) for name in census.levels}
    note(is_text & profile.where(ids.get), lambda entry: f"{ids[profile.name_of(entry)]}{aside}")
    note(
        is_text & (found.levels > MAX_LEVELS),
        f"more than {MAX_LEVELS} levels: set aside in models, unless named",
    )
    note(
        found.rises & (rows >= 5),
        "rises in every row, like a row counter or ID: used as a number unless left out",
    )
    return pl.Series(texts, dtype=pl.String).gather(codes)
