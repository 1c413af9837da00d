"""Compiling with Numba. Modules that import this one must themselves be imported with `lazy`."""

from collections.abc import Callable
from typing import cast

import numba


def jit[F: Callable[..., object]](function: F, **more: object) -> F:
    options = {"nogil": True, "error_model": "numpy", **more}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        return cast(F, numba.njit(**options)(function))


def jit_sums[F: Callable[..., object]](function: F) -> F:
    """`jit`, free to add in any order, so that sums use the processor's vectors."""
    return jit(function, fastmath={"reassoc", "contract"})
