"""Which fold a row is in. The hash is our own, so it never changes with Polars'."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from polars_fsel.core.columns import col, is_present
from polars_fsel.core.errors import DataError
from polars_fsel.scan.source import Source

DEFAULT_FOLDS = 10
ALL = "all"  # The label of the rows when there are no folds.
HELD = "\0held"  # And of a held-out share.
_GOLDEN = 0x9E3779B97F4A7C15


def _u64(value: int) -> pl.Expr:
    return pl.lit(value % 2**64, pl.UInt64)


def _mix(x: pl.Expr, seed: int) -> pl.Expr:
    """Multiply, fold the high half down, and multiply again; products wrap."""
    x = (x + _u64((int(seed) + 1) * 0xD1B54A32D192ED03)) * _u64(_GOLDEN)
    return x.xor(x // _u64(2**32)) * _u64(0xBF58476D1CE4E5B9) // _u64(2**32)


def dealt(position: pl.Expr, folds: int, seed: int) -> pl.Expr:
    """Each run of `folds` positions goes once round the folds, from a random start."""
    position, count = position.cast(pl.UInt64), _u64(int(folds))
    return (position + _mix(position // count, seed)) % count


def _held_out(position: pl.Expr, share: float, seed: int) -> pl.Expr:
    """A share of the positions, spread evenly by the golden ratio so that no period lines up."""
    start = (int(seed) + 1) * 0xD1B54A32D192ED03
    turn = position.cast(pl.UInt64) * _u64(_GOLDEN) + _u64(start)
    return turn < _u64(min(int(share * 2**64), 2**64 - 1))


def group_values(source: Source) -> pl.Series:
    (name,) = source.roles["groups"]
    assert source.target is not None
    rows = source.frame.lazy().filter(is_present(source.typed(source.target)))
    return rows.select(groups=col(name).unique()).collect().to_series()


@dataclass(frozen=True)
class Splitter:
    """A rule for folds. Cross-products can be merged when their `rule` is the same."""

    rule: str = ""
    count: int = 0
    seed: int = 0
    column: str | None = None
    groups: pl.Series | None = None
    share: float | None = None
    """Of rows to hold out. One scan must split them, since the next may see another order."""

    @classmethod
    def of(cls, source: Source, count: int, seed: int, groups: Sequence[pl.Series]) -> "Splitter":
        if "folds" in source.roles:
            return cls("the ids in a column", column=source.roles["folds"][0])
        if not groups:
            return cls(f"{count} folds", count, seed)
        (name,), values = source.roles["groups"], pl.concat(groups).unique().sort()
        if len(values) < 2:
            raise DataError(f"folds need at least two groups, and {name!r} has {len(values)}")
        digest = hashlib.sha256(repr((seed, values.to_list())).encode()).hexdigest()[:8]
        return cls(f"{count} folds of the groups {digest}", count, seed, name, values)

    def label(self, position: pl.Expr) -> pl.Expr:
        """Each row's fold, from its position among the usable rows, or its id in the column."""
        fold = self._fold(position)
        if self.share is None:
            return fold
        held = _held_out(position, self.share, self.seed)
        return pl.when(held).then(pl.lit(HELD)).otherwise(fold.cast(pl.String))

    def _fold(self, position: pl.Expr) -> pl.Expr:
        if self.column is None:
            return dealt(position, self.count, self.seed) if self.count else pl.lit(ALL)
        if self.groups is None:
            return col(self.column).cast(pl.String)
        folds = pl.select(dealt(pl.int_range(len(self.groups)), self.count, self.seed))
        return col(self.column).replace_strict(self.groups, folds.to_series())

    def name(self, label: object) -> str:
        if label is None:
            raise DataError(f"the folds column {self.column!r} has missing values; fill them")
        return str(label)

    def splits(self, blocks: Sequence[str]) -> list["Split"]:
        """Each block in turn is the test set, and the others are the training set."""
        if len(blocks) < 2:
            raise DataError(
                "cross-validation needs at least two folds with rows. "
                "Give `folds=` to `cross_products`, or check the column of folds"
            )
        return [Split([other for other in blocks if other != block], [block]) for block in blocks]


class Split(NamedTuple):
    """Two sets of blocks of rows, by their labels."""

    training: list[str]
    test: list[str]
