"""Whether a target is taken as classes."""

from typing import Literal

import polars as pl

from polars_fsel.core.columns import (
    MAX_LABELS,
    NUMERIC,
    are_class_codes,
    floats,
    names_classes,
    require_kind,
)
from polars_fsel.core.errors import check_choice
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.distinct import Distinct, DistinctReducer
from polars_fsel.scan.driver import scan
from polars_fsel.scan.reducer import Reducer
from polars_fsel.scan.source import Source

type Task = Literal["auto", "regression", "classification"]


def check_task(source: Source, task: str) -> None:
    assert source.target is not None
    check_choice("task", task, Task)
    if task == "regression":
        require_kind(source.target, source.dtypes[source.target], NUMERIC, "the target")


def target_is_classes(source: Source, task: str) -> bool:
    """For numbers, it reads the target until the answer is plain."""
    target = source.target
    assert target is not None
    if task != "auto" or names_classes(source.dtypes[target]):
        return task != "regression"
    if source.census is not None and target in source.census.levels:
        return are_class_codes(floats(source.census.levels[target]), source.census.rows)
    distinct, rows = scan(source, _LabelReducer(target, source.dtypes[target]))
    return are_class_codes(floats(distinct.values), rows)


class _LabelReducer(Reducer[tuple[Distinct, int], tuple[Distinct, int]]):
    """A column's values and rows, until there are too many values for codes."""

    def __init__(self, name: str, dtype: pl.DataType) -> None:
        self.columns, self._values = [name], DistinctReducer({name: MAX_LABELS}, {name: dtype})

    def empty(self) -> tuple[Distinct, int]:
        return self._values.empty_column(self.columns[0]), 0

    def reduce(self, batch: Batch) -> tuple[Distinct, int]:
        return self._values.reduce_column(batch, self.columns[0]), batch.height

    def merge(
        self, total: tuple[Distinct, int], later: tuple[Distinct, int]
    ) -> tuple[Distinct, int]:
        return total[0].merge(later[0]), total[1] + later[1]

    def is_settled(self, total: tuple[Distinct, int]) -> bool:
        return total[0].is_full
