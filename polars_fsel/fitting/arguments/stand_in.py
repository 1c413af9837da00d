"""Letting cross-products stand in for a call's first two arguments, the frame and the target."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, Protocol, overload

from polars_fsel.core.columns import Data, IntoColumn
from polars_fsel.stats.products.cross_products import CrossProducts

type ModelData = Data | CrossProducts


class ModelFunction[**P, R](Protocol):
    @overload
    def __call__(
        self, frame: ModelData, target: IntoColumn, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...

    @overload
    def __call__(self, frame: CrossProducts, *args: P.args, **kwargs: P.kwargs) -> R: ...


def takes_cross_products[**P, R](
    function: Callable[Concatenate[ModelData, IntoColumn | None, P], R],
) -> ModelFunction[P, R]:
    """Pass the target of cross-products on their behalf, unless the call repeats it."""

    @wraps(function)
    def call(frame: ModelData, *args: Any, **kwargs: Any) -> R:
        if isinstance(frame, CrossProducts) and "target" not in kwargs and len(args) < 2:
            repeated = bool(args) and isinstance(args[0], str) and args[0] == frame.target
            args = args if repeated else (frame.target, *args)
        return function(frame, *args, **kwargs)

    return call
