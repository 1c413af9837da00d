"""Numbering a column's distinct values."""

from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import INTEGERS, kind_of
from polars_fsel.core.numerics import Array
lazy from polars_fsel.scan.kernels import number_hashes

_LONG = 50_000  # rows. A shorter column does not repay importing Numba.
_MOST_HASHED = 4096  # values. The chance that two of so many share a hash is 5 in 10¹³.


class Classes(NamedTuple):
    """A column's distinct values, and each row's place among them."""

    codes: Array
    values: pl.Series
    """Null stands for missing. Categories are String, and times are their numbers."""


def factorize(column: pl.Series) -> Classes:
    """The values come in order of first appearance, though null may come last.

    A long column of few values is numbered by their hashes, which are trusted to differ.
    """
    if column.dtype == pl.String:
        if (hashed := _by_hash(column)) is None:
            return _by_category(column)
        return Classes(hashed[0], column.gather(hashed[1]).alias(""))
    if column.dtype.is_float():
        column = column.fill_nan(None)
    elif column.dtype.is_temporal():
        column = column.to_physical()
    if kind_of(column.dtype) == "categorical":
        codes, firsts = _number(column.to_physical())
        return Classes(codes, column.gather(firsts).cast(pl.String))
    codes, firsts = _number(column.cast(pl.UInt8) if column.dtype == pl.Boolean else column)
    return Classes(codes, column.gather(firsts))


def _by_hash(column: pl.Series) -> tuple[Array, Array] | None:
    """`_number` by 64-bit hashes. None if the column is short, or has many values."""
    if len(column) < _LONG:
        return None
    codes, firsts = np.empty(len(column), np.intp), np.empty(_MOST_HASHED, np.intp)
    count = number_hashes(column.hash().to_numpy(), codes, firsts)
    return (codes, firsts[:count]) if count else None


def number_pairs(major: Array, minor: Array, minors: int) -> tuple[Array, Array]:
    """`_number` for the pairs of two columns' codes, of which the second has `minors`."""
    # Many pairs first appear late, which a table of slots is slow to find.
    return _number(pl.Series(major * minors + minor), prefer_hashes=True)


def _by_category(text: pl.Series) -> Classes:
    categories = pl.Categories.random()  # Polars numbers new categories as it meets them.
    coded = text.cast(pl.Categorical(categories))  # They last only as long as this does.
    values = categories.to_series().alias("")
    codes = coded.to_physical().fill_null(len(values)).to_numpy().astype(np.intp)
    return Classes(codes, values.extend_constant(None, int(text.has_nulls())))


def _number(column: pl.Series, *, prefer_hashes: bool = False) -> tuple[Array, Array]:
    """Number a column's values by first appearance. Returns the codes, and the first rows."""
    if column.null_count() == len(column):
        return _renumber(np.zeros(len(column), np.intp), 1)
    low, high = 0, np.inf
    if type(column.dtype) in INTEGERS:
        low, high = int(column.min()), int(column.max())  # type: ignore[arg-type]
    is_spread = high - low > max(len(column), 4096)  # Too much to index a table by.
    if (is_spread or prefer_hashes) and (hashed := _by_hash(column)) is not None:
        return hashed
    if is_spread:
        column, low, high = column.rank("dense"), 1, len(column)
    filled = column.fill_null(low) if column.has_nulls() else column
    slots = np.subtract(filled.to_numpy(), low, dtype=np.intp)
    if column.has_nulls():
        slots[column.is_null().to_numpy()] = high - low + 1
    return _renumber(slots, int(high - low) + 2)


def _renumber(slots: Array, size: int) -> tuple[Array, Array]:
    """`_number` for integers below `size`."""
    code_of_slot, firsts = np.full(size, -1), np.zeros(0, np.intp)

    def add_new(rows: Array) -> None:
        nonlocal firsts
        own = slots[rows]
        code_of_slot[own[::-1]] = rows[::-1]  # The last write wins.
        new = rows[code_of_slot[own] == rows]
        code_of_slot[slots[new]] = len(firsts) + np.arange(len(new))
        firsts = np.append(firsts, new)

    # Most values show in the first rows, and then only the others need be looked for.
    add_new(np.arange(min(len(slots), 4096)))
    codes = code_of_slot[slots]
    if len(unseen := np.flatnonzero(codes < 0)):
        add_new(unseen)
        codes[unseen] = code_of_slot[slots[unseen]]
    return codes, firsts
