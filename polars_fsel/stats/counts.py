"""The one way that classes are counted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import polars as pl
from scipy import sparse

from polars_fsel.core.limits import MAX_GROUPS, too_many_groups
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.census import Census
from polars_fsel.scan.collect import column_runs, whole_columns
from polars_fsel.scan.driver import count_rows, scan
from polars_fsel.scan.reducer import ColumnReducer, Together
from polars_fsel.scan.source import Source
from polars_fsel.scan.threads import per_column
from polars_fsel.stats.binning import (
    ByLevel,
    Coder,
    Codes,
    Uncountable,
    classify,
    code_type,
    coder_for,
)
from polars_fsel.stats.contingency import Counts, CountTable
from polars_fsel.stats.sample import EXACT_ROWS, take_sample
lazy from polars_fsel.stats.kernels import count_pairs

_DENSE_CELLS = 1 << 16


def count_table(feature: Codes, other: Codes) -> CountTable:
    size = feature.size * other.size
    counts: Counts
    if size <= _DENSE_CELLS:
        counts = np.zeros(size, np.int64)
        count_pairs(feature.values, other.values, other.size, counts)
    else:
        flat = feature.values.astype(np.int64) * other.size + other.values
        cells, found = np.unique(flat, return_counts=True)
        counts = sparse.csr_array((found, cells, [0, len(cells)]), (1, size))
    other_is_finite = not feature.values[other.infinite].any()  # On the rows that have the feature.
    return CountTable(counts, other.size, not len(feature.infinite), other_is_finite)


def _jointly(columns: Sequence[Codes], height: int) -> Codes:
    """The combinations of up to two columns' classes; of none, one class."""
    if len(columns) < 2:
        return columns[0] if columns else Codes(np.ones(height, np.uint8), 2)
    major, minor = columns
    size = major.size * minor.size
    values = major.values.astype(code_type(size + 1)) * minor.size + minor.values
    return Codes(values, size, np.append(major.infinite, minor.infinite))


@dataclass(frozen=True)
class BinnedColumns:
    """Features and target as classes. Short columns are held as codes; long ones are read anew."""

    source: Source
    census: Census
    uncountable: list[str]
    """The features with more levels than the limit."""
    _coders: dict[str, Coder] = field(default_factory=dict)
    _held: Callable[[str], Codes] | None = None
    """The codes of a whole column, if the columns are short."""
    _held_target: Callable[[Array], Codes] | None = None
    """The target's codes, in bins that are made on some of the rows."""
    _target_coders: dict[str, Coder] = field(default_factory=dict)
    """For each long feature with gaps, the target's bins on the rows that have it."""
    _height: int = 0

    @classmethod
    def of(
        cls,
        source: Source,
        names: Sequence[str],
        height: int,
        bins: int | None,
        *,
        target_is_classes: bool,
    ) -> BinnedColumns:
        """All the columns, to be counted against each other many times."""
        numbers = _bins_of_numbers(source, names, bins, target_is_classes)
        if height > EXACT_ROWS:
            return cls._of_long(source, names, height, numbers, None)
        held: dict[str, Codes] = {}
        for census, run, rows in whole_columns(source, names, height):  # noqa: B007
            new = [name for name in dict.fromkeys([*run, *source.required]) if name not in held]
            codes = per_column(partial(_encode, rows, numbers), new, rows.height)
            held.update(zip(new, codes, strict=True))
        return cls(source, census, [], _held=held.__getitem__, _height=rows.height)

    @classmethod
    def in_runs(
        cls,
        source: Source,
        names: Sequence[str],
        bins: int | None,
        *,
        target_is_classes: bool,
        own_rows: bool,
    ) -> Iterator[tuple[list[str], BinnedColumns]]:
        """A few columns at a time, to be counted once. There is at least one run.

        With `own_rows`, the target is binned again for each feature that has gaps.
        """
        height, target = count_rows(source), source.target
        numbers = _bins_of_numbers(source, names, bins, target_is_classes)
        rebinned = target if own_rows and target in numbers and numbers[target] else None
        if height > EXACT_ROWS:
            for run in _long_runs(source, names, bins):
                own = _bins_of_numbers(source, run, bins, target_is_classes)
                binned = cls._of_long(source, run, height, own, rebinned)
                source = binned.source
                yield run, binned
            return
        # Each column is coded as it is counted, so a frame in memory need not be copied.
        scale = 4 if source.is_in_memory else 1
        for census, run, rows in whole_columns(source, names, height, scale):
            rebin = None if rebinned is None else partial(_rebin, rows.column(rebinned), bins)
            encode = partial(_encode, rows, numbers)
            yield run, cls(source, census, [], {}, encode, rebin, _height=rows.height)

    @classmethod
    def _of_long(
        cls,
        source: Source,
        names: Sequence[str],
        height: int,
        bins: dict[str, int | None],
        rebinned: str | None,
    ) -> BinnedColumns:
        sample = take_sample(source, names, height, bins)
        census, size = sample.census, sample.rows.height

        def learn(name: str) -> Coder:
            values = sample.distinct[name] if name in bins else census.levels[name].drop_nulls()
            if len(values) > MAX_GROUPS:
                return Uncountable()
            return coder_for(sample.values(name), bins[name]) if name in bins else ByLevel(values)

        every = list(dict.fromkeys([*names, *source.required]))
        coders = dict(zip(every, per_column(learn, every, size), strict=True))
        uncountable = [name for name in every if isinstance(coders[name], Uncountable)]
        if source.target in uncountable:
            raise too_many_groups([source.target])
        target_coders = {}
        if rebinned is not None:
            # Bins come from the rows that a score uses, so a feature's gaps move the target's.
            gappy = list(filter(sample.has_gaps, names))
            own = per_column(
                lambda name: coder_for(sample.values(rebinned, name), bins[rebinned]), gappy, size
            )
            target_coders = dict(zip(gappy, own, strict=True))
        return cls(
            source.with_census(census), census, uncountable, coders, None, None, target_coders
        )

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def count(self, names: Sequence[str], *againsts: Sequence[str]) -> list[list[CountTable]]:
        """For each set of up to two columns, every feature against those jointly.

        One scan, unless the codes are held.
        """
        if self._held is not None:
            return [self._count_held(self._held, names, against) for against in againsts]
        reducers = (_CountReducer(names, a, self._coders, self._rebinned(a)) for a in againsts)
        return [list(tables.values()) for tables in scan(self.source, Together(*reducers))]

    def _rebinned(self, against: Sequence[str]) -> dict[str, Coder]:
        return self._target_coders if against == [self.source.target] else {}

    def _count_held(
        self, codes_of: Callable[[str], Codes], names: Sequence[str], against: Sequence[str]
    ) -> list[CountTable]:
        @cache
        def shared() -> Codes:
            return _jointly(list(map(codes_of, against)), self._height)

        def table(name: str) -> CountTable:
            own = codes_of(name)
            if self._held_target is not None and own.values.min(initial=1) == 0:
                return count_table(own, self._held_target(own.values > 0))
            return count_table(own, shared())

        return per_column(table, names, self._height)


def _bins_of_numbers(
    source: Source, names: Sequence[str], bins: int | None, target_is_classes: bool
) -> dict[str, int | None]:
    numbers = {name: bins for name in names if not source.is_text(name)}
    if source.target is not None and not source.is_text(source.target):
        numbers[source.target] = None if target_is_classes else bins
    return numbers


def _encode(rows: Batch, bins: Mapping[str, int | None], name: str) -> Codes:
    if name not in bins:
        return Codes.of_classes(rows.classes(name))
    return classify(rows.column(name), bins[name])


def _rebin(target: pl.Series, bins: int | None, kept: Array) -> Codes:
    return coder_for(target.filter(kept), bins).encode(target)


def _long_runs(source: Source, names: Sequence[str], bins: int | None) -> list[list[str]]:
    """Without bins, a column of floats is likely to bring as many levels as the limit allows."""
    many = dict.fromkeys(name for name in names if bins is None and source.dtypes[name].is_float())
    first, *rest = column_runs(list(many), MAX_GROUPS)
    return [[name for name in names if name not in many] + first, *rest]


class _CountReducer(ColumnReducer[CountTable]):
    def __init__(
        self,
        names: Sequence[str],
        against: Sequence[str],
        coders: Mapping[str, Coder],
        target_coders: Mapping[str, Coder],
    ) -> None:
        super().__init__(names, against)
        self._against, self._target_coders = against, target_coders
        self._coders = {name: coders[name] for name in self.columns}

    def empty_column(self, name: str) -> CountTable:
        return CountTable(np.zeros(0, np.int64), 1)

    def reduce_column(self, batch: Batch, name: str) -> CountTable:
        if name in self._target_coders:
            other = self._target_coders[name].encode(batch.column(self._against[0]))
        else:
            other = batch.shared(self, partial(self._encode_against, batch))
        return count_table(self._encode(batch, name), other)

    def _encode(self, batch: Batch, name: str) -> Codes:
        return batch.shared(("codes", name), lambda: self._coders[name].encode(batch.column(name)))

    def _encode_against(self, batch: Batch) -> Codes:
        return _jointly([self._encode(batch, name) for name in self._against], batch.height)

    def merge_column(self, total: CountTable, later: CountTable) -> CountTable:
        return CountTable(
            total.counts + later.counts,
            total.width,
            total.feature_is_finite and later.feature_is_finite,
            total.other_is_finite and later.other_is_finite,
        )
