"""What `profile` needs to know of a column, in the whole table or in each of many groups."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import MAX_LABELS, are_labels, floats, kind_of
from polars_fsel.core.limits import MAX_GROUPS
from polars_fsel.core.numerics import Array, read_only
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.keys import HeldGroups
from polars_fsel.scan.threads import per_column
from polars_fsel.stats.binning import as_numbers
from polars_fsel.stats.extremes import END_VALUES, Extremes
lazy from polars_fsel.stats.kernels import count_in_groups, least_in_groups

_LIKE_A_CODE = re.compile(r"0|-\d+|9+\d|8{2,}|7{2,}|6{3,}")


class Summaries(NamedTuple):
    """Arrays with an entry for each column, or each column in each group."""

    n: Array
    levels: Array
    """The number of distinct values, which may stop one past the limit."""
    are_labels: Array
    rises: Array
    """Whether they are integers that rise in every row."""
    low: Array
    """The few least values in order, and then NaN."""
    low_repeats: Array
    negated_high: Array
    high_repeats: Array

    @classmethod
    def of(cls, columns: Sequence[tuple[Extremes, pl.Series]]) -> Summaries:
        """From each column's extremes and its distinct values."""
        found = cls._blank(len(columns))
        for place, (extremes, distinct) in enumerate(columns):
            found.n[place], found.levels[place] = extremes.n, len(distinct)
            found.rises[place] = extremes.rises
            if kind_of(distinct.dtype) == "numeric":
                found.are_labels[place] = are_labels(floats(distinct), extremes.n)
                ends = found.low, found.low_repeats, found.negated_high, found.high_repeats
                for end, values in zip(ends, (*extremes.low, *extremes.negated_high), strict=True):
                    end[place, : len(values)] = values
        return found

    @classmethod
    def _blank(cls, count: int) -> Summaries:
        n, levels = np.zeros((2, count), np.int64)
        labels, rises = np.zeros((2, count), bool)
        low, high = np.full((2, count, END_VALUES), np.nan)
        low_repeats, high_repeats = np.zeros((2, count, END_VALUES))
        return cls(n, levels, labels, rises, low, low_repeats, high, high_repeats)

    @classmethod
    def of_held(cls, rows: Batch, names: Sequence[str], held: HeldGroups) -> Summaries:
        """By column, and then by group."""
        found = cls._blank(len(names) * len(held))

        def summarise(column: int) -> None:
            own = cls(*(field[column * len(held) :][: len(held)] for field in found))
            values = read_only(as_numbers(rows, names[column]))
            ordered, dtype = held.each(np.sort, values), rows.column(names[column]).dtype
            most = MAX_LABELS if kind_of(dtype) == "numeric" else MAX_GROUPS
            count_in_groups(
                values, ordered, held.starts, most, own.n, own.levels, own.are_labels, own.rises
            )
            own.rises[:] &= dtype.is_integer()
            if kind_of(dtype) == "numeric":
                least_in_groups(ordered, held.starts, own.n, 1, own.low, own.low_repeats)
                least_in_groups(ordered, held.starts, own.n, -1, own.negated_high, own.high_repeats)

        per_column(summarise, range(len(names)), rows.height)
        return found

    @property
    def is_infinite(self) -> Array:
        return np.asarray(np.isinf(self.low[:, 0]) | np.isinf(self.negated_high[:, 0]))

    @np.errstate(all="ignore")
    def outlying_codes(self) -> dict[int, tuple[list[float], int]]:
        """By entry: repeated values far outside the rest, such as -200, and their count."""
        found: dict[int, tuple[list[float], int]] = {}
        sides = (
            (1, self.low, self.low_repeats, self.negated_high),
            (-1, self.negated_high, self.high_repeats, self.low),
        )
        for sign, end, end_repeats, other in sides:
            for count in range(1, END_VALUES):
                last, rest, repeats = (
                    end[:, count - 1],
                    end[:, count],
                    end_repeats[:, :count].sum(1),
                )
                gap, spread = rest - last, -other[:, 0] - rest
                # -1 in a column that is never otherwise negative needs no distance.
                only_negatives = (sign == 1) & (last < 0) & (rest >= 0) & ((count == 1) | (gap > 1))
                is_apart = (gap > spread / 2) | only_negatives
                is_apart &= (repeats > 2 * count) & (spread > 0) & (self.levels > END_VALUES)
                for entry in np.flatnonzero(is_apart).tolist():
                    codes = (sign * end[entry, :count]).tolist()
                    usual = all(_LIKE_A_CODE.fullmatch(f"{code + 0:.10g}") for code in codes)
                    if usual or gap[entry] > 3 * spread[entry]:
                        found.setdefault(entry, (codes, int(repeats[entry])))
        return found
