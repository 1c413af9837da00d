"""Running a score: now or on collection, on all the rows or on each group."""

from collections.abc import Callable, Sequence
from typing import (
    Any,
    Concatenate,
    Literal,
    NamedTuple,
    ParamSpec,
    Protocol,
    TypeAlias,
    cast,
    overload,
)

import polars as pl

from polars_fsel.core.columns import Data, Frame
from polars_fsel.scan.driver import scan_with_census
from polars_fsel.scan.groups import GroupSizes, each_group
from polars_fsel.scan.source import Source
from polars_fsel.tables.builder import LAST_FIELDS, Fields, ScoreTable, key_names, with_keys

P = ParamSpec("P")

Grouping: TypeAlias = Literal["each", "held", "streamed"]
"""How a table gets its groups: one at a time, many that are held in memory, or all in one scan."""


class Score(NamedTuple):
    """A score table's own columns, and how to fill them."""

    fields: Fields
    fill: Callable[[Source], ScoreTable]
    grouping: Grouping = "each"

    def compute(self, source: Source) -> ScoreTable:
        scores = self.fill(source)
        scores.apply_census()
        return scores


def score_table(data: Data, source: Source, score: Score) -> Frame:
    schema: Fields = {"feature": pl.String, **score.fields, **LAST_FIELDS}

    def compute(rows: Source) -> pl.DataFrame:
        return score.compute(rows).to_frame(score.fields)

    return any_table(data, source, schema, compute, grouping=score.grouping)


def any_table(
    data: Data,
    source: Source,
    fields: Fields,
    compute: Callable[[Source], pl.DataFrame],
    *,
    grouping: Grouping = "each",
    refuse_totals: bool = True,
) -> Frame:
    """`compute(source)`; or for a LazyFrame, a plan that will call it."""
    keys = source.roles.get("group_by", [])
    names = key_names(keys, list(fields))
    schema: dict[str, Any] = {
        **{name: source.dtypes[key] for name, key in zip(names, keys, strict=True)},
        **fields,
    }

    def run() -> pl.DataFrame:
        if grouping == "streamed" or not keys:
            return compute(source)
        heads, tables = [], []
        census, sizes = scan_with_census(source, GroupSizes(keys), refuse_totals=refuse_totals)
        for own_keys, rows in each_group(source, census, sizes, together=grouping == "held"):
            table = compute(rows)
            numbers = (
                table.drop_in_place(table.columns[0]) if rows.group_count else [0] * len(table)
            )
            tables.append(table)
            heads.append(own_keys[numbers])
        if not tables:
            return pl.DataFrame(schema=schema)
        return with_keys(pl.concat(heads), pl.concat(tables))

    return pl.defer(run, schema=schema).cache() if isinstance(data, pl.LazyFrame) else run()


class TableFunction(Protocol[P]):
    @overload
    def __call__(
        self, frame: pl.DataFrame | Sequence[Frame], *args: P.args, **kwargs: P.kwargs
    ) -> pl.DataFrame: ...

    @overload
    def __call__(self, frame: pl.LazyFrame, *args: P.args, **kwargs: P.kwargs) -> pl.LazyFrame: ...


def lazy_if_lazy(function: Callable[Concatenate[Data, P], Frame]) -> TableFunction[P]:
    """Tell type checkers that a LazyFrame gives a LazyFrame, and all else a DataFrame."""
    return cast(TableFunction[P], function)
