"""The criteria that follow from a model's RSS and size. Each is defined here, once."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy import log
from scipy.special import betaln

from polars_fsel.core.errors import ArgumentError, ArgumentTypeError, listing
from polars_fsel.core.numerics import Array

Custom: TypeAlias = Callable[[float, int, int], float]
"""A user's own criterion: a function of (rss, n, n_params), minimised."""

Criterion: TypeAlias = str | Custom


class CriterionContext(NamedTuple):
    """What all the models of a comparison share."""

    n: float
    intercept: int
    tss: float
    candidates: int
    """How many columns could be chosen."""
    sigma2: float
    """The full model's residual variance; NaN if it has none."""


def _r2(rss: Array, p: Array, s: CriterionContext) -> Array:
    """The empty model's is 0 exactly, whatever rounding left in its RSS."""
    return np.where(p > s.intercept, np.maximum(1 - rss / s.tss, 0), 0.0)


def _fit(rss: Array, s: CriterionContext) -> Array:
    return np.asarray(s.n * log(rss / s.n))


def _aic(rss: Array, p: Array, s: CriterionContext) -> Array:
    return np.asarray(_fit(rss, s) + 2 * p)


def _bic(rss: Array, p: Array, s: CriterionContext) -> Array:
    return np.asarray(_fit(rss, s) + p * log(s.n))


def _aicc(rss: Array, p: Array, s: CriterionContext) -> Array:
    return np.where(s.n - p > 1, _aic(rss, p, s) + 2 * p * (p + 1) / (s.n - p - 1), np.nan)


def _ebic(rss: Array, p: Array, s: CriterionContext) -> Array:
    d = p - s.intercept
    log_choose = -log(s.candidates + 1) - betaln(s.candidates - d + 1, d + 1)
    return np.where(d <= s.candidates, _bic(rss, p, s) + 2 * log_choose, np.nan)


def _islr(rss: Array, p: Array, s: CriterionContext, penalty: float) -> Array:
    return np.asarray((rss + penalty * (p - s.intercept) * s.sigma2) / s.n)


FORMULAS: dict[str, Callable[[Array, Array, CriterionContext], Array]] = {
    "r2": _r2,
    "adj_r2": lambda rss, p, s: 1 - (1 - _r2(rss, p, s)) * (s.n - s.intercept) / (s.n - p),
    "cp": lambda rss, p, s: rss / s.sigma2 - s.n + 2 * p,
    "aic": _aic,
    "aicc": _aicc,
    "bic": _bic,
    "hqc": lambda rss, p, s: _fit(rss, s) + 2 * p * log(log(s.n)),
    "mdl": _bic,
    "ebic": _ebic,
    "cp_islr": lambda rss, p, s: _islr(rss, p, s, 2),
    "aic_islr": lambda rss, p, s: _islr(rss, p, s, 2) / s.sigma2,
    "bic_islr": lambda rss, p, s: _islr(rss, p, s, log(s.n)) / s.sigma2,
}
USUAL = ("adj_r2", "cp", "aic", "aicc", "bic", "hqc", "mdl")
NEED_SIGMA = ("cp", "cp_islr", "aic_islr", "bic_islr")
FROM_ROWS = ("press", "cv", "validation")  # These need more than the RSS.
NAMES = (*list(FORMULAS)[1:], *FROM_ROWS)


@np.errstate(all="ignore")
def evaluate(criterion: Criterion, rss: Array, n_params: Array, setting: CriterionContext) -> Array:
    """NaN where undefined, as it is for a model with no residual degrees of freedom."""
    if isinstance(criterion, str):
        values = FORMULAS[criterion](rss, n_params, setting)
        return values if criterion == "r2" else np.where(n_params < setting.n, values, np.nan)
    return np.array(
        [
            _custom(criterion, r, int(setting.n), int(p))
            for r, p in zip(rss.tolist(), n_params, strict=True)
        ]
    )


def _custom(criterion: Custom, rss: float, n: int, n_params: int) -> float:
    if n_params >= n:
        return np.nan
    # The least positive RSS stands in for a perfect fit, so that `math.log` has an answer.
    value: float | None = criterion(max(rss, 1e-300), n, n_params)
    return np.nan if value is None else float(value)


def sign(criterion: Criterion) -> int:
    """What to multiply by, so that less is better."""
    return -1 if criterion == "adj_r2" else 1


def rounding_scale(criterion: Criterion, n: int) -> float:
    """The size of the terms that cancel in a criterion, below which its value is rounding."""
    if not isinstance(criterion, str) or criterion.endswith("_islr"):
        return 0
    return 1e-3 if criterion == "adj_r2" else n


def name_of(criterion: Criterion) -> str:
    """The name of a criterion's column."""
    if isinstance(criterion, str):
        return criterion
    name = getattr(criterion, "__name__", "")
    taken = (
        *FORMULAS,
        *NAMES,
        "features",
        "feature",
        "n_params",
        "rss",
        "chosen",
        "step",
        "action",
        "alpha",
        "p_value",
    )
    return "criterion" if not name.isidentifier() else f"`{name}`" if name in taken else name


def check_criterion(criterion: Criterion, *also: str) -> None:
    if not isinstance(criterion, str) and not callable(criterion):
        raise ArgumentTypeError(f"a criterion is a name or a function; got {criterion!r}")
    if isinstance(criterion, str) and criterion not in (*also, *NAMES):
        raise ArgumentError(
            f"a criterion is one of {listing((*also, *NAMES), 20)}, or a function of "
            f"(rss, n, n_params); got {criterion!r}"
        )
