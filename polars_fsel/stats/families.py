"""Families: what a model assumes of its target, as a few formulas each."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import floats, sum_in_order
from polars_fsel.core.errors import DataError, listing
from polars_fsel.core.numerics import Array
from polars_fsel.core.pvalues import chi2_log_p, f_log_p
from polars_fsel.scan.batch import Batch
lazy from polars_fsel.stats import losses

type FamilyName = Literal["auto", "gaussian", "binomial", "multinomial", "poisson"]


class Loss(NamedTuple):
    """Of some rows at their linear predictors. The arrays are weighted, and by (output, row)."""

    deviance: float
    residuals: Array
    variances: Array
    means: Array
    """Only where there are several outputs, which covary. Times the root of the weights."""


@dataclass(frozen=True)
class Family(ABC):
    """Unless a subclass says otherwise, the deviance is −2 ln L, and changes in it are χ²."""

    classes: tuple[Any, ...] = ()
    """The target's values, if they are classes. The first is the reference."""

    name: ClassVar[FamilyName]
    title: ClassVar[str]
    deviance_name: ClassVar[str] = "deviance"
    is_least_squares: ClassVar[bool] = False

    @property
    def outputs(self) -> int:
        """How many linear predictors there are, and so how many parameters a column has."""
        return max(len(self.classes) - 1, 1)

    @property
    def scale(self) -> float:
        """What variances are multiplied by."""
        return 1.0

    @property
    def scale_df(self) -> float:
        """The degrees of freedom of `scale`, if it is an estimate."""
        return math.inf

    @abstractmethod
    def expected(self, predictors: Sequence[pl.Expr]) -> pl.Expr:
        """The expected response: the inverse of the link."""

    @abstractmethod
    def loss(self, predictors: Array, outcomes: Array, weights: Array) -> Loss: ...

    def outcomes(self, batch: Batch, target: str) -> Array:
        """The target as numbers; a class is its position."""
        if not self.classes:
            return floats(batch.column(target))
        codes, values = batch.classes(target)
        values = values.cast(pl.Float64) if values.dtype.is_decimal() else values
        positions = {value: position for position, value in enumerate(self.classes)}
        if unknown := [value for value in values if value not in positions]:
            raise DataError(
                f"the target {target!r} has {listing(unknown)} in the rows to be tested, but the "
                f"model was fitted to {listing(self.classes)}. "
                "Spell the classes alike, or merge those too rare to be in both"
            )
        return np.array([positions[value] for value in values], np.float64)[codes]

    def totals(self, outcomes: Array, weights: Array, offsets: Array | float) -> Array:
        """Sums over rows. The empty model's intercepts are the log ratios to the first."""
        return np.bincount(outcomes.astype(np.intp), weights, len(self.classes))

    def occurrences(self, outcomes: Array) -> Array:
        """By (total, row): 1 where the row adds to that one of the `totals`, and otherwise 0."""
        return np.asarray(outcomes == np.arange(len(self.classes))[:, None], np.float64)

    def minus_two_log_likelihood(self, deviance: Array, n: float) -> Array:
        return deviance

    def log_p(self, change: Array, df: Array, deviance: Array, residual_df: Array) -> Array:
        """ln p for a term of `df` parameters that lowers the deviance by `change`.

        `deviance` and `residual_df` are those of the model that has the term.
        """
        return chi2_log_p(change, df)

    def squared_error(self, loss: Loss, weights: Array) -> float:
        return float((loss.residuals**2 / weights).sum())

    def effect_label(self, target: str) -> str:
        return f"effect on the log odds of {target}, against {self.classes[0]}"

    def notes(self) -> list[str]:
        """What a summary must say of how the target was fitted."""
        return []


class Gaussian(Family):
    """Normal errors of unknown variance. The deviance is the residual sum of squares."""

    name, title = "gaussian", "Linear"
    deviance_name, is_least_squares = "rss", True

    def expected(self, predictors: Sequence[pl.Expr]) -> pl.Expr:
        return predictors[0]

    def loss(self, predictors: Array, outcomes: Array, weights: Array) -> Loss:
        errors = outcomes - predictors
        return Loss(float(weights @ errors[0] ** 2), weights * errors, weights[None], errors[:0])

    def squared_error(self, loss: Loss, weights: Array) -> float:
        return loss.deviance

    def minus_two_log_likelihood(self, deviance: Array, n: float) -> Array:
        """Up to a constant that all models of these rows share."""
        return np.asarray(n * np.log(deviance / n))

    def log_p(self, change: Array, df: Array, deviance: Array, residual_df: Array) -> Array:
        return f_log_p((change / df) / (deviance / residual_df), df, residual_df)

    def effect_label(self, target: str) -> str:
        return f"effect on {target}"

    def notes(self) -> list[str]:
        return [f"The target is 1 for {c!r}, and 0 for the other class." for c in self.classes[1:]]


class Binomial(Family):
    """The predictor is the log odds of the second class."""

    name, title = "binomial", "Logistic"

    def expected(self, predictors: Sequence[pl.Expr]) -> pl.Expr:
        return 1 / (1 + (-predictors[0]).exp())

    def loss(self, predictors: Array, outcomes: Array, weights: Array) -> Loss:
        return Loss(*losses.binomial_loss(predictors, outcomes, weights))

    def effect_label(self, target: str) -> str:
        return f"effect on the log odds of {target} = {self.classes[1]}"

    def notes(self) -> list[str]:
        return [
            f"The model gives the probability of {self.classes[1]!r}, against {self.classes[0]!r}."
        ]


class Multinomial(Family):
    """Each predictor is the log odds of a class against the first."""

    name, title = "multinomial", "Multinomial"

    def expected(self, predictors: Sequence[pl.Expr]) -> pl.Expr:
        # In a struct, each stage is worked out once. Its fields get the classes' names last,
        # since Polars would read some names as patterns.
        fields = [pl.field(str(position)) for position in range(len(self.classes))]
        odds = pl.struct(p.alias(str(i)) for i, p in enumerate([pl.lit(0.0), *predictors]))
        odds = odds.struct.with_fields(shared=pl.max_horizontal(fields))
        odds = odds.struct.with_fields((f - pl.field("shared")).exp() for f in fields)
        odds = odds.struct.with_fields(shared=sum_in_order(fields))
        shares = odds.struct.with_fields(f / pl.field("shared") for f in fields)
        return shares.struct.drop(["shared"]).struct.rename_fields(list(map(str, self.classes)))

    def loss(self, predictors: Array, outcomes: Array, weights: Array) -> Loss:
        return Loss(*losses.multinomial_loss(predictors, outcomes, weights))

    def squared_error(self, loss: Loss, weights: Array) -> float:
        """Over all the classes. The first one's residual is minus the sum of the others'."""
        first = float((loss.residuals.sum(axis=0) ** 2 / weights).sum())
        return first + super().squared_error(loss, weights)

    def notes(self) -> list[str]:
        return [
            f"Estimates are log odds against {self.classes[0]!r}, of {len(self.classes)} classes."
        ]


@dataclass(frozen=True)
class Poisson(Family):
    """The predictor is the log of the expected count."""

    saturated: float = 0
    """−2 ln L of the saturated model, which fits every row."""
    dispersion: float = 1
    dispersion_df: float | None = None
    """If the dispersion is an estimate, its degrees of freedom."""

    name, title = "poisson", "Poisson"

    @property
    def scale(self) -> float:
        return self.dispersion

    @property
    def scale_df(self) -> float:
        return self.dispersion_df or math.inf

    def expected(self, predictors: Sequence[pl.Expr]) -> pl.Expr:
        return predictors[0].exp()

    def loss(self, predictors: Array, outcomes: Array, weights: Array) -> Loss:
        return Loss(*losses.poisson_loss(predictors, outcomes, weights))

    def outcomes(self, batch: Batch, target: str) -> Array:
        counts = np.array(floats(batch.column(target)))
        if len(odd := counts[(counts < 0) | (counts != np.floor(counts))]):
            raise DataError(
                f'family="poisson" takes counts, but {target!r} has '
                f"{listing(np.unique(odd)[:5].tolist())}. For a rate, give the count as the target "
                "and its denominator as `exposure=`"
            )
        return counts

    def totals(self, outcomes: Array, weights: Array, offsets: Array | float) -> Array:
        return np.array([(weights * np.exp(offsets)).sum(), weights @ outcomes])

    def occurrences(self, outcomes: Array) -> Array:
        return np.array([np.ones(len(outcomes)), outcomes > 0])

    def minus_two_log_likelihood(self, deviance: Array, n: float) -> Array:
        return (deviance + self.saturated) / self.dispersion

    def log_p(self, change: Array, df: Array, deviance: Array, residual_df: Array) -> Array:
        if self.dispersion_df is None:
            return chi2_log_p(change / self.dispersion, df)
        return f_log_p(change / df / self.dispersion, df, self.dispersion_df)

    def effect_label(self, target: str) -> str:
        return f"effect on log {target}"

    def notes(self) -> list[str]:
        if self.dispersion == 1:
            return []
        why = "" if self.dispersion_df is None else "The counts are overdispersed. "
        return [f"{why}Criteria and tests allow for a dispersion of {self.dispersion:.4g}."]


def log_exposures(batch: Batch, name: str) -> Array:
    exposures = floats(batch.column(name))
    if len(odd := exposures[~(np.isfinite(exposures) & (exposures > 0))]):
        raise DataError(
            f"the exposure {name!r} must be finite, and above 0 wherever there is a count; it has "
            f"{listing(np.unique(odd)[:5].tolist())}"
        )
    return np.asarray(np.log(exposures))
