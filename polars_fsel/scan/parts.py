"""A frame given in parts: their common schema, and running work on each."""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any, cast

import polars as pl

from polars_fsel.core.arguments import not_found, schema_of
from polars_fsel.core.columns import Data, Frame, col, kind_of
from polars_fsel.core.errors import ArgumentError, ColumnTypeError, DataError, FselError
from polars_fsel.scan.progress import progress

_IMPORTED_BY = os.getpid()


def parts_of(data: Data) -> list[Frame]:
    if not isinstance(data, list | tuple):
        return [cast(Frame, data)]
    if not data:
        raise ArgumentError("the list of parts is empty")
    return list(data)


def map_parts[D: Data](data: D, change: Callable[[Any], Any]) -> D:
    """A changed frame for a frame, and a list of changed parts for parts."""
    return cast(D, list(map(change, data)) if isinstance(data, list | tuple) else change(data))


@contextmanager
def naming_part(index: int, count: int) -> Iterator[None]:
    """Make an error say which part it came from."""
    try:
        yield
    except Exception as error:
        if count == 1:
            raise
        kind = type(error) if isinstance(error, FselError) else DataError
        raise kind(f"part {index} of {count} (from 0) failed: {error}") from error


def common_schema(data: Data) -> dict[str, pl.DataType]:
    """Every column of any part, in a type that holds all the parts' values where there is one."""
    parts = parts_of(data)
    if len(parts) == 1:
        return schema_of(parts[0])
    schema: dict[str, pl.DataType] = {}
    for index, part in enumerate(parts):
        with naming_part(index, len(parts)):
            for name, dtype in schema_of(part).items():
                known = schema.setdefault(name, dtype)
                schema[name] = _supertype(known, dtype) or known
    return schema


def conform(part: Frame, schema: Mapping[str, pl.DataType]) -> Frame:
    """The part, with these columns in these types."""
    own, casts = schema_of(part), []
    for name, dtype in schema.items():
        if name not in own:
            raise not_found(name, own)
        if own[name] != dtype:
            if _supertype(dtype, own[name]) is None:
                raise ColumnTypeError(
                    f"{name!r} is {own[name]} here, and {dtype} in another part. "
                    "Read all the parts with the same `schema_overrides=`"
                )
            casts.append(col(name).cast(dtype))
    return part.with_columns(casts) if casts else part


def conformed[D: Data](data: D) -> D:
    """Parts with their common types, in each column that has one."""
    schema = common_schema(data)

    def of_part(part: Frame) -> Frame:
        alike = (name for name, dtype in schema_of(part).items() if _supertype(schema[name], dtype))
        return conform(part, {name: schema[name] for name in alike})

    return map_parts(data, of_part)


def _supertype(a: pl.DataType, b: pl.DataType) -> pl.DataType | None:
    if a == b or pl.Null in (a, b):
        return b if a == pl.Null else a
    if kind_of(a) == kind_of(b) == "categorical":
        return pl.String()
    if pl.String in (a, b) and (a.is_numeric() or b.is_numeric()):
        return pl.Float64()  # A column that is blank throughout one CSV file is read as String.
    if kind_of(a) == kind_of(b) == "numeric" and not (a.is_temporal() or b.is_temporal()):
        both = [pl.DataFrame(schema={"x": dtype}) for dtype in (a, b)]
        return pl.concat(both, how="vertical_relaxed").dtypes[0]
    return None


def run_each[R](tasks: Sequence[Callable[[], R]], executor: Executor | None) -> Generator[R]:
    """The results of one task a part, in order. Closing it cancels those that have not begun."""
    if executor is None:
        for index, task in enumerate(tasks):
            with naming_part(index, len(tasks)):
                result = task()
            yield result
        return
    _refuse_fork(executor)
    futures = deque(map(executor.submit, tasks))
    try:
        with progress("Scanning", "parts", len(tasks)) as advance:
            for index in range(len(tasks)):
                with naming_part(index, len(tasks)):
                    result = futures[0].result()
                futures.popleft()
                advance(1)
                yield result
    finally:
        for future in futures:
            future.cancel()


def _refuse_fork(executor: Executor) -> None:
    """Ask before any frame is sent, since a forked Polars hangs on its first use."""
    if executor.submit(_is_forked, os.getpid()).result():
        raise ArgumentError(
            "the executor's workers are forked, as they are by default on Linux, and Polars does "
            'not survive a fork. Start them with `mp_context=multiprocessing.get_context("spawn")`'
        )


def _is_forked(caller: int) -> bool:
    """From the caller, or from a fork server, which runs the top level of the user's script."""
    if os.getpid() == caller:
        return False
    is_child = multiprocessing.parent_process() is not None
    method = multiprocessing.get_start_method() if is_child else None
    return caller == _IMPORTED_BY or method in ("fork", "forkserver")
