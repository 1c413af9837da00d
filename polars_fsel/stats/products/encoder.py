"""The rows that a model uses, as blocks of raw columns."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from polars_fsel.core.columns import (
    FrameT,
    col,
    floats,
    is_present,
    ones_and_deviations,
    series,
    set_origins,
    unused_name,
    values_of,
)
from polars_fsel.core.errors import DataError, listing
from polars_fsel.core.numerics import Array
from polars_fsel.scan.levels import factorize
from polars_fsel.scan.source import Source, blas_blocks, check_square, infinite
from polars_fsel.scan.splitters import ALL, Splitter
from polars_fsel.stats.products.terms import ONE, VALUE, Atom, Key, ModelSpec, key_of


class Block(NamedTuple):
    """Raw columns times the square root of the weights. Those with a level in them are sparse."""

    dense_keys: list[Key]  # The first is ONE.
    dense: Array  # by (column, row)
    sparse_keys: list[Key]
    sparse: sparse.csr_array | None  # by (row, column)

    @property
    def keys(self) -> list[Key]:
        return self.dense_keys + self.sparse_keys


@dataclass
class Rows:
    """Reads a source for a model. Levels and gaps are learnt as they appear."""

    source: Source
    spec: ModelSpec
    folding: Splitter = field(default_factory=Splitter)
    offset: int = 0
    """The position of the first row, where the source is one part of many."""

    def __post_init__(self) -> None:
        names, variables = self.spec.scanned(), self.spec.variables
        self.numbers = [name for name in names if not variables[name].text]
        self.levels: dict[str, set[str]] = {n: set() for n in names if variables[n].text}
        self.origins = np.full(len(self.numbers), np.nan)
        self.overflowed: set[str] = set()
        self._value_keys = [ONE, *(((name, VALUE),) for name in self.numbers)]
        self._plain = self.source.are_plain(self.numbers)
        self._products = [term for term in self.spec.terms if len(term) > 1]

    def usable(self, *, original: bool = False) -> pl.Expr:
        """Which rows are used. `original` asks it of the user's own frame."""
        spec, typed = self.spec, self.source.original if original else self.source.typed
        names = spec.scanned() if spec.missing == "drop" else [spec.target]
        tests = [is_present(typed(name)) for name in names if name is not None]
        if spec.weights is not None:
            tests.append(values_of(typed(spec.weights)).fill_null(0) != 0)
        return pl.all_horizontal(tests or [True])

    def numbered(self, frame: FrameT, *, original: bool = False) -> tuple[FrameT, pl.Expr]:
        """A frame's usable rows, and their positions.

        A row index streams. A running count beside other columns makes Polars hold those.
        """
        name = unused_name("position", frame.collect_schema())
        rows = frame.filter(self.usable(original=original)).with_row_index(name)
        return rows, col(name).cast(pl.Int64) + self.offset

    def pieces(self) -> Generator[tuple[str, pl.DataFrame], None, None]:
        """One scan: runs of usable rows, each within one fold."""
        spec, start = self.spec, self.offset
        extra = [name for name in (spec.weights, self.folding.column) if name is not None]
        width = len(self.numbers) + len(self._products)
        names = spec.scanned() + extra + self.source.unsuited_text()
        # The source already leaves out rows without a target.
        usable = self.usable() if spec.missing == "drop" or spec.weights is not None else None
        for batch in self.source.batches(names):
            if usable is not None and not (kept := batch.select(usable).to_series()).all():
                batch = batch.filter(kept)
            if np.isnan(self.origins).any() and batch.height:
                set_origins(self.origins, batch[self.numbers], self._plain)
            for label, rows in self._by_fold(batch, start):
                for piece in blas_blocks(rows, width):
                    yield label, piece
            start += batch.height

    def _by_fold(self, batch: pl.DataFrame, start: int) -> list[tuple[str, pl.DataFrame]]:
        if not self.folding.rule and self.folding.share is None:
            return [(ALL, batch)]
        name = unused_name("fold", batch.columns)
        label = self.folding.label(pl.int_range(start, start + batch.height))
        parts = batch.with_columns(label.alias(name)).partition_by(name, as_dict=True)
        return [(self.folding.name(key), rows) for (key,), rows in parts.items()]

    def see_levels(self, name: str, values: list[str | None]) -> bool:
        """Take note of a text column's values. Returns whether it is still a candidate."""
        if name not in self.overflowed:
            levels = self.levels[name]
            levels.update([value for value in values if value is not None])
            if name == self.spec.target:
                if len(levels) > 2:
                    self.source.refuse_misread()
                    raise many_classes(name, sorted(levels))
            elif self.spec.variables[name].named:
                check_square(len(levels))
            elif len(levels) > self.spec.max_levels:
                self.overflowed.add(name)
        return name not in self.overflowed

    @np.errstate(all="ignore")
    def block(self, piece: pl.DataFrame) -> Block:
        numbers, keys = self.numbers, self._value_keys
        own = piece if piece.width == len(numbers) else piece[numbers]
        dense = (
            ones_and_deviations(own, self.origins, self._plain)
            if numbers
            else np.ones((1, piece.height))
        )
        values = dense[1:]
        odd = np.flatnonzero(~np.isfinite(np.einsum("ij->i", values)))
        flags = np.isnan(values[odd])
        for row, gaps in zip(odd, flags, strict=True):
            np.putmask(values[row], gaps, 0)
            if not np.isfinite(values[row].sum()):
                raise infinite(numbers[row])
        keys = keys + [((numbers[row], None),) for row in odd] if len(odd) else keys
        more = list(flags)

        classes: dict[str, tuple[Array, list[str | None]]] = {}
        for name in self.levels.keys() - self.overflowed:
            codes, levels = factorize(series(piece, name))
            if self.see_levels(name, levels):
                classes[name] = codes, levels
        slots: list[tuple[list[Key], Array, Array | float]] = [
            ([((name, level),) for level in classes[name][1]], classes[name][0], 1.0)
            for name in self.levels
            if name in classes
        ]
        if self._products:
            parts: dict[str, list[tuple[Atom, Array]]] = {}
            for (atom,), column in zip(keys[1:], [*values, *more], strict=True):
                parts.setdefault(atom[0], []).append((atom, column))
            keys = keys[:]
            for term in self._products:
                if all(name in parts or name in classes for name in term):
                    cells, cell_codes = _cells([(n, *classes[n]) for n in term if n in classes])
                    for factors in product(*(parts[name] for name in term if name in parts)):
                        atoms = [atom for atom, _ in factors]
                        column = np.prod([column for _, column in factors], axis=0)
                        if cell_codes is None:
                            keys.append(key_of(atoms))
                            more.append(column)
                        else:
                            slots.append(([key_of(atoms + c) for c in cells], cell_codes, column))
        if more:
            dense = np.concatenate([dense, more])
        if self.spec.weights is not None:
            dense *= np.sqrt(
                checked_weights(self.spec.weights, floats(series(piece, self.spec.weights)))
            )
        return Block(keys, dense, *_indicators(slots, dense[0]))


def _cells(
    classes: list[tuple[str, Array, list[str | None]]],
) -> tuple[list[list[Atom]], Array | None]:
    """The combinations of levels that occur, and each row's."""
    if not classes:
        return [], None
    shape = [len(levels) for _, _, levels in classes]
    flat = np.ravel_multi_index([codes for _, codes, _ in classes], shape)
    codes, cells = factorize(pl.Series(flat))
    atoms: list[list[Atom]] = [
        [(name, levels[i]) for (name, _, levels), i in zip(classes, cell, strict=True)]
        for cell in zip(*np.unravel_index(cells, shape), strict=True)
    ]
    return atoms, codes


def _indicators(
    slots: list[tuple[list[Key], Array, Array | float]], root_weights: Array
) -> tuple[list[Key], sparse.csr_array | None]:
    """Each slot puts one value in each row, in the column that its code names."""
    if not slots:
        return [], None
    keys: list[Key] = []
    shape = len(root_weights), len(slots)
    columns, data = np.empty(shape, np.int32), np.empty(shape)
    for index, (slot_keys, codes, values) in enumerate(slots):
        columns[:, index], data[:, index] = codes + len(keys), values * root_weights
        keys += slot_keys
    starts = np.arange(0, data.size + 1, len(slots), dtype=np.int32)
    return keys, sparse.csr_array((data.ravel(), columns.ravel(), starts), (shape[0], len(keys)))


def checked_weights(name: str, weights: Array) -> Array:
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise DataError(f"the weights in {name!r} must be finite and not negative")
    return weights


def many_classes(target: str, classes: Sequence[object]) -> DataError:
    return DataError(
        f"the target {target!r} has more than two classes ({listing(classes)}), and a linear "
        "model takes numbers or two classes. To choose features, use `rank`, `screen` or `mrmr`"
    )
