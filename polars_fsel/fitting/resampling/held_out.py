"""A model's errors on each block of the user's own rows."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_fsel.core.columns import Data, FrameT, unused_name
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.arguments.options import Options
from polars_fsel.fitting.arguments.specify import specify
from polars_fsel.fitting.arguments.target import count_and_stratify
from polars_fsel.fitting.products import splitter_for
from polars_fsel.results.model import LinearModel
from polars_fsel.results.selection import ModelInputs
from polars_fsel.scan.batch import Batch, checksum_of
from polars_fsel.scan.driver import part_offsets, scan
from polars_fsel.scan.parts import map_parts
from polars_fsel.scan.reducer import Reducer, Sums, Together, add_sums
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import ByBlock, FoldColumn, Splitter
from polars_fsel.scan.time_folds import TimeFolds
from polars_fsel.stats.metrics import ErrorReducer, ErrorSums
from polars_fsel.stats.products.compute import model_rows


class BlockErrors(NamedTuple):
    n: int
    checksum: int
    """Of the target, which tells one set of rows from another."""
    seen: Array
    """How often each of the values that a search saw occurs."""
    of_models: list[ErrorSums]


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
    ) -> ErrorScan:
        options = replace(folding, weights=inputs.weights, missing="drop")
        if inputs.exposure is not None:
            options = replace(options, family="poisson", exposure=inputs.exposure)
        source, spec = specify(data, inputs.target, inputs.complete, options, executor=executor)
        splitter, source = splitter_for(source, folding, folded=True), model_rows(source, spec)
        if classes:
            _, splitter = count_and_stratify(source, splitter, folded=True)
        return cls(data, inputs, source, splitter)

    def errors(
        self, models: Sequence[LinearModel], *, seen: bool = False
    ) -> dict[str, BlockErrors]:
        """One scan. `seen` looks for the search's values."""
        own = [model._for_errors() for model in models]
        matches = [v.on_new_rows() == value for v, value in self.inputs.seen] if seen else []
        source, names = self.source.with_expressions(
            self.data, [*columns for columns in own] + matches
        )
        unused = iter(names)
        reducers = [
            ErrorReducer(source, m._family, [*islice(unused, len(c))])
            for m, c in zip(models, own, strict=True)
        ]
        together = Together(
            _IdentityReducer(source.required[len(source.complete)], list(unused)), *reducers
        )
        blocks = scan(source, ByBlock(self.splitter, together))
        return {
            label: BlockErrors._make([*identity, errors])
            for label, (identity, *errors) in blocks.items()
        }

    @cached_property
    def _offsets(self) -> list[int]:
        return part_offsets(self.source, self.splitter.by_position)

    def only(self, blocks: Sequence[str]) -> Data:
        """The usable rows of these blocks, as the user gave them: a frame, or a list of parts."""
        offsets = iter(self._offsets)

        def of_part(part: FrameT) -> FrameT:
            own, splitter = cs.by_name(part.collect_schema()), self.splitter
            # An expression for the column must see every row.
            if isinstance(splitter, FoldColumn | TimeFolds):
                name = unused_name("fold", self.source.dtypes)
                part = part.with_columns(self.source.original(splitter.column)[0].alias(name))
                splitter = replace(splitter, column=name)
            part, position = self.source.numbered(part, next(offsets), original=True)
            return part.filter(splitter.block(position).cast(pl.String).is_in(blocks)).select(own)

        return map_parts(self.data, of_part)


class _IdentityReducer(Reducer[Sums, Sums]):
    """The first three fields of `BlockErrors`."""

    def __init__(self, target: str, matches: list[str]) -> None:
        self.columns = [target, *matches]

    def empty(self) -> Sums:
        return 0, 0, np.zeros(len(self.columns) - 1)

    def reduce(self, batch: Batch) -> Sums:
        target, *matches = map(batch.column, self.columns)
        return batch.height, checksum_of(target), np.array([column.sum() for column in matches])

    def merge(self, total: Sums, later: Sums) -> Sums:
        return add_sums(total, later)
