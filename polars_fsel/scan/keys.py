"""The keys of groups and classes, and how many rows each group has.

A missing key is a key like any other.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import polars as pl

from polars_fsel.core.columns import col, kind_of
from polars_fsel.core.limits import MAX_GROUPS, too_many_groups
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.reducer import TaskReducer

_BLOCK_ROWS = 16_000  # Few enough to stay in cache.


class KeyIndex:
    """Numbers keys, as `Batch.keys` gives them, in order of arrival."""

    def __init__(self, keys: pl.DataFrame | None = None) -> None:
        self.keys = pl.DataFrame() if keys is None else keys

    def __len__(self) -> int:
        return self.keys.height

    def find(self, keys: pl.DataFrame) -> Array:
        """Each key's number; −1 if it has none."""
        if keys is self.keys or keys.equals(self.keys):
            return np.arange(len(self))
        if not len(self) or not keys.height:
            return np.full(keys.height, -1)
        known = self.keys.with_row_index("number")
        found = keys.join(known, keys.columns, "left", nulls_equal=True, maintain_order="left")
        return found["number"].cast(pl.Int64).fill_null(-1).to_numpy(writable=True)

    def add(self, keys: pl.DataFrame) -> Array:
        """The numbers of distinct keys, of which some may be new."""
        numbers = self.find(keys)
        if len(new := np.flatnonzero(numbers < 0)):
            numbers[new] = len(self) + np.arange(len(new))
            self.keys = pl.concat([self.keys, keys[new]], rechunk=True) if len(self) else keys
        return numbers


def as_key(name: str, dtype: pl.DataType) -> pl.Expr:
    """A column's values as `Batch.keys` gives them."""
    if kind_of(dtype) == "categorical":
        return col(name).cast(pl.String)
    if dtype.is_temporal():
        return col(name).to_physical()
    return col(name).fill_nan(None) if dtype.is_float() else col(name)


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups of `group_by=`, numbered from 0."""

    keys: pl.DataFrame
    """In the columns' own names and types."""
    index: KeyIndex
    sizes: Array
    """Each group's rows, usable or not, so that a group without a target is still reported."""
    usable: Array
    is_scattered: bool = False
    """Whether a group's rows tend to lie far apart."""

    def __len__(self) -> int:
        return len(self.sizes)

    def numbers(self, batch: Batch) -> Array:
        """Each row's group."""
        codes, keys = batch.keys(self.keys.columns)
        return batch.shared(self, lambda: self.index.find(keys)[codes])


class HeldGroups(Groups):
    """Groups whose usable rows lie end to end in memory, the smallest group first."""

    @cached_property
    def starts(self) -> Array:
        """Each group's first row, and then the end."""
        return np.append(0, np.cumsum(self.usable))

    def blocks(self, most_groups: int = MAX_GROUPS) -> Iterator[tuple[slice, slice]]:
        """Runs of groups of one size, each with its rows, which make a matrix."""
        edges = np.flatnonzero(np.diff(self.usable, prepend=-1, append=-1)).tolist()
        for first, stop in pairwise(edges):
            step = max(min(_BLOCK_ROWS // max(int(self.usable[first]), 1), most_groups), 1)
            for start in range(first, stop if self.usable[first] else first, step):
                end = min(start + step, stop)
                yield slice(start, end), slice(self.starts[start], self.starts[end])

    @cached_property
    def _matrices(self) -> list[tuple[slice, int]]:
        """Each block's rows, and its number of groups."""
        return [(rows, groups.stop - groups.start) for groups, rows in self.blocks()]

    def each(self, change: Callable[[Array], Array], values: Array) -> Array:
        """A column with each group's values changed, as the rows of a matrix."""
        changed = np.empty(len(values))
        for rows, count in self._matrices:
            changed[rows] = change(values[rows].reshape(count, -1)).ravel()
        return changed


@dataclass
class _Tally:
    index: KeyIndex = field(default_factory=KeyIndex)
    counts: Array = field(default_factory=lambda: np.zeros((2, 0), np.int64))
    """Of all the rows, and of the usable ones."""
    returns: int = 0
    """How often a group came back in a later batch."""


class GroupReducer(TaskReducer[_Tally, Groups]):
    """Finds the groups, in the order of their keys."""

    def __init__(self, names: Sequence[str], dtypes: Mapping[str, pl.DataType]) -> None:
        self.columns, self._dtypes = names, [dtypes[name] for name in names]

    def empty(self) -> _Tally:
        return _Tally()

    def tasks(self, batch: Batch, total: _Tally) -> list[Callable[[], _Tally]]:
        return [partial(self._count, batch)]

    def _count(self, batch: Batch) -> _Tally:
        codes, keys = batch.unfiltered.keys(self.columns)
        sizes = np.bincount(codes)
        usable = (
            sizes if batch.usable is None else np.bincount(codes[batch.usable], None, len(sizes))
        )
        return _Tally(KeyIndex(keys), np.array([sizes, usable]))

    def merge(self, total: _Tally, later: _Tally) -> _Tally:
        known, numbers = len(total.index), total.index.add(later.index.keys)
        if len(total.index) > MAX_GROUPS:
            raise too_many_groups(self.columns)
        total.counts = np.pad(total.counts, ((0, 0), (0, len(total.index) - known)))
        total.counts[:, numbers] += later.counts
        # In sorted rows, only the last group of a batch goes on in the next.
        total.returns += later.returns + max(int((numbers < known).sum()) - 1, 0)
        return total

    def finish(self, total: _Tally) -> Groups:
        found = total.index.keys.get_columns() or [pl.Series() for _ in self.columns]
        typed = [column.cast(dtype) for column, dtype in zip(found, self._dtypes, strict=True)]
        keys = pl.DataFrame(dict(zip(self.columns, typed, strict=True)))
        by_key = pl.arg_sort_by(list(map(col, self.columns)), nulls_last=True)
        order = keys.select(by_key).to_series().to_numpy()
        sizes, usable = total.counts[:, order]
        index = KeyIndex(total.index.keys[order])
        return Groups(keys[order], index, sizes, usable, total.returns > len(order))
