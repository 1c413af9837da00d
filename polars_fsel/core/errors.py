"""The errors, the warning, and the checks on arguments."""

import difflib
import inspect
import math
import numbers
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAliasType, get_args


class FselError(Exception):
    """The base of every error that polars_fsel raises."""


class ArgumentError(FselError, ValueError):
    """An argument has a value that is not allowed."""


class ArgumentTypeError(FselError, TypeError):
    """An argument is unknown, or of the wrong type."""


class ColumnNotFoundError(FselError, ValueError):
    """A named column is absent."""


class ColumnTypeError(FselError, TypeError):
    """A column's type does not suit the method."""


class DataError(FselError, ValueError):
    """The data cannot give the answer that was asked for."""


class NothingToLearn(DataError):
    """The rows to be fitted have a constant target, or lack one of its classes."""


class LimitError(FselError, ValueError):
    """The job is past a stated size limit."""


class FselWarning(UserWarning):
    """The result is usable, but less than was asked for."""


def warn(message: str) -> None:
    """Warn at the line that called the library, also through `pipe`."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in {"polars_fsel", "polars"}:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, FselWarning, stacklevel=level)


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or lists the first few."""
    folded = {other.casefold().strip(): other for other in known}
    if close := difflib.get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"There are: {listing(folded.values())}."


def listing(values: Iterable[object], most: int = 5) -> str:
    shown = list(values)
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return (", ".join(map(repr, shown[:most])) or "none") + rest


def check_choice(name: str, value: object, allowed: Collection[str] | TypeAliasType) -> None:
    """`allowed` may be the alias of a `Literal`."""
    if isinstance(allowed, TypeAliasType):
        allowed = get_args(allowed.__value__)
    if not isinstance(value, str) or value not in allowed:
        raise ArgumentError(f"`{name}` must be one of {listing(allowed, 20)}; got {value!r}")


def check_number(
    name: str,
    value: float | None,
    low: float = 0,
    high: float = math.inf,
    *,
    optional: bool = False,
) -> None:
    """Require a number from `low` to `high`."""
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"`{name}` must be a number; got {value!r}")
    if not low <= value <= high:
        bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ArgumentError(f"`{name}` must be {bounds}; got {value!r}")


def check_count(name: str, value: int | None, low: int = 0, *, optional: bool = False) -> None:
    """Require a whole number of at least `low`."""
    if value is not None and not isinstance(value, numbers.Integral):
        raise ArgumentTypeError(f"`{name}` must be a whole number; got {value!r}")
    check_number(name, value, low, optional=optional)


@contextmanager
def needs_extra(module: str, package: str, extra: str) -> Iterator[None]:
    """Make a failed import say what to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"polars_fsel.{module} needs {package}: run `pip install {package}`, "
            f"or install polars_fsel with its [{extra}] extra"
        ) from error


def infinite(name: str) -> DataError:
    return DataError(
        f"column {name!r} holds infinite values, or values too large to square. Filter those rows "
        "out, or make them missing with `replace([float('inf'), float('-inf')], None)`"
    )


def one_line_hint(names: Iterable[str]) -> str:
    """For an error about too few rows."""
    is_one_line = any("\r" in name for name in names)
    return '. The file was read as one line: give `eol_char="\\r"`' * is_one_line


def reordered() -> DataError:
    return DataError(
        "the lazy frame gives its rows in another order each time, so numbered folds or a held-out "
        "share would overlap. Give its `join`, `unique` or `group_by` a `maintain_order=`, or give "
        "a column as `folds`, `groups` or `validation`"
    )


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise ArgumentTypeError(f"`{name}` must be True or False; got {value!r}")
