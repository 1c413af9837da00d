"""A score table while it is being filled in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polars_fsel.core.columns import unused_name
from polars_fsel.core.numerics import Array, best_first
from polars_fsel.scan.census import Census
from polars_fsel.scan.keys import Groups
from polars_fsel.scan.source import Source
from polars_fsel.scan.threads import per_column

type Fields = Mapping[str, type[pl.DataType]]

LAST_FIELDS: Fields = {"n": pl.Int64, "note": pl.String}

_TEXT_FIELDS = ("note", "test")  # These hold the numbers of texts.

NO_ROWS = "no usable rows"
TOO_FEW = "too few rows"
CONSTANT = "constant"
CONSTANT_TARGET = "the target is constant on these rows"
INFINITE = "infinite values, or values too large to square"


class ScoreTable:
    """Arrays by (feature, group), NaN until filled. `key` orders the rows, least first."""

    def __init__(self, source: Source, census: Census, groups: Groups | None = None) -> None:
        """`groups` are any that the source did not yet know."""
        source = source if groups is None else replace(source, groups=groups)
        self.source = source if source.census is census else source.with_census(census)
        self.census = census
        self.features = list(source.features)
        self._shape = (len(self.features), 1 if source.groups is None else len(source.groups))
        self._values: dict[str, Array] = {}
        self._texts: list[str] = []
        self._index: dict[str, int] = {}

    def __getitem__(self, field: str) -> Array:
        if field not in self._values:
            self._values[field] = np.full(self._shape, np.nan)
        return self._values[field]

    def rows(self, names: Sequence[str]) -> slice | list[int]:
        if names == self.features:
            return slice(None)
        self._index = self._index or {name: row for row, name in enumerate(self.features)}
        return [self._index[name] for name in names]

    def put(self, names: Sequence[str], where: Array | None = None, **fields: Array | str) -> None:
        """An array is by (feature, group), or the same laid flat."""
        rows = self.rows(names)
        for field, values in fields.items():
            new = self._code(values) if isinstance(values, str) else self._2d(values)
            self[field][rows] = new if where is None else np.where(where, new, self[field][rows])

    def absorb(
        self, other: ScoreTable, groups: Array | slice = slice(None), where: Array | None = None
    ) -> None:
        """Take the scores of a table of some of the features, in some of the groups."""
        rows = self.rows(other.features)
        is_grid = isinstance(rows, list) and not isinstance(groups, slice)
        cells: Any = np.ix_(rows, groups) if is_grid else (rows, groups)  # type: ignore[arg-type]
        codes = np.array([*map(self._code, other._texts), np.nan])
        for field, values in other._values.items():
            if field in _TEXT_FIELDS:
                values = codes[np.fmax(values, -1).astype(np.intp)]
            if where is not None:
                values = np.where(where, values, self[field][cells])
            self[field][cells] = values

    def note(self, names: Sequence[str], where: Array, text: str) -> None:
        """Note these features `where` it applies, unless they have a note already."""
        if np.any(where):
            rows = self.rows(names)
            notes = self["note"][rows]
            self["note"][rows] = np.where(
                self._2d(where) & np.isnan(notes), self._code(text), notes
            )

    def void(self, name: str, reason: str, where: Array | None = None) -> None:
        """Set a feature aside, in all groups or some: its row stays, with no scores."""
        unknown = np.full(self._shape[1], np.nan)
        self.put([name], where, **{field: unknown for field in self._values if field != "n"})
        self.put([name], where, note=reason)

    def notes(self) -> list[str | None]:
        return [None if np.isnan(code) else self._texts[int(code)] for code in self["note"][:, 0]]

    def infinite(self) -> list[str]:
        if INFINITE not in self._texts:
            return []
        noted = (self["note"] == self._texts.index(INFINITE)).any(axis=1)
        return [self.features[row] for row in np.flatnonzero(noted)]

    def to_frame(self, fields: Fields) -> pl.DataFrame:
        """The finished table: groups in the order of their keys, and best first within each."""
        count, width = self._shape
        rows = best_first(np.ascontiguousarray(self["key"].T)).ravel()
        groups = np.repeat(np.arange(width), count)
        cells, texts = rows * width + groups, pl.Series(self._texts, dtype=pl.String)
        every = {**fields, **LAST_FIELDS}
        arrays = {field: self[field] for field in every}

        def column(field: str) -> pl.Series:
            values = pl.Series(field, arrays[field].take(cells), nan_to_null=True)
            if every[field] is pl.String:
                return texts.gather(values.cast(pl.UInt32)).alias(field)
            return values if every[field] is pl.Float64 else values.cast(every[field])

        names = pl.Series("feature", self.features, pl.String).gather(rows)
        table = pl.DataFrame([names, *per_column(column, list(every), len(cells))])
        known = self.source.groups
        return table if known is None else with_keys(known.keys[groups], table)

    def apply_census(self) -> None:
        """Void the scores of IDs and of numbers that were read as text."""
        misread, listed = self.census.misread, set(self.features) if self.census.misread else set()
        # Such a column gets a row even in a table of numbers, where the user would miss it.
        if extra := [n for n in self.source.unsuited if n in misread and n not in listed]:
            self.features += extra
            self._index, self._shape = {}, (len(self.features), self._shape[1])
            self._values = {
                field: np.pad(values, ((0, len(extra)), (0, 0)), constant_values=np.nan)
                for field, values in self._values.items()
            }
        # The census may be of more columns than this table has.
        reasons = self.source.set_aside(self.census) | misread
        of_target = None if self.source.target is None else misread.get(self.source.target)
        for name in self.features if reasons else ():
            if reason := of_target or reasons.get(name):
                self.void(name, reason)

    def _2d(self, values: Array) -> Array:
        return values if values.ndim == 2 else values.reshape(-1, self._shape[1])

    def _code(self, text: str) -> int:
        if text not in self._texts:
            self._texts.append(text)
        return self._texts.index(text)


def key_names(keys: Sequence[str], fields: Sequence[str]) -> list[str]:
    return [unused_name(key, [*fields, *(set(keys) - {key})]) for key in keys]


def with_keys(keys: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    """Put the key of each row's group before a table's columns."""
    names = key_names(keys.columns, table.columns)
    return pl.DataFrame(dict(zip(names + table.columns, [*keys, *table], strict=True)))
