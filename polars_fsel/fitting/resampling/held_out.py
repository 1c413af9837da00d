"""A model's errors on each block of the user's own rows."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_fsel.core.columns import Data, FrameT, floats, kind_of, unused_name, values_of
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.arguments.options import Options
from polars_fsel.fitting.arguments.specify import specify
from polars_fsel.fitting.products import fold_splitter
from polars_fsel.results.model import LinearModel
from polars_fsel.results.selection import ModelInputs
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.driver import part_offsets, scan
from polars_fsel.scan.parts import map_parts, parts_of
from polars_fsel.scan.reducer import Reducer
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import ByBlock, FoldColumn, Splitter
from polars_fsel.stats.products.compute import model_rows


class ErrorSums(NamedTuple):
    n: int
    weight: float
    errors: float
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
        cls, data: Data, inputs: ModelInputs, folding: Options, executor: Executor | None
    ) -> "ErrorScan":
        options = replace(folding, weights=inputs.weights, missing="drop")
        source, spec = specify(data, inputs.target, inputs.complete, options, executor=executor)
        return cls(data, inputs, model_rows(source, spec), fold_splitter(source, folding))

    def errors(self, model: LinearModel | None, *, seen: bool = False) -> dict[str, ErrorSums]:
        """One scan. Without a model the errors are 0; `seen` looks for the search's values."""
        assert self.source.target is not None
        y = values_of(self.source.original(self.source.target))
        error = pl.lit(0.0)
        if model is not None:
            if model.positive_class is not None:
                y = (y.cast(pl.String) == model.positive_class).cast(pl.Float64)
            error = y - model.predict()
        matches = [v.on_new_rows() == value for v, value in self.inputs.seen] if seen else []
        source, (error_name, *match_names) = self._with_columns([error, *matches])
        return scan(source, ByBlock(self.splitter, _ErrorReducer(source, error_name, match_names)))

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
    def __init__(self, source: Source, error: str, matches: list[str]) -> None:
        assert source.target is not None
        self._target, self._weights = source.target, source.weights
        self._error, self._matches = error, matches
        self.columns = [error, *matches]

    def empty(self) -> ErrorSums:
        return ErrorSums(0, 0, 0, 0, np.zeros(len(self._matches)))

    def reduce(self, batch: Batch) -> ErrorSums:
        weights = (
            np.ones(batch.height) if self._weights is None else floats(batch.column(self._weights))
        )
        target = batch.column(self._target)
        target = target.cast(pl.String if kind_of(target.dtype) == "categorical" else pl.Float64)
        return ErrorSums(
            n=batch.height,
            weight=float(weights.sum()),
            errors=float(weights @ floats(batch.column(self._error)) ** 2),
            checksum=int((target.hash().to_numpy() % 2**32).sum()),
            seen=np.array([batch.column(name).sum() for name in self._matches]),
        )

    def merge(self, total: ErrorSums, later: ErrorSums) -> ErrorSums:
        return ErrorSums._make(a + b for a, b in zip(total, later, strict=True))  # type: ignore[operator]
