"""How well predictions match the target, in sums that merge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import floats
from polars_fsel.core.errors import DataError
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch, weights_of
from polars_fsel.scan.reducer import Reducer
from polars_fsel.scan.source import Source
from polars_fsel.stats.families import Family

_EXACT_ROWS = 200_000  # Past this, the area under the ROC curve comes from a histogram.
_BINS = 2**17


class Ranking(NamedTuple):
    """The weight of each of two classes at each value of the log odds, or in bins of them."""

    values: Array | None
    weights: Array
    """By (class, value or bin)."""

    def binned(self) -> Array:
        if self.values is None:
            return self.weights
        # The bins are finest where log odds usually lie, and reach to infinity.
        bins = ((self.values / (np.abs(self.values) + 4) + 1) * ((_BINS - 1) / 2)).astype(np.intp)
        return np.array([np.bincount(bins, own, _BINS) for own in self.weights])

    def merge(self, later: Ranking) -> Ranking:
        if (
            self.values is None
            or later.values is None
            or len(self.values) + len(later.values) > _EXACT_ROWS
        ):
            return Ranking(None, self.binned() + later.binned())
        return Ranking(
            np.append(self.values, later.values), np.hstack([self.weights, later.weights])
        )

    def auc(self) -> float | None:
        """The chance that a positive row outranks a negative one; a tie counts half."""
        negative, positive = self.weights
        if self.values is not None:
            ranks = np.unique(self.values, return_inverse=True)[1]
            negative, positive = (np.bincount(ranks, own) for own in self.weights)
        pairs = negative.sum() * positive.sum()
        return float(positive @ (np.cumsum(negative) - negative / 2) / pairs) if pairs else None


@dataclass(frozen=True)
class ErrorSums:
    """Weighted sums over rows, but for the counts."""

    n: int = 0
    unseen: float = 0
    weight: float = 0
    deviance: float = 0
    squared: float = 0
    absolute: float = 0
    correct: float = 0
    mean: float = 0
    """Of the target."""
    tss: float = 0
    """The target's sum of squares about its mean."""
    ranking: Ranking | None = None

    def __add__(self, other: ErrorSums) -> ErrorSums:
        if not (self.n and other.n):
            return self if self.n else other
        summed = ("n", "unseen", "weight", "deviance", "squared", "absolute", "correct")
        step, share = other.mean - self.mean, other.weight / (self.weight + other.weight)
        return ErrorSums(
            **{name: getattr(self, name) + getattr(other, name) for name in summed},
            mean=self.mean + step * share,
            tss=self.tss + other.tss + step**2 * self.weight * share,
            ranking=None
            if self.ranking is None or other.ranking is None
            else self.ranking.merge(other.ranking),
        )

    def table(self, family: Family) -> pl.DataFrame:
        """One row, with the metrics that suit the family. What is unknown is NaN here, and null."""
        mse, deviance = self.squared / self.weight, self.deviance / self.weight
        metrics: dict[str, float | None] = {"mse": mse, "mae": self.absolute / self.weight}
        if family.is_least_squares:
            metrics["r2"] = 1 - self.squared / self.tss if self.tss else None
        elif not family.classes:
            metrics = {"deviance": deviance, **metrics}
        else:
            auc = {} if self.ranking is None else {"auc": self.ranking.auc()}
            metrics = {
                "log_loss": deviance / 2,
                **auc,
                "brier": mse,
                "accuracy": self.correct / self.weight,
            }
        row = {name: np.array([value], np.float64) for name, value in metrics.items()}
        unseen = pl.Series([None if np.isnan(self.unseen) else int(self.unseen)], dtype=pl.Int64)
        return pl.DataFrame({"n": [self.n], **row, "unseen": unseen}, nan_to_null=True)


class ErrorReducer(Reducer[ErrorSums, ErrorSums]):
    """`columns` are a model's linear predictors, and last whether a row has an unseen level."""

    def __init__(self, source: Source, family: Family, columns: Sequence[str]) -> None:
        assert source.target is not None
        self._target, self._weights, self._family = source.target, source.weights, family
        self._own, self.columns = columns, [*source.required, *columns]

    def empty(self) -> ErrorSums:
        return ErrorSums()

    def reduce(self, batch: Batch) -> ErrorSums:
        *predictors, unseen = map(floats, batch.select(self._own).get_columns())
        return self.of(batch, np.array(predictors), unseen)

    def outcomes(self, batch: Batch) -> Array:
        return self._family.outcomes(batch, self._target)

    @np.errstate(all="ignore")
    def of(self, batch: Batch, linear: Array, unseen: Array) -> ErrorSums:
        """The same, with the model's columns apart from the batch."""
        family, outcomes = self._family, self.outcomes(batch)
        weights = weights_of(batch, self._weights)
        if not (np.isfinite(linear).all() and np.isfinite(outcomes).all()):
            exposure = ", or an exposure that is not above 0" * (family.name == "poisson")
            raise DataError(f"the rows hold infinite values{exposure}")
        if not (weights > 0).all() or np.isinf(weights).any():
            raise DataError(f"the weights in {self._weights!r} must be finite and not negative")
        loss, mean = family.loss(linear, outcomes, weights), np.average(outcomes, weights=weights)
        sums = ErrorSums(
            n=batch.height,
            unseen=unseen.sum(),
            weight=weights.sum(),
            deviance=loss.deviance,
            squared=family.squared_error(loss, weights),
            absolute=np.abs(loss.residuals).sum(),
            mean=float(mean),
            tss=weights @ (outcomes - mean) ** 2,
        )
        if family.is_least_squares or not family.classes:
            return sums
        if family.name == "multinomial":
            likeliest = np.pad(linear, ((1, 0), (0, 0))).argmax(axis=0)
            return replace(sums, correct=weights @ (likeliest == outcomes))
        ranking = Ranking(linear[0], np.array([1 - outcomes, outcomes]) * weights)
        return replace(sums, correct=weights @ ((linear[0] >= 0) == outcomes), ranking=ranking)

    def merge(self, total: ErrorSums, later: ErrorSums) -> ErrorSums:
        return total + later
