"""The criteria that follow from a model's deviance and its number of parameters, p."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy import log
from scipy.special import betaln

from polars_fsel.core.errors import ArgumentError, ArgumentTypeError, listing
from polars_fsel.core.numerics import Array
from polars_fsel.stats.families import Family

type Custom = Callable[[float, int, int], float]
"""A user's own criterion: a function of (deviance, n, n_params), minimised."""

type Criterion = str | Custom


class CriterionContext(NamedTuple):
    """What all the models of a comparison share."""

    family: Family
    n: float
    intercept: int
    null_deviance: float
    candidates: int
    """How many columns could be chosen."""
    dispersion: float
    """σ̂², from the full model; NaN if that has no residual degrees of freedom."""


def _r2(deviance: Array, p: Array, c: CriterionContext) -> Array:
    """The empty model's is 0 exactly, whatever rounding left in its deviance."""
    return np.where(p > c.intercept, np.maximum(1 - deviance / c.null_deviance, 0), 0.0)


def _adj_r2(deviance: Array, p: Array, c: CriterionContext) -> Array:
    return np.asarray(1 - (1 - _r2(deviance, p, c)) * (c.n - c.intercept) / (c.n - p))


def _cp(deviance: Array, p: Array, c: CriterionContext) -> Array:
    return np.asarray(deviance / c.dispersion - c.n + 2 * p)


def _aic(deviance: Array, p: Array, c: CriterionContext) -> Array:
    return np.asarray(c.family.minus_two_log_likelihood(deviance, c.n) + 2 * p)


def _aicc(deviance: Array, p: Array, c: CriterionContext) -> Array:
    return np.where(c.n - p > 1, _aic(deviance, p, c) + 2 * p * (p + 1) / (c.n - p - 1), np.nan)


def _bic(deviance: Array, p: Array, c: CriterionContext) -> Array:
    return np.asarray(c.family.minus_two_log_likelihood(deviance, c.n) + p * log(c.n))


def _hqc(deviance: Array, p: Array, c: CriterionContext) -> Array:
    return np.asarray(c.family.minus_two_log_likelihood(deviance, c.n) + 2 * p * log(log(c.n)))


def _ebic(deviance: Array, p: Array, c: CriterionContext) -> Array:
    chosen = (p - c.intercept) / c.family.outputs
    log_choose = -log(c.candidates + 1) - betaln(c.candidates - chosen + 1, chosen + 1)
    return np.where(chosen <= c.candidates, _bic(deviance, p, c) + 2 * log_choose, np.nan)


def _cp_islr(deviance: Array, p: Array, c: CriterionContext, penalty: float = 2) -> Array:
    return np.asarray((deviance + penalty * (p - c.intercept) * c.dispersion) / c.n)


FORMULAS: dict[str, Callable[[Array, Array, CriterionContext], Array]] = {
    "r2": _r2,
    "adj_r2": _adj_r2,
    "cp": _cp,
    "aic": _aic,
    "aicc": _aicc,
    "bic": _bic,
    "hqc": _hqc,
    "mdl": _bic,
    "ebic": _ebic,
    "cp_islr": _cp_islr,
    "aic_islr": lambda deviance, p, c: _cp_islr(deviance, p, c) / c.dispersion,
    "bic_islr": lambda deviance, p, c: _cp_islr(deviance, p, c, log(c.n)) / c.dispersion,
}
USUAL_CRITERIA = ("adj_r2", "cp", "aic", "aicc", "bic", "hqc", "mdl")
NEED_DISPERSION = ("cp", "cp_islr", "aic_islr", "bic_islr")
FROM_ROWS = ("press", "cv", "validation")  # These need more than the deviance.
# These mean nothing outside least squares. Each is given with the nearest that does.
_OF_LEAST_SQUARES = dict.fromkeys(("adj_r2", *NEED_DISPERSION), "aic") | {
    "bic_islr": "bic",
    "press": "cv",
}
NAMES = (*list(FORMULAS)[1:], *FROM_ROWS)
_OTHER_COLUMNS = (
    "features",
    "feature",
    "n_params",
    "rss",
    "deviance",
    "bound",
    "chosen",
    "step",
    "action",
    "alpha",
    "p_value",
)


@np.errstate(all="ignore")
def evaluate(criterion: Criterion, deviance: Array, p: Array, context: CriterionContext) -> Array:
    """NaN where undefined, as for least squares with no residual degrees of freedom."""
    defined = (p < context.n) | (not context.family.is_least_squares)
    if isinstance(criterion, str):
        values = FORMULAS[criterion](deviance, p, context)
        return values if criterion == "r2" else np.where(defined, values, np.nan)
    models = zip(deviance.tolist(), p.tolist(), defined, strict=True)
    return np.array(
        [_custom(criterion, d, int(context.n), size) if ok else np.nan for d, size, ok in models]
    )


def _custom(criterion: Custom, deviance: float, n: int, n_params: int) -> float:
    # The least positive deviance stands in for a perfect fit, so that `math.log` has an answer.
    value: float | None = criterion(max(deviance, 1e-300), n, n_params)
    return np.nan if value is None else float(value)


def criterion_sign(criterion: Criterion) -> int:
    """What to multiply by, so that less is better."""
    return -1 if criterion == "adj_r2" else 1


def rounding_scale(criterion: Criterion, n: int) -> float:
    """The size of the terms that cancel in a criterion, below which its value is rounding."""
    if not isinstance(criterion, str) or criterion.endswith("_islr"):
        return 0
    return 1e-3 if criterion == "adj_r2" else n


def criterion_name(criterion: Criterion) -> str:
    """The name of a criterion's column."""
    if isinstance(criterion, str):
        return criterion
    name = getattr(criterion, "__name__", "")
    if not name.isidentifier():
        return "criterion"
    return f"`{name}`" if name in (*FORMULAS, *NAMES, *_OTHER_COLUMNS) else name


def check_criterion(criterion: Criterion, *also: str) -> None:
    if not isinstance(criterion, str) and not callable(criterion):
        raise ArgumentTypeError(f"a criterion is a name or a function; got {criterion!r}")
    if isinstance(criterion, str) and criterion not in (*also, *NAMES):
        raise ArgumentError(
            f"a criterion is one of {listing((*also, *NAMES), 20)}, or a function of "
            f"(deviance, n, n_params); got {criterion!r}"
        )


def suited(criteria: Iterable[str], family: Family) -> list[str]:
    return [c for c in criteria if family.is_least_squares or c not in _OF_LEAST_SQUARES]


def require_suited(criterion: Criterion, family: Family) -> None:
    if isinstance(criterion, str) and not suited([criterion], family):
        raise unsuited_criterion(criterion, family)


def unsuited_criterion(criterion: str, family: Family) -> ArgumentError:
    return ArgumentError(
        f"`{criterion}` is for least squares, and this model is {family.name}. The nearest "
        f'criterion is `{_OF_LEAST_SQUARES[criterion]}`; or give family="gaussian"'
    )
