"""The rows and columns that one call uses."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from itertools import compress

import polars as pl

from polars_fsel.core.arguments import label_of, schema_of
from polars_fsel.core.columns import (
    KINDS,
    LONG_INTEGERS,
    Data,
    Frame,
    FrameT,
    are_plain,
    col,
    is_present,
    kind_of,
    roots_of,
    unused_name,
    values_of,
)
from polars_fsel.core.errors import ArgumentError
from polars_fsel.core.limits import MAX_GROUPS, too_many_groups
from polars_fsel.scan.census import Census, CensusReducer
from polars_fsel.scan.keys import Groups, HeldGroups
from polars_fsel.scan.misreads import DATES_AS_TEXT
from polars_fsel.scan.parts import parts_of
from polars_fsel.scan.totals import TOTALS_ROWS

_SUMMED_COLUMNS = 16  # From each end. A few are enough to show a row of totals.


@dataclass(frozen=True, eq=False)
class Source:
    """A frame in one or more parts, with the columns that a call uses. `resolve` makes it.

    Expressions have been added to the parts under their display names, so from here on every
    column is a name.
    """

    parts: tuple[Frame, ...]
    dtypes: dict[str, pl.DataType]
    target: str | None
    features: list[str]
    schema: dict[str, pl.DataType] = field(default_factory=dict)
    """Of the user's own frame, before any expression took a column's name."""
    named: frozenset[str] = frozenset()
    """The features that were asked for by name, and so are never set aside."""
    computed: dict[str, pl.Expr] = field(default_factory=dict)
    roles: dict[str, list[str]] = field(default_factory=dict)
    """The columns given for `weights`, `group_by` and the like."""
    unsuited: list[str] = field(default_factory=list)
    """Default features of a type that the method does not take."""
    executor: Executor | None = None
    complete: tuple[str, ...] = ()
    """The columns, besides the target, that a row must have to be usable."""
    weights: str | None = None
    """A column in which a usable row is not 0."""
    exposure: str | None = None
    """A column that a usable row has. A row with no exposure and no count is of no use."""
    flag: tuple[str, bool] | None = None
    """A Boolean column, and its value in a usable row. Null counts as False."""
    census: Census | None = None
    """Of the whole input, once it has been taken."""
    groups: Groups | None = None
    """Those of `group_by`, once they have been found."""

    def with_census(self, census: Census) -> Source:
        """The same, for further scans that need not take the census again.

        Integers too long for Float64 are measured from their first value, which no score notices.
        """
        if self.census is not None or not census.long_integers:
            return replace(self, census=census)
        moved = [
            (col(name).cast(pl.Int128) - pl.lit(first, pl.Int128)).cast(pl.Float64)
            for name, first in census.long_integers.items()
        ]
        dtypes = self.dtypes | dict.fromkeys(census.long_integers, pl.Float64())
        source = self.map_parts(lambda part: part.with_columns(moved))
        return replace(source, dtypes=dtypes, census=census)

    def map_parts(self, change: Callable[[Frame], Frame]) -> Source:
        return replace(self, parts=tuple(map(change, self.parts)))

    def with_expressions(
        self, data: Data, expressions: Sequence[pl.Expr]
    ) -> tuple[Source, list[str]]:
        """The source with more expressions on the user's own `data`, and their names."""
        names = [unused_name(f"added {i}", self.dtypes) for i in range(len(expressions))]
        added = self.computed | dict(zip(names, expressions, strict=True))
        parts = [
            part.lazy().with_columns(expression.alias(name) for name, expression in added.items())
            for part in parts_of(data)
        ]
        return replace(self, parts=tuple(parts)), names

    def in_memory(self, rows: pl.DataFrame) -> Source:
        """The same call on rows that have been collected from it."""
        dtypes = self.dtypes | schema_of(rows)
        return replace(self, parts=(rows,), dtypes=dtypes, executor=None)

    @property
    def held(self) -> HeldGroups | None:
        return self.groups if isinstance(self.groups, HeldGroups) else None

    @property
    def is_in_memory(self) -> bool:
        return all(isinstance(part, pl.DataFrame) for part in self.parts)

    def is_text(self, name: str) -> bool:
        return kind_of(self.dtypes[name]) == "categorical"

    def are_plain(self, names: Sequence[str]) -> bool:
        return are_plain(map(self.dtypes.__getitem__, names))

    def roots(self, *names: str) -> list[str]:
        """The columns of the user's frame that make these."""
        return roots_of(self.computed.get(name, name) for name in names)

    def require_target_apart(self) -> None:
        if self.target in self.named:
            raise ArgumentError(f"the target {self.target!r} cannot also be a feature")

    def original(self, name: str) -> tuple[pl.Expr, pl.DataType]:
        """A column as an expression on the user's own frame."""
        return self.computed.get(name, col(name)), self.dtypes[name]

    def typed(self, name: str) -> tuple[pl.Expr, pl.DataType]:
        return col(name), self.dtypes[name]

    def unsuited_reasons(self) -> dict[str, str]:
        return {n: f"the type {type(self.dtypes[n]).__name__} does not suit" for n in self.unsuited}

    def unsuited_text(self) -> list[str]:
        """String columns that the method skips, to be scanned in case they are misread numbers."""
        return [name for name in self.unsuited if type(self.dtypes[name]) is pl.String]

    @property
    def required(self) -> list[str]:
        """The columns that decide whether a row is usable."""
        names = *self.complete, self.target, self.weights, self.exposure, self.flag and self.flag[0]
        return [name for name in names if name is not None]

    def usable(self, *, original: bool = False) -> pl.Expr:
        """Which rows are used. `original` asks it of the user's own frame."""
        typed = self.original if original else self.typed
        tests = [
            is_present(typed(name)) for name in (*self.complete, self.target) if name is not None
        ]
        if self.weights is not None:
            tests.append(values_of(typed(self.weights)).fill_null(0) != 0)
        if self.exposure is not None and self.target is not None:
            exposure, count = (values_of(typed(name)) for name in (self.exposure, self.target))
            tests.append(exposure.is_not_null() & ((exposure != 0) | (count != 0)).fill_null(False))
        if self.flag is not None:
            tests.append(typed(self.flag[0])[0].fill_null(False) == self.flag[1])
        return pl.all_horizontal(tests or [True])

    def numbered(
        self, part: FrameT, offset: int, *, original: bool = False
    ) -> tuple[FrameT, pl.Expr]:
        """A part's usable rows, and an expression for their positions, from `offset` on.

        A row index streams. A running count beside other columns makes Polars hold those.
        """
        name = unused_name("position", part.collect_schema())
        rows = part.filter(self.usable(original=original)).with_row_index(name)
        return rows, col(name).cast(pl.Int64) + offset

    def census_reducer(
        self, *, height: int | None = None, for_model: bool = False
    ) -> CensusReducer:
        """A known `height` spares a long table the reading of columns to total.

        A model counts its features' levels itself, and needs its numbers as they are.
        """
        used = self.features
        if self.target is not None and self.target not in used:
            used = [*used, self.target]
        types = list(map(type, map(self.dtypes.__getitem__, used)))
        distinct = set(types)  # A wide frame has few, which saves most passes over its names.

        def of_types(wanted: set[type]) -> list[str]:
            if distinct <= wanted or distinct.isdisjoint(wanted):
                return used[:] if distinct <= wanted else []
            return list(compress(used, map(wanted.__contains__, types)))

        text_types = {dtype for dtype in distinct if KINDS[dtype] == "categorical"}
        text, numbers = of_types(text_types), of_types(distinct - text_types)
        del numbers[_SUMMED_COLUMNS:-_SUMMED_COLUMNS]
        integers = of_types(LONG_INTEGERS)
        keys = {name for names in self.roles.values() for name in names}
        # A model's family, and the test that all groups get, depend on the target's values.
        may_be_classes = for_model or "group_by" in self.roles
        return CensusReducer(
            counted=[name for name in text if name == self.target or not for_model],
            labels=[self.target]
            if may_be_classes and self.target and self.target not in text
            else [],
            integers=[] if for_model else [n for n in integers if n not in keys],
            strings=[n for n in text if type(self.dtypes[n]) is pl.String and n not in keys],
            skipped_strings=self.unsuited_text(),
            summed=numbers if (height or 0) < TOTALS_ROWS else [],
            target=self.target,
        )

    def set_aside(self, census: Census) -> dict[str, str]:
        """The text features that are dates, IDs or past the limit, each with the reason."""
        reasons = self.dates_as_text(census)
        for name in census.levels:
            levels = census.level_count(name)
            if levels > MAX_GROUPS:
                reasons.setdefault(name, self.past_level_limit(name))
            elif self._may_set_aside(name) and (reason := names_or_ids(levels, census.rows)):
                reasons.setdefault(name, reason)
        return reasons

    def dates_as_text(self, census: Census) -> dict[str, str]:
        return dict.fromkeys(filter(self._may_set_aside, census.dates), DATES_AS_TEXT)

    def _may_set_aside(self, name: str) -> bool:
        return self.target not in (None, name) and name not in self.named

    def is_row_by_row(self, name: str) -> bool:
        """Whether an expression's value for a row depends on that row alone."""
        schema = {root: self.schema[root] for root in self.roots(name)}
        return self.computed[name].meta.is_row_separable(schema=schema)

    def label(self, name: str) -> str:
        """A column in a message: an expression is spelled out, unless it has a name of its own."""
        return label_of(name, self.computed.get(name))

    def past_level_limit(self, name: str) -> str:
        """The reason to set such a column aside, or an error if it was asked for."""
        if name in self.named or name == self.target:
            raise too_many_groups([name])
        return f"more than {MAX_GROUPS:,} levels"


def names_or_ids(levels: int, rows: int) -> str | None:
    """The reason to set text aside, if it has more levels than half the rows."""
    if levels > max(rows / 2, 1):
        return f"text with {levels:,} levels in {rows:,} rows, like names or IDs"
    return None
