"""Splitters: which block each row is in, and which blocks make the training and test sets."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import col
from polars_fsel.core.errors import DataError, NothingToLearn
from polars_fsel.core.numerics import Array, slices
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.classes import Classes, factorize
from polars_fsel.scan.dealing import dealt, in_share, mixed, rotated
from polars_fsel.scan.distinct import Distinct, DistinctReducer
from polars_fsel.scan.driver import scan
from polars_fsel.scan.reducer import Reducer, TaskReducer, keyed
from polars_fsel.scan.source import Source
from polars_fsel.scan.strata import Strata

DEFAULT_FOLDS = 10
HELD_OUT = "\0held"  # The label of a held-out share.


class Split(NamedTuple):
    """Two sets of blocks of rows, as runs of positions in the list of blocks."""

    training: tuple[range, ...]
    test: tuple[range, ...]
    name: str = ""


def is_fitted(label: str) -> bool:
    return not label.startswith("\0")


def in_runs(blocks: Sequence[str], runs: Iterable[range]) -> list[str]:
    return [blocks[index] for run in runs for index in run]


class Splitter:
    """Gives each row a block, and makes splits of the blocks.

    Unless a subclass says otherwise, all rows are one block, and each block is tested in turn.
    """

    @property
    def rule(self) -> str:
        """Cross-products can be merged when theirs is the same."""
        return ""

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that decide a row's block."""
        return ()

    @property
    def by_position(self) -> bool:
        return False

    starts_small = False
    """Whether early splits train on so little that they may teach nothing, and are then skipped."""

    @property
    def holds_out(self) -> bool:
        """Whether some of its blocks are not to be fitted."""
        return False

    @property
    def least_blocks(self) -> int:
        """As far as is known before a scan."""
        return 1

    def block(self, position: pl.Expr) -> pl.Expr:
        """Each row's block, from `columns`, or its position among the usable rows."""
        return pl.lit("all")

    def stratified(self, strata: Strata) -> Splitter:
        """The same, with each class dealt evenly, if rows are dealt by position."""
        return self

    def splits(self, blocks: Sequence[str]) -> list[Split]:
        if len(blocks) < 2:
            raise DataError(
                "cross-validation needs at least two folds with rows. "
                "Give `folds=` to `cross_products`, or check the column of folds"
            )
        count = len(blocks)
        return [
            Split((range(i), range(i + 1, count)), (range(i, i + 1),), blocks[i])
            for i in range(count)
        ]

    def for_each_split[R](self, blocks: Sequence[str], work: Callable[[Split], R]) -> list[R]:
        """A split whose training rows teach nothing is an error that names it."""
        results = []
        for split in self.splits(blocks):
            try:
                results.append(work(split))
            except NothingToLearn as error:
                if not self.starts_small:
                    raise DataError(f"without fold {split.name}, {error}") from None
        if not results:
            raise DataError("the target's early rows are constant or lack a class, in every fold")
        return results

    def halves(self, blocks: Sequence[str], count: int, seed: int) -> Iterator[Split]:
        """Random splits of the blocks into two halves, each used both ways round."""
        Splitter().splits(blocks)  # It refuses a single block.
        for turn in range(count // 2):
            draws = mixed(pl.int_range(len(blocks), dtype=pl.UInt64) + turn * len(blocks), seed)
            runs = [range(i, i + 1) for i in pl.select(draws.arg_sort()).to_series()]
            first, second = tuple(runs[: len(runs) // 2]), tuple(runs[len(runs) // 2 :])
            yield from (Split(first, second), Split(second, first))

    def label(self, block: object) -> str:
        if block is None:
            raise DataError(f"the folds column {self.columns[0]!r} has missing values; fill them")
        return str(block)

    def partition(self, batch: Batch) -> list[tuple[str, Batch]]:
        """A batch's rows, by the label of their block."""
        if not batch.height:
            return []
        if not self.columns and not self.by_position:
            return [("all", batch)]
        codes, blocks = self._blocks_of(batch)
        # NumPy sorts narrow integers by radix.
        order = np.argsort(codes.astype(np.min_scalar_type(len(blocks))), kind="stable")
        by_block, spans = batch.take(order, inherit_classes=True), slices(np.bincount(codes))
        return [
            (self.label(block), by_block.take(span, inherit_classes=True))
            for block, span in zip(blocks, spans, strict=True)
        ]

    def only(self, batch: Batch, labels: Collection[str]) -> Batch:
        """A batch's rows in these blocks."""
        if not batch.height or (not self.columns and not self.by_position):
            return batch
        kept = self.where(batch, labels.__contains__)
        return batch if kept.all() else batch.take(kept)

    def where(self, batch: Batch, wanted: Callable[[str], bool]) -> Array:
        """Which rows are in a block whose label is wanted."""
        codes, blocks = self._blocks_of(batch)
        return np.array([wanted(self.label(block)) for block in blocks])[codes]

    def _blocks_of(self, batch: Batch) -> Classes:
        position = pl.int_range(batch.start, batch.start + batch.height)
        return factorize(batch.rows.select(self.block(position)).to_series().alias(""))


@dataclass(frozen=True, eq=False)
class NumberedFolds(Splitter):
    count: int
    seed: int
    order: pl.Series | None = None
    """Positions that go round the folds in this order."""

    by_position = True

    @property
    def rule(self) -> str:
        return f"{self.count} folds"

    @property
    def least_blocks(self) -> int:
        return self.count

    def block(self, position: pl.Expr) -> pl.Expr:
        folds = dealt(position, self.count, self.seed)
        if self.order is None:
            return folds
        turns = np.arange(len(self.order)) % self.count
        return position.replace_strict(self.order, turns, default=folds)

    def stratified(self, strata: Strata) -> NumberedFolds:
        return replace(self, order=strata.order(self.seed))


@dataclass(frozen=True, eq=False)
class FoldColumn(Splitter):
    """Folds that the user has given as a column of ids."""

    column: str

    @property
    def rule(self) -> str:
        return "the ids in a column"

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def block(self, position: pl.Expr) -> pl.Expr:
        return col(self.column).cast(pl.String)


@dataclass(frozen=True, eq=False)
class GroupFolds(FoldColumn):
    """Folds that each group is dealt into whole."""

    groups: pl.Series
    count: int
    seed: int

    @classmethod
    def of(cls, source: Source, column: str, count: int, seed: int) -> GroupFolds:
        """One scan, to find the groups that have a target."""
        with_target = replace(source, complete=(), weights=None, exposure=None)
        groups = scan(with_target, _GroupReducer({column: 2**62}, source.dtypes))[column].values
        if len(groups) < 2:
            raise DataError(
                f"folds need at least two groups, and {column!r} has {len(groups)} in the rows to "
                "be divided. To `validate` a search that has folds of its own takes three"
            )
        return cls(column, groups.sort(), count, seed)

    @property
    def rule(self) -> str:
        digest = hashlib.sha256(repr((self.seed, self.groups.to_list())).encode()).hexdigest()
        return f"{self.count} folds of the groups {digest[:8]}"

    @property
    def least_blocks(self) -> int:
        return self.count

    def block(self, position: pl.Expr) -> pl.Expr:
        folds = pl.select(dealt(pl.int_range(len(self.groups)), self.count, self.seed))
        return col(self.column).replace_strict(self.groups, folds.to_series())


class _GroupReducer(DistinctReducer):
    def reduce_column(self, batch: Batch, name: str) -> Distinct:
        """A missing value is a group too."""
        return Distinct(batch.column(name).unique(), self._limits[name])


@dataclass(frozen=True, eq=False)
class HeldOutShare(Splitter):
    """Puts a share of the rows in the block HELD_OUT, and the rest where `folds` does."""

    folds: Splitter
    share: float
    seed: int
    order: pl.Series | None = None
    """Positions over which the share is spread in this order."""

    by_position = holds_out = True

    @property
    def rule(self) -> str:
        return self.folds.rule

    @property
    def columns(self) -> tuple[str, ...]:
        return self.folds.columns

    @property
    def least_blocks(self) -> int:
        return self.folds.least_blocks

    def block(self, position: pl.Expr) -> pl.Expr:
        fold = self.folds.block(position).cast(pl.String)
        place = rotated(position, self.seed)
        if self.order is not None:
            place = position.replace_strict(self.order, np.arange(len(self.order)), default=place)
        held = in_share(place, self.share, self.seed)
        return pl.when(held).then(pl.lit(HELD_OUT)).otherwise(fold)

    def stratified(self, strata: Strata) -> HeldOutShare:
        return replace(self, folds=self.folds.stratified(strata), order=strata.order(self.seed))

    def splits(self, blocks: Sequence[str]) -> list[Split]:
        return self.folds.splits(blocks)


class ByBlock[S, R](TaskReducer[dict[str, S], dict[str, R]]):
    """A reducer on the usable rows of each block, in order of the labels. It gets no positions."""

    def __init__(self, splitter: Splitter, reducer: Reducer[S, R]) -> None:
        self._splitter, self._reducer = splitter, reducer
        self.columns = [*reducer.columns, *splitter.columns]
        self.needs_positions = splitter.by_position

    def empty(self) -> dict[str, S]:
        return {}

    def tasks(self, batch: Batch, total: dict[str, S]) -> Iterator[Callable[[], dict[str, S]]]:
        for label, rows in self._splitter.partition(batch):
            yield partial(keyed, label, partial(self._reducer.reduce, rows))

    def merge(self, total: dict[str, S], later: dict[str, S]) -> dict[str, S]:
        for label, state in later.items():
            total[label] = self._reducer.merge(total[label], state) if label in total else state
        return total

    def finish(self, total: dict[str, S]) -> dict[str, R]:
        return {label: self._reducer.finish(total[label]) for label in sorted(total)}
