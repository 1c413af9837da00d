"""From a batch of rows to raw columns: numbers less their origins, flags for gaps, and levels."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polars_fsel.core.columns import floats
from polars_fsel.core.errors import DataError
from polars_fsel.core.limits import MAX_CLASSES
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.source import Source
from polars_fsel.stats.origins import fill_origins, ones_and_deviations, zero_gaps
from polars_fsel.stats.products.terms import ONE, VALUE, Atom, Key, ModelSpec, key_of


@dataclass(frozen=True, eq=False)
class RawColumns:
    """Times the square root of the weights. Those with a level in them are sparse."""

    dense_keys: list[Key]  # The first is ONE.
    dense: Array  # by (column, row)
    sparse_keys: list[Key]
    sparse: sparse.csr_array | None  # by (row, column)

    @cached_property
    def _places(self) -> dict[Key, int]:
        return {key: place for place, key in enumerate(self.dense_keys + self.sparse_keys)}

    def combined(self, keys: Sequence[Key], weights: Array) -> Array:
        """By (row, sum), from weights by (key, sum). A column that these rows lack is all 0."""
        places = np.array([self._places.get(key, -1) for key in keys], np.intp)
        is_sparse = places >= len(self.dense)
        is_dense = (places >= 0) & ~is_sparse
        if 2 * is_dense.sum() < len(self.dense):
            sums = self.dense[places[is_dense]].T @ weights[is_dense]
        else:  # Multiplying a few columns by 0 costs less than copying the rest.
            of_dense = np.zeros((len(self.dense), weights.shape[1]))
            of_dense[places[is_dense]] = weights[is_dense]
            sums = self.dense.T @ of_dense
        if self.sparse is not None and is_sparse.any():
            of_levels = np.zeros((len(self.sparse_keys), weights.shape[1]))
            of_levels[places[is_sparse] - len(self.dense)] = weights[is_sparse]
            sums += self.sparse @ of_levels
        return np.asarray(sums)

    def quadratic_form(self, keys: Sequence[Key], matrix: Array) -> Array:
        """For each row x of ONE and some indicators, in the order of `keys`: xᵀ · matrix · x."""
        numbers = {key: number for number, key in enumerate(keys)}
        places = np.array([numbers.get(key, -1) for key in self.sparse_keys], np.intp)
        slots = (
            [] if self.sparse is None else self.sparse.indices.reshape(self.dense.shape[1], -1).T
        )
        # A row has one column of each slot. The matrix has a last row and column of 0, for −1.
        found = [own for slot in slots if (own := places[slot]).max() >= 0]
        one = numbers[ONE]
        total = np.full(self.dense.shape[1], matrix[one, one])
        linear = 2 * matrix[one] + matrix.diagonal()
        for index, own in enumerate(found):
            total += linear[own]
            for other in found[:index]:
                total += 2 * matrix.take(own * len(matrix) + other % len(matrix))
        return np.asarray(total * self.dense[0] ** 2)

    def products_with(self, vector: Array, index: Mapping[Key, int]) -> Array:
        """Each column's product with a vector, where `index` puts it. Others are left out."""
        own = np.append(self.dense @ vector, [] if self.sparse is None else vector @ self.sparse)
        products = np.zeros(len(index))
        for key, place in self._places.items():
            if key in index:
                products[index[key]] = own[place]
        return products

    def to_rows(self, index: Mapping[Key, int]) -> Array:
        """One dense array by (row, column), with the columns where `index` puts them."""
        columns = np.zeros((len(index), self.dense.shape[1]))
        columns[[index[key] for key in self.dense_keys]] = self.dense
        if self.sparse is not None:
            columns[[index[key] for key in self.sparse_keys]] = self.sparse.T.toarray()
        return columns.T


class Slot(NamedTuple):
    """Sparse columns of which each row has exactly one."""

    keys: list[Key]
    codes: Array
    values: Array | float


class BatchEncoder:
    """Columns are named by keys, so a level or a gap may first appear in any batch."""

    def __init__(self, source: Source, spec: ModelSpec) -> None:
        self.spec, names = spec, spec.scanned()
        self.numbers = [name for name in names if not spec.variables[name].text]
        self.texts = [name for name in names if spec.variables[name].text]
        self.columns = [
            *self.numbers,
            *self.texts,
            *([] if spec.weights is None else [spec.weights]),
        ]
        self._interactions = [term for term in spec.terms if len(term) > 1]
        self._curves = [(curve, self.numbers.index(curve.read_as)) for curve in spec.curves()]
        self.has_interactions = bool(self._interactions)
        self._value_keys = [ONE, *(((name, VALUE),) for name in self.numbers)]
        self._plain = source.are_plain(self.numbers)
        self.width = (
            len(self.numbers) + len(self._interactions) + sum(len(c.bends) for c, _ in self._curves)
        )
        """About how many dense columns there are."""

    def fill_origins(self, origins: Array, batch: Batch) -> Array:
        if not np.isnan(origins).any():
            return origins
        return fill_origins(origins, batch.select(self.numbers), self._plain)

    def level_limit(self, name: str) -> float:
        """With more levels than this, a text column is no candidate, or no target."""
        if name == self.spec.target:
            return MAX_CLASSES
        return math.inf if self.spec.variables[name].named else self.spec.max_levels

    def past_level_limit(self, batch: Batch, known: Collection[str]) -> set[str]:
        """The text that is `known` to be past its limit, and that which this batch shows to be."""

        def levels(name: str) -> int:
            values = batch.classes(name).values
            return len(values) - values.null_count()

        return {
            name for name in self.texts if name in known or levels(name) > self.level_limit(name)
        }

    @np.errstate(all="ignore")
    def encode(self, batch: Batch, origins: Array, left_out: Collection[str] = ()) -> RawColumns:
        keys, dense, slots = self.unweighted(batch, origins, left_out)
        if self.spec.weights is not None:
            dense *= np.sqrt(_checked_weights(batch, self.spec.weights))
        return RawColumns(keys, dense, *_sparse_columns(slots, dense[0]))

    @np.errstate(all="ignore")
    def unweighted(
        self,
        batch: Batch,
        origins: Array,
        left_out: Collection[str] = (),
        fills: Mapping[Atom, float] | None = None,
    ) -> tuple[list[Key], Array, list[Slot]]:
        """The dense columns with their keys, and the sparse. `fills` stand in for gaps, or 0."""
        if self.numbers:
            dense = ones_and_deviations(batch.select(self.numbers), origins, self._plain)
        else:
            dense = np.ones((1, batch.height))
        values = dense[1:]
        gappy = np.flatnonzero(np.isnan(np.einsum("ij->i", values)))
        added = [zero_gaps(values[row]) for row in gappy]
        gaps_of, fills = dict(zip(gappy.tolist(), added, strict=True)), fills or {}
        for row, gaps in gaps_of.items():
            if fill := fills.get((self.numbers[row], VALUE)):
                values[row] += gaps * fill
        keys = self._value_keys + [((self.numbers[row], None),) for row in gappy]

        slots = [_slot(batch, [name], [], 1.0) for name in self.texts if name not in left_out]
        if self._interactions:
            # A number has its value, and perhaps a flag; an interaction multiplies one of each.
            atoms_of: dict[str, list[tuple[Atom, Array]]] = {}
            for (atom,), column in zip(keys[1:], [*values, *added], strict=True):
                atoms_of.setdefault(atom[0], []).append((atom, column))
            for term in self._interactions:
                texts = [name for name in term if name not in atoms_of]
                if any(name in left_out for name in texts):
                    continue
                for factors in product(*(atoms_of[name] for name in term if name in atoms_of)):
                    atoms = [atom for atom, _ in factors]
                    column = np.prod([column for _, column in factors], axis=0)
                    if texts:
                        slots.append(_slot(batch, texts, atoms, column))
                    else:
                        keys.append(key_of(atoms))
                        added.append(column)
        for curve, row in self._curves:
            bends = curve.spline.bends(values[row], origins[row])
            if row in gaps_of:
                stand_ins = np.array([fills.get(bend, 0) for bend in curve.bends])
                bends[:, gaps_of[row]] = stand_ins[:, None]
            keys += [(bend,) for bend in curve.bends]
            added.extend(bends)
        return keys, np.vstack([dense, *added]) if added else dense, slots


def _slot(batch: Batch, texts: list[str], atoms: list[Atom], values: Array | float) -> Slot:
    """`values`, the product of `atoms`, within each combination of the texts' levels."""
    codes, keys = batch.keys(texts)
    cells = keys.rows()
    return Slot([key_of([*atoms, *zip(texts, cell, strict=True)]) for cell in cells], codes, values)


def _sparse_columns(
    slots: list[Slot], root_weights: Array
) -> tuple[list[Key], sparse.csr_array | None]:
    if not slots:
        return [], None
    keys: list[Key] = []
    columns = np.empty((len(slots), len(root_weights)), np.int32)  # Strided writes are slow.
    data = np.repeat(root_weights, len(slots))
    for index, (slot_keys, codes, values) in enumerate(slots):
        np.add(codes, len(keys), out=columns[index], casting="unsafe")
        if isinstance(values, np.ndarray):
            data[index :: len(slots)] *= values
        keys += slot_keys
    starts = np.arange(0, data.size + 1, len(slots), dtype=np.int32)
    return keys, sparse.csr_array((data, columns.T.ravel(), starts), (len(root_weights), len(keys)))


def _checked_weights(batch: Batch, name: str) -> Array:
    weights = floats(batch.column(name))
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise DataError(f"the weights in {name!r} must be finite and not negative")
    return weights
