"""What a statistic must say to be computed by the driver: batch → state, state + state, result.

A state must pickle, and be keyed by the data's values, so that one made on another machine merges.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from polars_fsel.scan.batch import Batch

_TASK_CELLS = 500_000


class Reducer[State, Result](ABC):
    columns: Sequence[str]
    """Those that it reads."""
    needs_positions = False
    """Whether `batch.start` must count the rows of earlier parts, which costs a scan."""
    is_fast = False
    """Whether it is about as fast as Polars reads, so that nothing queues behind it."""
    whole_frames = False
    """Whether a frame that is in memory should come as one batch."""

    @abstractmethod
    def empty(self) -> State:
        """The state of no rows."""

    @abstractmethod
    def reduce(self, batch: Batch) -> State:
        """The state of a batch. It may run on any thread."""

    @abstractmethod
    def merge(self, total: State, later: State) -> State:
        """The state of both sets of rows. It may change and return `total`."""

    def finish(self, total: State) -> Result:
        return cast(Result, total)

    def tasks(self, batch: Batch, total: State) -> Iterable[Callable[[], State]]:
        """A batch's work, in pieces for threads. Their states are merged in this order."""
        return [partial(self.reduce, batch)] if batch.height else []

    def is_settled(self, total: State) -> bool:
        """Whether more rows could not change the result, so that the scan may stop."""
        return False


class TaskReducer[State, Result](Reducer[State, Result]):
    """A reducer that divides each batch itself."""

    @abstractmethod
    def tasks(self, batch: Batch, total: State) -> Iterable[Callable[[], State]]:
        """This runs on the thread that merges. So it may skip work that `total` has made needless,
        and note in `total` what later batches should share. The batch may have no usable rows.
        """

    def reduce(self, batch: Batch) -> State:
        total = self.empty()
        for task in self.tasks(batch, total):
            total = self.merge(total, task())
        return total


class ColumnReducer[State](TaskReducer[dict[str, State], dict[str, State]]):
    """A statistic of each of some columns. Runs of columns go to separate threads."""

    def __init__(self, names: Sequence[str], also: Sequence[str] = ()) -> None:
        """`also` has other columns that it reads."""
        self.names, self.columns = list(names), [*names, *also]

    @abstractmethod
    def empty_column(self, name: str) -> State: ...

    @abstractmethod
    def reduce_column(self, batch: Batch, name: str) -> State: ...

    @abstractmethod
    def merge_column(self, total: State, later: State) -> State: ...

    def is_column_settled(self, total: State) -> bool:
        return False

    def empty(self) -> dict[str, State]:
        return {}

    def tasks(
        self, batch: Batch, total: dict[str, State]
    ) -> Iterator[Callable[[], dict[str, State]]]:
        names = self._unsettled(total) if batch.height else []
        step = -(-_TASK_CELLS // max(batch.height, 1))
        for start in range(0, len(names), step):
            yield partial(self._reduce_run, batch, names[start : start + step])

    def merge(self, total: dict[str, State], later: dict[str, State]) -> dict[str, State]:
        for name, state in later.items():
            total[name] = self.merge_column(total[name], state) if name in total else state
        return total

    def finish(self, total: dict[str, State]) -> dict[str, State]:
        return {n: total[n] if n in total else self.empty_column(n) for n in self.names}

    def is_settled(self, total: dict[str, State]) -> bool:
        return not self._unsettled(total)

    def _unsettled(self, total: dict[str, State]) -> list[str]:
        return [n for n in self.names if n not in total or not self.is_column_settled(total[n])]

    def _reduce_run(self, batch: Batch, names: list[str]) -> dict[str, State]:
        return {name: self.reduce_column(batch, name) for name in names}


class Together(TaskReducer[dict[int, Any], list[Any]]):
    """Several reducers in one scan. The result lists theirs."""

    def __init__(self, *reducers: Reducer[Any, Any]) -> None:
        self.reducers = reducers
        # The widest comes first, and so usually finds the batch's columns in its own order.
        widest_first = sorted(reducers, key=lambda reducer: -len(reducer.columns))
        self.columns = [*reducer.columns for reducer in widest_first]
        self.needs_positions = any(reducer.needs_positions for reducer in reducers)
        self.is_fast = all(reducer.is_fast or not reducer.columns for reducer in reducers)
        self.whole_frames = any(reducer.whole_frames for reducer in reducers)

    def empty(self) -> dict[int, Any]:
        return {place: reducer.empty() for place, reducer in enumerate(self.reducers)}

    def tasks(self, batch: Batch, total: dict[int, Any]) -> Iterator[Callable[[], dict[int, Any]]]:
        for place, reducer in enumerate(self.reducers):
            for task in reducer.tasks(batch, total[place]):
                yield partial(keyed, place, task)

    def merge(self, total: dict[int, Any], later: dict[int, Any]) -> dict[int, Any]:
        for place, state in later.items():
            total[place] = self.reducers[place].merge(total[place], state)
        return total

    def finish(self, total: dict[int, Any]) -> list[Any]:
        return [reducer.finish(total[place]) for place, reducer in enumerate(self.reducers)]

    def is_settled(self, total: dict[int, Any]) -> bool:
        return all(reducer.is_settled(total[p]) for p, reducer in enumerate(self.reducers))


def keyed[Result, State](key: Result, task: Callable[[], State]) -> dict[Result, State]:
    return {key: task()}


type Sums = tuple[Any, ...]
"""A state of numbers or arrays, which merge by adding."""


@np.errstate(all="ignore")  # A trial step of a fit may overflow, and is then rejected.
def add_sums(total: Sums, later: Sums) -> Sums:
    return tuple([a + b for a, b in zip(total, later, strict=True)])
