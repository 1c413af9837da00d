"""Stepwise search: weigh every single move, make the best, and repeat."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, Unpack

import numpy as np

from polars_fsel.core.arguments import as_list
from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.errors import ArgumentError, check_choice, check_number
from polars_fsel.core.numerics import Array, first_best, margin
from polars_fsel.fitting.arguments.descriptions import with_model_options
from polars_fsel.fitting.arguments.options import ModelOptions, Options
from polars_fsel.fitting.arguments.stand_in import ModelData, takes_cross_products
from polars_fsel.fitting.arguments.terms import IntoTerms
from polars_fsel.fitting.models.constraints import Constraints
from polars_fsel.fitting.models.criteria import Criterion
from polars_fsel.fitting.models.fitter import NO_TERMS, Fit, Fitter, Moves
from polars_fsel.fitting.models.scorers import CriterionScorer, Scorer
from polars_fsel.fitting.search.base import (
    OUT_OF_ROWS,
    Path,
    Search,
    WeighedMoves,
    reached_max_features,
)
from polars_fsel.fitting.search.request import SearchRequest
from polars_fsel.fitting.search.result import SearchResult, run_search
from polars_fsel.scan.progress import progress

_PERFECT = "perfect fit"


@takes_cross_products
@with_model_options
def stepwise(
    frame: ModelData,
    target: IntoColumn | None = None,
    features: IntoTerms | None = None,
    *,
    direction: Literal["both", "forward", "backward"] = "both",
    criterion: Criterion = "auto",
    include: IntoTerms | None = None,
    min_features: int | None = None,
    max_features: int | None = None,
    start: IntoTerms | None = None,
    tolerance: float = 0,
    full_path: bool = False,
    enter: float = 0.05,
    stay: float = 0.10,
    executor: Executor | None = None,
    **options: Unpack[ModelOptions],
) -> SearchResult:
    """Add or drop one whole term at a time, until no move improves the criterion.

    Each move is the best one of all. Least squares costs the scans of `cross_products`, usually
    one, and with "press" one more a step. The other families take about two passes over the rows a
    step.

    Parameters
    ----------
    direction
        "both", "forward" or "backward".
    start
        The terms to start from, or "full". By default "backward" starts from all, and the others
        from none.
    tolerance
        How much of the criterion each backward drop may lose.
    full_path
        True runs to the end, and chooses the best model on the way.
    enter
        With criterion="p_value", a term enters below this p-value. The test is a partial F test, or
        a likelihood ratio test.
    stay
        With criterion="p_value", a term leaves above this one.

    Returns
    -------
    A `SearchResult`: the chosen `features`, their fitted `model`, and the `path` of models. Its
    `candidates` has every move that was weighed.

    Examples
    --------
    >>> df = pl.DataFrame({"a": range(8), "b": [1, 0, 0, 1] * 2, "y": [0, 3, 4, 5, 8, 9, 12, 15]})
    >>> df.fsel.stepwise("y").path.select("step", "action", "feature").rows()
    [(0, 'start', None), (1, 'add', 'a')]
    """
    parsed = Options.parse(options, stepwise)
    check_choice("direction", direction, ("both", "forward", "backward"))
    check_number("tolerance", tolerance)
    check_number("enter", enter, 0, 1)
    check_number("stay", stay, 0, 1)
    if tolerance and (direction != "backward" or criterion == "p_value"):
        raise ArgumentError('`tolerance` is for direction="backward" with a criterion to minimise')
    if criterion == "p_value" and direction == "both" and enter > stay:
        raise ArgumentError(f"`enter` ({enter}) must not be above `stay` ({stay})")
    full = start == "full" if isinstance(start, str) else start is None and direction == "backward"
    search = Stepwise(
        direction, None if full else as_list(start), tolerance, full_path, enter, stay
    )
    request = SearchRequest.of(
        search, target, features, criterion, include, min_features, max_features, parsed
    )
    return run_search(frame, request, executor)


class _Ratings(NamedTuple):
    """How a step's moves compare."""

    values: Array
    """The criterion, as tables show it."""
    keys: Array
    """What orders the moves, least first."""
    improves: Array
    scale: float


@dataclass(frozen=True, eq=False)
class Stepwise(Search):
    direction: str
    first_terms: list[object] | None
    tolerance: float
    full_path: bool
    enter: float
    stay: float

    own_criteria = ("p_value",)

    @property
    def name(self) -> str:
        return "stepwise" if self.direction == "both" else f"{self.direction} stepwise"

    @property
    def start(self) -> list[object] | None:
        return self.first_terms

    def run(self, fitter: Fitter, constraints: Constraints, scorer: Scorer | None) -> Path:
        fit, path = fitter.start(constraints.with_lines(constraints.start)), Path()
        path.append_move(fit, "start", None)
        value = np.nan
        if scorer is not None:
            (value,) = scorer.score_models(
                path.models, np.array(path.deviance), np.array(path.rank)
            )
        path.values, path.weighed, visited = [value], [], {frozenset(fit.terms)}
        first_optimum = None

        with progress("Searching", "steps") as advance:
            while True:
                drops, adds = self._open_moves(fit, constraints)
                if not len(drops) + len(adds):
                    path.stop_reason = self._why_no_move_is_open(fit, constraints)
                    break

                rate = partial(self._rate, fitter, fit, scorer, value, drops, adds)
                pick = partial(self._best_move, fit, constraints, visited)
                # Only a score that follows from the deviance can be bounded by it.
                bounded = scorer is None or isinstance(scorer, CriterionScorer)
                outcomes = fit.weigh(
                    drops, adds, partial(_contenders, rate, pick) if bounded else None
                )
                moves, ratings = rate(outcomes.at_best())
                path.weighed.append(moves)
                terms, adding = moves.terms, moves.adding

                best, forced = pick(moves, ratings)
                if forced and first_optimum is None and constraints.allows_size(fit.terms):
                    first_optimum = len(path.models) - 1
                if best is None:
                    path.stop_reason = _why_no_move_is_made(fit, constraints, moves, scorer)
                    break

                term, value = int(terms[best]), ratings.values[best]
                (fit.add if adding[best] else fit.drop)(term)
                if adding[best] and constraints.lines.get(term, term) not in fit.terms:
                    fit.add(constraints.lines[term])
                visited.add(frozenset(fit.terms))
                path.append_move(fit, "add" if adding[best] else "drop", term)
                path.values.append(value)
                advance(1)

        last = len(path.models) - 1
        if not self.full_path:
            path.chosen = last
        elif scorer is None:  # P-values do not rank whole models, so take where they would stop.
            path.chosen = last if first_optimum is None else first_optimum
        return path

    def _open_moves(self, fit: Fit, constraints: Constraints) -> tuple[Array, Array]:
        """The terms that may leave, and those that may enter."""
        size, least = constraints.size(fit.terms), constraints.min_terms
        may_drop = self.direction != "forward" and size > least
        may_add = self.direction != "backward" and (fit.deviance > 0 or size < least)
        adds = constraints.addable if size < constraints.max_terms else constraints.bending
        return (
            constraints.droppable(fit.terms) if may_drop else NO_TERMS,
            adds(fit.terms) if may_add else NO_TERMS,
        )

    def _rate(
        self,
        fitter: Fitter,
        fit: Fit,
        scorer: Scorer | None,
        current: float,
        drops: Array,
        adds: Array,
        outcomes: Moves,
    ) -> tuple[WeighedMoves, _Ratings]:
        terms = np.concatenate([drops, adds])
        adding = np.arange(len(terms)) >= len(drops)
        if scorer is None:
            ratings = self._rate_by_tests(fitter, fit, outcomes, adding)
        else:
            scores = scorer.score_moves(fit.terms, drops, adds, outcomes)
            ratings = _rate_by_scores(scores, current + self.tolerance, adding, scorer.scale)
        return WeighedMoves(terms, adding, outcomes, ratings.values), ratings

    @np.errstate(all="ignore")
    def _rate_by_tests(self, fitter: Fitter, fit: Fit, outcomes: Moves, adding: Array) -> _Ratings:
        """Test each move's term in the larger of the two models."""
        change, df = np.abs(outcomes.deviance - fit.deviance), np.abs(outcomes.rank - fit.rank)
        deviance = np.where(adding, outcomes.deviance, fit.deviance)
        residual_df = fitter.n - fitter.intercept - np.maximum(outcomes.rank, fit.rank)
        log_p = fitter.family.log_p(change, df, deviance, residual_df)
        log_p = np.where((df == 0) | (change == 0), 0.0, log_p)
        p = np.exp(log_p)
        leaves = ~adding & (p > self.stay)
        improves = leaves if leaves.any() else adding & (p < self.enter)  # Drops come first.
        return _Ratings(p, np.where(adding, log_p, -log_p), improves, 1.0)

    def _best_move(
        self,
        fit: Fit,
        constraints: Constraints,
        visited: set[frozenset[int]],
        moves: WeighedMoves,
        ratings: _Ratings,
    ) -> tuple[int | None, bool]:
        """The move to make, if any, and whether the criterion alone would have stopped here."""
        adding, outcomes, size = moves.adding, moves.outcomes, constraints.size(fit.terms)
        possible = ~adding | _possible_additions(fit, constraints, moves)
        costs_nothing = ~adding & ((outcomes.rank == fit.rank) | (outcomes.deviance == 0))
        backward = self.direction == "backward"
        must_add = size < constraints.min_terms or (self.full_path and not backward)
        too_big = size > constraints.max_terms or fit.rank >= constraints.rank_limit
        must_drop = too_big or (self.full_path and backward)

        # Try the kinds of move in priority order, skipping models already visited.
        kinds = [(costs_nothing, -outcomes.deviance), (ratings.improves & possible, ratings.keys)]
        if must_add:
            kinds.append((adding & possible, ratings.keys))
        if must_drop:
            kinds.append((~adding, ratings.keys))
        for allowed, keys in kinds:
            if not allowed.any():
                continue
            keys = np.where(allowed, keys, np.nan)
            while (best := first_best(keys, ratings.scale)) is not None:
                if np.isinf(keys[best]):  # Such moves tie; the fewest parameters settle it.
                    best = int(np.argmin(np.where(keys == keys[best], outcomes.rank, np.inf)))
                after = constraints.with_lines({*fit.terms} ^ {int(moves.terms[best])})
                if frozenset(after) not in visited:
                    return best, not (ratings.improves[best] or costs_nothing[best])
                keys[best] = np.nan
        return None, True

    def _why_no_move_is_open(self, fit: Fit, constraints: Constraints) -> str:
        if fit.deviance == 0:
            return _PERFECT
        if self.direction == "backward":
            more = len(constraints.droppable(fit.terms))
            return "reached min_features" if more else "no term is left to drop"
        more = len(constraints.addable(fit.terms))
        return reached_max_features(constraints) if more else "no term is left to add"


def _contenders(
    rate: Callable[[Moves], tuple[WeighedMoves, _Ratings]],
    pick: Callable[[WeighedMoves, _Ratings], tuple[int | None, bool]],
    outcomes: Moves,
) -> Array:
    """The moves to refit next. None are, once the best at its bound is one that is settled."""
    moves, at_best = rate(outcomes.at_best())
    best, forced = pick(moves, at_best)
    if best is None or outcomes.settled[best]:
        return np.zeros(len(moves.terms), bool)
    # Any that could beat the expected winner will be needed, and may as well share the pass.
    contenders = moves.adding == moves.adding[best] if forced else at_best.improves.copy()
    moves, expected = rate(outcomes)
    if (leader := pick(moves, expected)[0]) is not None:
        contenders &= at_best.keys <= expected.keys[leader]
    contenders[best] = True
    return np.asarray(contenders)


def _rate_by_scores(scores: Array, current: float, adding: Array, scale: float) -> _Ratings:
    """An addition must win by more than rounding; a drop need only tie."""
    if np.isnan(current):
        return _Ratings(scores, scores, ~np.isnan(scores), scale)
    slack = margin(current, scale)
    improves = np.where(adding, scores < current - slack, scores <= current + slack)
    return _Ratings(scores, scores, improves, scale)


def _possible_additions(fit: Fit, constraints: Constraints, moves: WeighedMoves) -> Array:
    """An addition must bring something new, and leave a residual degree of freedom."""
    rank = moves.outcomes.rank
    return np.asarray(moves.adding & (rank > fit.rank) & (rank < constraints.rank_limit))


def _why_no_move_is_made(
    fit: Fit, constraints: Constraints, moves: WeighedMoves, scorer: Scorer | None
) -> str:
    if fit.deviance == 0:
        return _PERFECT
    if constraints.size(fit.terms) == constraints.max_terms < len(constraints.parents):
        return reached_max_features(constraints)
    if moves.adding.any() and fit.rank + 1 >= constraints.rank_limit:
        return OUT_OF_ROWS
    if scorer is None:
        return "no term passes the p-value thresholds"
    return "no move improves the criterion"
