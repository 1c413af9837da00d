"""What `profile` needs to know of a column, in the whole table or in each of many groups."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import MAX_LABELS, are_labels, floats, kind_of
from polars_fsel.core.numerics import Array, read_only
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.keys import HeldGroups
from polars_fsel.scan.threads import per_column
from polars_fsel.stats.binning import as_numbers
from polars_fsel.stats.extremes import END_VALUES, Extremes

_LIKE_A_CODE = re.compile(r"0|-\d+|9+\d|8{2,}|7{2,}|6{3,}")


class Summaries(NamedTuple):
    """Arrays with an entry for each column, or each column in each group."""

    n: Array
    levels: Array
    """The number of distinct values, which may stop one past the limit."""
    whole: Array
    """Whether all are whole numbers. It may be False for those too many to be labels."""
    rises: Array
    """Whether they are integers that rise in every row."""
    low: Array
    """The few least values in order, and then NaN."""
    low_repeats: Array
    negated_high: Array
    high_repeats: Array

    @classmethod
    def of(cls, columns: Sequence[tuple[Extremes, pl.Series]]) -> "Summaries":
        """From each column's extremes and its distinct values."""
        facts, ends = _blank(len(columns))
        for place, (extremes, distinct) in enumerate(columns):
            few = len(distinct) <= MAX_LABELS and kind_of(distinct.dtype) == "numeric"
            whole = few and are_labels(floats(distinct), extremes.n)
            facts[:, place] = extremes.n, len(distinct), whole, extremes.rises
            for field, values in enumerate((*extremes.low, *extremes.negated_high)):
                ends[field, place, : len(values)] = values
        return cls(*facts, *ends)

    @classmethod
    def of_held(cls, rows: Batch, names: Sequence[str], held: HeldGroups) -> "Summaries":
        """By column, and then by group."""
        from polars_fsel.stats.kernels import summarise_groups

        starts = np.append(0, np.cumsum(held.usable))

        def summarise(name: str) -> list[Array]:
            (facts, ends), dtype = _blank(len(held)), rows.column(name).dtype
            values = read_only(as_numbers(rows, name))
            summarise_groups(values, held.each(np.sort, values), starts, facts, ends)
            facts[3] *= dtype.is_integer()
            return [*facts, *(ends if kind_of(dtype) == "numeric" else _blank(len(held))[1])]

        columns = per_column(summarise, names, rows.height)
        return cls(*map(np.concatenate, zip(*columns, strict=True))) if names else cls.of([])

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


def _blank(count: int) -> tuple[Array, Array]:
    """The first four fields of `Summaries`, and the last four."""
    ends = np.zeros((4, count, END_VALUES))
    ends[::2] = np.nan
    return np.zeros((4, count), np.int64), ends
