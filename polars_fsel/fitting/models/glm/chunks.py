"""A run of rows in the form that the kernels take."""

import threading
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.fitting.arguments.terms import with_parents
from polars_fsel.fitting.models.glm.kernels import locate, predict
from polars_fsel.scan.batch import Batch, weights_of
from polars_fsel.scan.source import Source
from polars_fsel.stats.families import Family, Loss, log_exposures
from polars_fsel.stats.products.design import Design
from polars_fsel.stats.products.encoder import BatchEncoder
from polars_fsel.stats.products.terms import ONE, Key, key_of


class Observations(NamedTuple):
    """What a likelihood needs of each row, beside its columns."""

    outcomes: Array
    weights: Array
    offsets: Array | None

    @classmethod
    def of(cls, batch: Batch, source: Source, family: Family) -> Observations:
        assert source.target is not None
        offsets = None if source.exposure is None else log_exposures(batch, source.exposure)
        return cls(
            family.outcomes(batch, source.target), weights_of(batch, source.weights), offsets
        )

    def loss(self, family: Family, predictors: Array) -> Loss:
        if self.offsets is not None:
            predictors = predictors + self.offsets
        return family.loss(predictors, self.outcomes, self.weights)


class Chunk(NamedTuple):
    """A term has one or more parts. A dense part is one column. A coded part is a set of columns
    of which each row has at most one, as the levels of a categorical are.
    """

    values: Array
    """By (vector, row)."""
    codes: Array
    """By (vector, row): a column's position in its term, or −1 for none."""
    layout: tuple[Array, Array, Array]
    """The parts, where each term's parts start, and the terms' widths. A part is its vector of
    values, its vector of codes or −1, and for a dense part its position in the term."""
    observed: Observations

    def locate(self, terms: Array) -> tuple[Array, Array, int]:
        return locate(*self.layout, terms)

    def predict(self, terms: Array, coefficients: Array) -> Array:
        return predict(self.values, self.codes, *self.locate(terms)[:2], coefficients)


class _Slabs:
    """Storage for chunks that are held. NumPy gives a large array huge pages, which are several
    times faster to fill than the small ones that each chunk would get."""

    def __init__(self) -> None:
        self._free, self._lock = np.empty(0), threading.Lock()

    def copy(self, values: Array) -> Array:
        if values.size < 100_000:
            return np.ascontiguousarray(values)
        with self._lock:
            if len(self._free) < values.size:
                self._free = np.empty(16 * values.size)
            own = self._free[: values.size].reshape(values.shape)
            self._free = self._free[values.size :]
        own[:] = values
        return own


class ChunkEncoder:
    """Makes chunks that have some of a design's terms. The intercept is a last, extra term."""

    def __init__(
        self, source: Source, design: Design, family: Family, terms: Collection[int] | None
    ) -> None:
        self._store: Callable[[Array], Array] = (
            np.ascontiguousarray if terms is not None else _Slabs().copy
        )
        terms = range(len(design.terms)) if terms is None else terms
        numbers = {frozenset(term): number for number, term in enumerate(design.terms)}
        needed = with_parents(design.terms[term] for term in terms if term < len(design.terms))
        spec = replace(design.products.spec, target=None, terms=needed)
        self._encoder, self._family = BatchEncoder(source, spec), family
        self._source = replace(source, parts=(), executor=None, census=None)
        self.columns, self.width = [*self._encoder.columns, *source.required], self._encoder.width

        codings = [design.codings[name] for name in self._encoder.numbers]
        self._centres = np.array([coding.centre for coding in codings])
        self._fills = {coding.atoms[0]: coding.mean - coding.centre for coding in codings}
        for curve in spec.curves():
            self._fills.update(zip(curve.bends, design.codings[curve.name].bend_means, strict=True))
        self._widths = np.append(design.problem.widths, 1)
        # Each raw column's term and position in it. A line's columns are in its curve as well.
        self._places: dict[Key, list[tuple[int, int]]] = {ONE: [(len(design.terms), 0)]}
        for term in (numbers[frozenset(term)] for term in needed):
            for position, column in enumerate(design.problem.terms[term].tolist()):
                self._places.setdefault(key_of(design.columns[column]), []).append((term, position))

    def __call__(self, batch: Batch) -> Chunk:
        keys, values, slots = self._encoder.unweighted(batch, self._centres, fills=self._fills)
        parts = [
            (term, vector, -1, position)
            for vector, key in enumerate(keys)
            for term, position in self._places.get(key, ())
        ]
        codes = np.empty((len(slots), batch.height), np.int32)
        added: list[Any] = []
        for vector, slot in enumerate(slots):
            terms, positions = np.array(
                [self._places.get(key, [(-1, -1)])[0] for key in slot.keys]
            ).T
            codes[vector] = positions[slot.codes]
            if terms.max() >= 0:
                is_indicator = isinstance(slot.values, float)  # Its values are the ones.
                parts.append(
                    (terms.max(), 0 if is_indicator else len(keys) + len(added), vector, 0)
                )
                added += [] if is_indicator else [slot.values]
        table = np.array(sorted(parts), np.int64)
        starts = np.searchsorted(table[:, 0], np.arange(len(self._widths) + 1))
        return Chunk(
            self._store(np.vstack([values, *added]) if added else values),
            codes,
            (table[:, 1:].copy(), starts, self._widths),
            Observations.of(batch, self._source, self._family),
        )
