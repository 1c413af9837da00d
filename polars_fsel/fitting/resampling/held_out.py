"""A model's errors on each block of the user's own rows."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_fsel.core.columns import Data, FrameT, floats, unused_name
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.arguments.options import Options
from polars_fsel.fitting.arguments.specify import specify
from polars_fsel.fitting.arguments.target import require_two_of_each
from polars_fsel.fitting.products import fold_splitter
from polars_fsel.results.model import LinearModel
from polars_fsel.results.selection import ModelInputs
from polars_fsel.scan.batch import Batch, checksum_of, weights_of
from polars_fsel.scan.driver import part_offsets, scan
from polars_fsel.scan.parts import map_parts, parts_of
from polars_fsel.scan.reducer import Reducer
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import ByBlock, FoldColumn, Splitter
from polars_fsel.scan.strata import Strata
from polars_fsel.stats.families import Family
from polars_fsel.stats.products.compute import model_rows


class ErrorSums(NamedTuple):
    n: int
    weight: float
    deviance: float
    errors: float
    """The sum of squared errors."""
    checksum: int
    """Of the target, which tells one set of rows from another."""
    seen: Array
    """How often each of the values that a search saw occurs."""


@dataclass(frozen=True, eq=False)
class ErrorScan:
    """The rows that a model of these inputs can use, in the blocks of a splitter."""

    data: Data
    inputs: ModelInputs
    source: Source
    splitter: Splitter

    @classmethod
    def of(
        cls,
        data: Data,
        inputs: ModelInputs,
        folding: Options,
        executor: Executor | None,
        *,
        classes: bool,
    ) -> "ErrorScan":
        options = replace(folding, weights=inputs.weights, missing="drop")
        if inputs.exposure is not None:
            options = replace(options, family="poisson", exposure=inputs.exposure)
        source, spec = specify(data, inputs.target, inputs.complete, options, executor=executor)
        splitter, source = fold_splitter(source, folding), model_rows(source, spec)
        if classes:
            assert source.target is not None
            strata = Strata.of(source, with_positions=splitter.by_position)
            require_two_of_each(source.label(source.target), strata.counts)
            splitter = splitter.stratified(strata)
        return cls(data, inputs, source, splitter)

    def errors(self, model: LinearModel | None, *, seen: bool = False) -> dict[str, ErrorSums]:
        """One scan. Without a model the errors are 0; `seen` looks for the search's values."""
        predictors = [] if model is None else model._linear_predictors()
        matches = [v.on_new_rows() == value for v, value in self.inputs.seen] if seen else []
        source, names = self._with_columns([*predictors, *matches])
        reducer = _ErrorReducer(
            source,
            None if model is None else model._family,
            names[: len(predictors)],
            names[len(predictors) :],
        )
        return scan(source, ByBlock(self.splitter, reducer))

    def _with_columns(self, expressions: Sequence[pl.Expr]) -> tuple[Source, list[str]]:
        """The source with more expressions on the user's own columns, and their names."""
        names = [unused_name(f"added {i}", self.source.dtypes) for i in range(len(expressions))]
        added = self.source.computed | dict(zip(names, expressions, strict=True))
        parts = [
            part.lazy().with_columns(expression.alias(name) for name, expression in added.items())
            for part in parts_of(self.data)
        ]
        return replace(self.source, parts=tuple(parts)), names

    @cached_property
    def _offsets(self) -> list[int]:
        return part_offsets(self.source, self.splitter.by_position)

    def only(self, blocks: Sequence[str]) -> Data:
        """The usable rows of these blocks, as the user gave them: a frame, or a list of parts."""
        offsets = iter(self._offsets)

        def of_part(part: FrameT) -> FrameT:
            own, splitter = cs.by_name(part.collect_schema()), self.splitter
            if isinstance(splitter, FoldColumn):  # An expression for it must see every row.
                name = unused_name("fold", self.source.dtypes)
                part = part.with_columns(self.source.original(splitter.column)[0].alias(name))
                splitter = replace(splitter, column=name)
            part, position = self.source.numbered(part, next(offsets), original=True)
            return part.filter(splitter.block(position).cast(pl.String).is_in(blocks)).select(own)

        return map_parts(self.data, of_part)


class _ErrorReducer(Reducer[ErrorSums, ErrorSums]):
    def __init__(
        self, source: Source, family: Family | None, predictors: list[str], matches: list[str]
    ) -> None:
        assert source.target is not None
        self._target, self._weights = source.target, source.weights
        self._family, self._predictors, self._matches = family, predictors, matches
        self.columns = [self._target, *predictors, *matches]

    def empty(self) -> ErrorSums:
        return ErrorSums(0, 0, 0, 0, 0, np.zeros(len(self._matches)))

    def reduce(self, batch: Batch) -> ErrorSums:
        weights, deviance, errors = weights_of(batch, self._weights), 0.0, 0.0
        if (family := self._family) is not None:
            predictors = np.array([floats(batch.column(name)) for name in self._predictors])
            loss = family.loss(predictors, family.outcomes(batch, self._target), weights)
            deviance, errors = loss.deviance, family.squared_error(loss, weights)
        return ErrorSums(
            n=batch.height,
            weight=float(weights.sum()),
            deviance=deviance,
            errors=errors,
            checksum=checksum_of(batch.column(self._target)),
            seen=np.array([batch.column(name).sum() for name in self._matches]),
        )

    def merge(self, total: ErrorSums, later: ErrorSums) -> ErrorSums:
        return ErrorSums._make(a + b for a, b in zip(total, later, strict=True))  # type: ignore[operator]
