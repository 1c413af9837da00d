"""The options that all model calls share."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from inspect import signature
from typing import Any, Literal, TypedDict

import polars as pl

from polars_fsel.core.columns import Data, IntoColumn, check_missing
from polars_fsel.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    check_choice,
    check_count,
    check_flag,
    check_number,
    nearest,
)
from polars_fsel.scan.splitters import DEFAULT_FOLDS
from polars_fsel.scan.time_folds import Gap
from polars_fsel.stats.families import FamilyName
from polars_fsel.stats.products.terms import MAX_LEVELS


class ScanOptions(TypedDict, total=False):
    """The keyword options that decide what is read. `help(cross_products)` describes each."""

    weights: IntoColumn | None
    intercept: bool
    interactions: bool
    curves: bool
    missing: Literal["indicator", "drop"]
    max_levels: int
    folds: int | IntoColumn | None
    groups: IntoColumn | None
    order_by: IntoColumn | Literal[False] | None
    gap: Gap
    seed: int
    engine: Literal["auto", "blas", "polars"]


class ModelOptions(ScanOptions, total=False):
    """The `ScanOptions`, and those of the family and the criteria. `help(fit)` describes each."""

    family: FamilyName
    positive_class: object
    exposure: IntoColumn | None
    dispersion: float | Literal["auto"]
    validation: Data | IntoColumn | float | None
    sigma2: float | None


# Names that people try, where the nearest in spelling means something else.
_GUESSES = {
    "group_by": "For a model of each group, run it on each frame of `partition_by`.",
    "cv": 'Give criterion="cv", and the number of folds as `folds=`.',
    "exclude": "Give `pl.exclude(...)` as the features.",
    "offset": 'For family="poisson", give the column itself, not its log, as `exposure=`.',
}
_ROLES = ("weights", "exposure", "folds", "groups", "order_by", "validation")


@dataclass(frozen=True, eq=False)
class Options:
    """A call's `ModelOptions`, checked, with the defaults filled in."""

    weights: IntoColumn | None = None
    intercept: bool = True
    interactions: bool = False
    curves: bool = False
    missing: Literal["indicator", "drop"] = "indicator"
    max_levels: int = MAX_LEVELS
    folds: int | IntoColumn | None = None
    groups: IntoColumn | None = None
    order_by: IntoColumn | Literal[False] | None = None
    gap: Gap = 0
    seed: int = 0
    engine: Literal["auto", "blas", "polars"] = "auto"
    family: FamilyName = "auto"
    positive_class: object = None
    exposure: IntoColumn | None = None
    dispersion: float | Literal["auto"] = "auto"
    validation: Data | IntoColumn | float | None = None
    sigma2: float | None = None
    time_is_feature: bool = False
    """Whether `order_by` stays a default feature, as it was in a search being validated."""
    given: frozenset[str] = frozenset()
    """The names of those that the call gave."""

    @classmethod
    def parse(
        cls,
        keywords: Mapping[str, Any],
        function: Callable[..., object],
        allowed: type = ModelOptions,
    ) -> Options:
        """From the keywords that `function` was given beyond its own."""
        for name in keywords.keys() - allowed.__annotations__.keys():
            own = list(signature(function).parameters)[1:-1]
            hint = _GUESSES.get(name) or nearest(name, [*own, *allowed.__annotations__])
            raise ArgumentTypeError(f"there is no option `{name}`. {hint}")
        return cls(**keywords, given=frozenset(keywords))

    def __post_init__(self) -> None:
        check_missing(self.missing)
        check_choice("engine", self.engine, ("auto", "blas", "polars"))
        check_count("max_levels", self.max_levels, 1)
        check_count("seed", self.seed)
        check_flag("intercept", self.intercept)
        check_flag("interactions", self.interactions)
        check_flag("curves", self.curves)
        if not isinstance(self.folds, str | pl.Expr):
            check_count("folds", self.folds, 2, optional=True)
        elif self.groups is not None:
            raise ArgumentError("give a column for `folds` or for `groups`, not both")
        if not isinstance(self.validation, str | pl.Expr) and self.validation_frame is None:
            check_number("validation", self.validation, 0, 1, optional=True)  # type: ignore[arg-type]
        check_number("sigma2", self.sigma2, 1e-300, optional=True)
        self._check_time_order()
        check_choice("family", self.family, FamilyName)
        if self.dispersion != "auto":
            check_number("dispersion", self.dispersion, 1e-300, 1e300)
        if self.family != "poisson" and (self.exposure is not None or self.dispersion != "auto"):
            raise ArgumentError('`exposure` and `dispersion` are for family="poisson"')

    def _check_time_order(self) -> None:
        if not isinstance(self.gap, str | timedelta):
            check_count("gap", self.gap)
        elif self.gap.startswith("-") if isinstance(self.gap, str) else self.gap < timedelta(0):
            raise ArgumentError(f"`gap` must not be negative; got {self.gap!r}")
        if "order_by" in self.columns:
            if self.fold_columns:
                raise ArgumentError(
                    "`order_by` makes its own folds: give no `groups`, and a count for `folds`"
                )
        elif self.order_by is not None and self.order_by is not False:
            raise ArgumentTypeError(f"`order_by` must be a column, or False; got {self.order_by!r}")
        elif self.gap:
            raise ArgumentError("`gap` needs `order_by`")

    @property
    def columns(self) -> dict[str, IntoColumn]:
        """The options that are given as columns."""
        roles = {name: getattr(self, name) for name in _ROLES}
        return {role: value for role, value in roles.items() if isinstance(value, str | pl.Expr)}

    @property
    def fold_columns(self) -> dict[str, IntoColumn]:
        return {role: c for role, c in self.columns.items() if role in ("folds", "groups")}

    def describe_folds(self, used: int) -> str:
        if "order_by" not in self.columns:
            return ""
        gap = self.gap if isinstance(self.gap, str | timedelta) else f"{self.gap:,} rows"
        text = f"Each fold trained on the past, with {f'a gap of {gap}' if self.gap else 'no gap'}"
        if skipped := self.fold_count - used:
            text += f"\nSkipped {skipped} of {self.fold_count} folds: tied times or too little past"
        return text

    @property
    def is_random(self) -> bool:
        """Whether the folds are dealt at random, and only because nothing else was said."""
        return self.order_by is None and not self.fold_columns

    @property
    def fold_count(self) -> int:
        return DEFAULT_FOLDS if isinstance(self.folds, str | pl.Expr | None) else int(self.folds)

    @property
    def validation_frame(self) -> Data | None:
        held = self.validation
        return held if isinstance(held, pl.DataFrame | pl.LazyFrame | list | tuple) else None

    @property
    def validation_share(self) -> float | None:
        return float(self.validation) if isinstance(self.validation, numbers.Real) else None

    @property
    def suit_cross_products(self) -> bool:
        return self.given <= OF_CROSS_PRODUCTS


OF_CROSS_PRODUCTS = frozenset({"intercept", "sigma2", "family"})
"""The options that do not decide what is read."""
