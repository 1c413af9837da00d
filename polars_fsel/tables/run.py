"""Running a score: now or on collection, on all the rows or on each group."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import (
    Concatenate,
    Literal,
    NamedTuple,
    Protocol,
    cast,
    overload,
)

import numpy as np
import polars as pl

from polars_fsel.core.columns import Data, Frame
from polars_fsel.core.numerics import Array
from polars_fsel.scan.groups import each_group, with_groups
from polars_fsel.scan.source import Source
from polars_fsel.tables.builder import LAST_FIELDS, Fields, ScoreTable, key_names, with_keys

type Grouping = Literal["each", "held", "streamed"]
"""How a table gets its groups: one at a time, many that are held in memory, or all in one scan."""


class Score(NamedTuple):
    """A score table's own columns, and how to fill them."""

    fields: Fields
    fill: Callable[[Source], ScoreTable]
    grouping: Grouping = "each"

    def compute(self, source: Source) -> ScoreTable:
        if self.grouping == "streamed":
            scores = self.fill(source)
        else:
            scores = fill_each_group(source, self.fill, together=self.grouping == "held")
        scores.apply_census()
        return scores


def fill_each_group(
    source: Source,
    fill: Callable[[Source], ScoreTable],
    names: list[str] | None = None,
    *,
    together: bool = True,
    wanted: Array | None = None,
) -> ScoreTable:
    """`fill` on the rows of the `wanted` groups, as `each_group` gives them; or on the whole.

    `names` are the features that it needs, if not all.
    """
    if "group_by" not in source.roles or (together and source.held is not None):
        return fill(source)
    source = with_groups(source)
    assert source.census is not None
    scores, read = (
        ScoreTable(source, source.census),
        replace(source, features=names or source.features),
    )
    with closing(each_group(read, together=together, wanted=wanted)) as runs:
        for numbers, rows in runs:
            scores.absorb(fill(rows), numbers)
    return scores


def score_table(data: Data, source: Source, score: Score) -> Frame:
    fields: Fields = {"feature": pl.String, **score.fields, **LAST_FIELDS}
    return _deferred(data, source, fields, lambda: score.compute(source).to_frame(score.fields))


def any_table(
    data: Data,
    source: Source,
    fields: Fields,
    compute: Callable[[Source], tuple[pl.DataFrame, Array]],
    *,
    together: bool = True,
    refuse_totals: bool = True,
) -> Frame:
    """A table that is not one row a feature. `compute` gives rows, and the group of each."""

    def run() -> pl.DataFrame:
        if "group_by" not in source.roles:
            return compute(source)[0]
        grouped = with_groups(source, refuse_totals=refuse_totals)
        tables, numbers = [pl.DataFrame(schema=dict(fields))], [np.zeros(0, np.intp)]
        with closing(each_group(grouped, together=together)) as runs:
            for own_numbers, rows in runs:
                table, groups = compute(rows)
                tables.append(table)
                numbers.append(own_numbers[groups])
        group_of_row = np.concatenate(numbers)
        order = np.argsort(group_of_row, kind="stable")
        assert grouped.groups is not None
        table = pl.concat(tables, rechunk=True)[order]
        return with_keys(grouped.groups.keys[group_of_row[order]], table)

    return _deferred(data, source, fields, run)


def _deferred(data: Data, source: Source, fields: Fields, run: Callable[[], pl.DataFrame]) -> Frame:
    """`run()`; or for a LazyFrame, a plan that will call it."""
    if not isinstance(data, pl.LazyFrame):
        return run()
    keys = source.roles.get("group_by", [])
    names = key_names(keys, list(fields))
    of_keys = {name: source.dtypes[key] for name, key in zip(names, keys, strict=True)}
    return pl.defer(run, schema={**of_keys, **fields}).cache()


class TableFunction[**P](Protocol):
    @overload
    def __call__(
        self, frame: pl.DataFrame | Sequence[Frame], *args: P.args, **kwargs: P.kwargs
    ) -> pl.DataFrame: ...

    @overload
    def __call__(self, frame: pl.LazyFrame, *args: P.args, **kwargs: P.kwargs) -> pl.LazyFrame: ...


def lazy_if_lazy[**P](function: Callable[Concatenate[Data, P], Frame]) -> TableFunction[P]:
    """Tell type checkers that a LazyFrame gives a LazyFrame, and all else a DataFrame."""
    return cast(TableFunction[P], function)
