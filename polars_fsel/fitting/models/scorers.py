"""Scoring models and moves by a criterion. Less is always better."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.criteria import (
    Criterion,
    CriterionContext,
    criterion_sign,
    evaluate,
    rounding_scale,
)
from polars_fsel.fitting.models.fitter import Fitter, Moves, SteppingFit

type Models = Sequence[Sequence[int]]


class Scorer(Protocol):
    @property
    def scale(self) -> float:
        """Scores smaller than this round as it does."""

    def score_models(self, models: Models, deviance: Array, rank: Array) -> Array: ...

    def score_moves(self, terms: list[int], drops: Array, adds: Array, moves: Moves) -> Array:
        """Score dropping each of `drops` from `terms`, and then adding each of `adds`."""


@dataclass(frozen=True)
class CriterionScorer:
    """Scores by a formula in the deviance and the rank."""

    criterion: Criterion
    context: CriterionContext

    @property
    def scale(self) -> float:
        return rounding_scale(self.criterion, int(self.context.n))

    def score(self, deviance: Array, rank: Array) -> Array:
        values = evaluate(self.criterion, deviance, rank + self.context.intercept, self.context)
        return criterion_sign(self.criterion) * values

    def score_models(self, models: Models, deviance: Array, rank: Array) -> Array:
        return self.score(deviance, rank)

    def score_moves(self, terms: list[int], drops: Array, adds: Array, moves: Moves) -> Array:
        return self.score(moves.deviance, moves.rank)


@dataclass(frozen=True)
class LeaveOneOutScorer:
    """Scores by the loss of each row when it is left out. Each call costs a scan."""

    fitter: Fitter
    scale = 0.0

    def score_models(self, models: Models, deviance: Array, rank: Array) -> Array:
        return self.fitter.leave_one_out_loss(models)

    def score_moves(self, terms: list[int], drops: Array, adds: Array, moves: Moves) -> Array:
        smaller = [[term for term in terms if term != drop] for drop in drops]
        return self.fitter.leave_one_out_loss(smaller + [[*terms, add] for add in adds.tolist()])


@dataclass(frozen=True)
class HeldOutScorer:
    """Scores by the mean loss on the rows that some fitters hold out."""

    fitters: list[Fitter]
    scale = 0.0

    @cached_property
    def weight(self) -> float:
        """Of all the held-out rows."""
        return sum(fitter.held_out_size[1] for fitter in self.fitters)

    @cached_property
    def _fits(self) -> list[SteppingFit]:
        return [fitter.start([], testing=True) for fitter in self.fitters]

    def score_models(self, models: Models, deviance: Array, rank: Array) -> Array:
        losses = [sum(f.fit(terms).held_out_loss() for f in self.fitters) for terms in models]
        return np.asarray(np.divide(losses, self.weight))

    def score_moves(self, terms: list[int], drops: Array, adds: Array, moves: Moves) -> Array:
        losses = np.zeros(len(drops) + len(adds))
        for fit in self._fits:
            fit.become(terms)
            losses += fit.weigh(drops, adds).held_out_loss
        return losses / self.weight
