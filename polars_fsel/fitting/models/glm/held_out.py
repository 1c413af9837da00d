"""The deviance of models on rows that they were not fitted to."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.fitting.arguments.terms import with_parents
from polars_fsel.fitting.models.glm.chunks import Observations
from polars_fsel.fitting.models.glm.passes import Blocks, Passes
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.reducer import Sums
from polars_fsel.scan.source import Source
from polars_fsel.stats.families import Family
from polars_fsel.stats.products.design import Design
from polars_fsel.stats.products.encoder import BatchEncoder, RawColumns
from polars_fsel.stats.products.terms import ONE


class _RawChunk(NamedTuple):
    columns: RawColumns
    dense_places: Array
    sparse_places: Array
    observed: Observations


class _RawEncoder:
    """Keeps the raw columns, so that the design can give an unseen level its mean effect."""

    def __init__(
        self, source: Source, design: Design, family: Family, terms: Collection[int] | None
    ) -> None:
        products = design.products
        used = design.terms if terms is None else [design.terms[term] for term in terms]
        spec = replace(products.spec, target=None, weights=None, terms=with_parents(used))
        self._encoder = BatchEncoder(source, spec)
        self._index = products.index
        self._family = family
        self._origins = np.nan_to_num([products.origins[name] for name in self._encoder.numbers])
        self._source = replace(source, parts=(), executor=None, census=None)
        self.columns, self.width = [*self._encoder.columns, *source.required], self._encoder.width

    def __call__(self, batch: Batch) -> _RawChunk:
        raw = self._encoder.encode(batch, self._origins)
        dense, coded = (
            np.array([self._index.get(key, -1) for key in keys], np.intp)
            for keys in (raw.dense_keys, raw.sparse_keys)
        )
        return _RawChunk(raw, dense, coded, Observations.of(batch, self._source, self._family))


def _deviance(family: Family, places: Array, slopes: Array, size: int, chunk: _RawChunk) -> Sums:
    raw = np.zeros((size + 1, slopes.shape[1]))  # The last is for a column that is unknown.
    raw[places] = slopes
    dense = raw[chunk.dense_places]
    used = dense.any(axis=1)
    predictors = dense[used].T @ chunk.columns.dense[used]
    if chunk.columns.sparse is not None:
        predictors += (chunk.columns.sparse @ raw[chunk.sparse_places]).T
    return (chunk.observed.loss(family, predictors).deviance,)


class HeldOutRows:
    def __init__(
        self, blocks: Blocks, design: Design, family: Family, n: int, *, hold: bool
    ) -> None:
        self._design, self._family, self._n = design, family, n
        self._passes = Passes(
            blocks, partial(_RawEncoder, blocks.source, design, family), n, hold=hold
        )
        self._to_raw = design.to_raw[:, :-1]

    def deviances(self, models: Sequence[tuple[Sequence[int], Array]]) -> Array:
        """Of terms with their coefficients, in one pass."""
        design, works = self._design, []
        for terms, coefficients in models:
            slopes = np.zeros((len(design.columns), coefficients.shape[1]))
            slopes[design.problem.columns(terms)] = coefficients[int(design.intercept) :]
            raw = self._to_raw @ slopes
            raw[design.products.index[ONE]] += coefficients[0] if design.intercept else 0
            places = np.flatnonzero(raw.any(axis=1))
            works.append(partial(_deviance, self._family, places, raw[places], len(raw)))
        sums = self._passes.run(
            works, lambda: {t for terms, _ in models for t in terms}, 20 * self._n * len(works)
        )
        return np.array([deviance for (deviance,) in sums])
