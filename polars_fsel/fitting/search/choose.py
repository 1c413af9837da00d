"""Running a search, and choosing one model from its path."""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from polars_fsel.core.errors import ArgumentError, DataError, warn
from polars_fsel.core.numerics import Array, best_first, first_best
from polars_fsel.fitting.models.constraints import Constraints
from polars_fsel.fitting.models.criteria import Criterion, criterion_name, criterion_sign
from polars_fsel.fitting.models.evaluator import Evaluator
from polars_fsel.fitting.models.fitter import Fitter
from polars_fsel.fitting.models.scorers import HeldOutScorer
from polars_fsel.fitting.search.base import Path, Search
from polars_fsel.fitting.search.request import SearchRequest


class Choice(NamedTuple):
    criterion: Criterion
    """The one in use, never "auto"."""
    path: Path
    values: Array
    """The criterion of each model on the path."""
    position: int

    @property
    def terms(self) -> list[int]:
        return self.path.models[self.position]


def choose(evaluator: Evaluator, request: SearchRequest) -> Choice:
    fitter, search = evaluator.fitter, request.search
    criterion, constraints = _criterion_and_constraints(evaluator, request)
    if search.start is None:
        way_out = "Search forward, or narrow the features first with `screen` or `mrmr`"
        evaluator.require_full_model(search.name, way_out)
    evaluator.require_defined(criterion)
    scorer = None if criterion in search.own_criteria else evaluator.scorer(criterion)
    with evaluator.limited_threads():
        path = search.run(fitter, constraints, scorer)
        if constraints.lines:
            path.models = list(map(constraints.shown, path.models))
        allowed = np.array([*map(constraints.allows_size, path.models)], bool)
        allowed &= np.array(path.rank) < constraints.rank_limit
        if not allowed.any():
            raise DataError(
                f"no model of {constraints.min_terms} to {constraints.max_terms} terms was found: "
                f"too few of the features are independent, or there are too few rows ({fitter.n:,})"
            )
        if path.values is not None or scorer is None:
            values = np.array(path.values)
        elif criterion == "cv" and isinstance(scorer, HeldOutScorer):
            values = _loss_by_size(search, fitter, path, constraints, scorer)
        else:
            values = scorer.score_models(path.models, np.array(path.deviance), np.array(path.rank))
    if scorer is not None and np.isnan(values[allowed]).all():
        name = criterion_name(criterion)
        raise DataError(f"`{name}` is undefined for every model, on {fitter.n:,} rows")
    if path.exact is False:
        warn(f"{search.name} is not exact: {path.stop_reason}. Raise it, or lower `max_features`")
    position = path.chosen
    if position is None:
        position = _best(path, np.where(allowed, values, np.nan), scorer.scale if scorer else 0)
    return Choice(criterion, path, values * criterion_sign(criterion), position)


def _criterion_and_constraints(
    evaluator: Evaluator, request: SearchRequest
) -> tuple[Criterion, Constraints]:
    fitter = evaluator.fitter
    candidates, n = fitter.candidates, fitter.n
    count, include = len(candidates.terms), candidates.find(request.include)
    least, most = request.min_features or 0, request.max_features
    if least > (largest := len(evaluator.full_terms)):
        raise ArgumentError(f"`min_features` is {least}, but there are only {largest} candidates")
    if most is not None and len(include) > most:
        raise ArgumentError(f"`include` has {len(include)} terms, but `max_features` is {most}")
    criterion, rank_limit, outputs = request.criterion, fitter.rank_limit, fitter.family.outputs
    if criterion == "auto":
        criterion = (
            "ebic" if evaluator.full_width * outputs > fitter.informative_rows / 2 else "bic"
        )
        if criterion == "ebic" and most is None:
            most = max(int(n / math.log(n)), least, len(include))
            if not least and not include:  # A few wide terms could still use up the rows.
                rank_limit = min(rank_limit, n // 2 * outputs + 1)
    start = request.search.start
    return criterion, Constraints(
        parents=candidates.parents,
        include=include,
        start=list(range(count)) if start is None else candidates.find(request.include + start),
        min_terms=least,
        max_terms=count if most is None else min(most, count),
        rank_limit=rank_limit,
        lines=candidates.lines,
    )


def _loss_by_size(
    search: Search, whole: Fitter, path: Path, constraints: Constraints, folds: HeldOutScorer
) -> Array:
    """Repeat the search in each training fold, and test its best model of at most each size."""
    losses = np.zeros(len(path.models))
    whole_rank = cache(whole.rank_of)  # The folds mostly find the same models.
    for fitter in folds.fitters:
        own = search.run(fitter, replace(constraints, rank_limit=fitter.rank_limit), folds)
        if own.exact is False:
            path.exact, path.stop_reason = False, "time_limit ran out in a fold"
        # A fold that lacks a level has fewer parameters for the same terms.
        is_narrower, sized = fitter.widths < whole.widths, zip(own.models, own.rank, strict=True)
        ranks = np.array([whole_rank(tuple(m)) if is_narrower[m].any() else r for m, r in sized])
        by_rank = np.lexsort((-np.array(own.deviance), ranks))  # The best fit last.
        places = np.searchsorted(ranks[by_rank], path.rank, "right") - 1
        picks = by_rank[places.clip(0)].tolist() if own.models else []
        tested = {pick: fitter.fit(own.models[pick]).held_out_loss() for pick in set(picks)}
        losses += [tested[pick] for pick in picks] or np.nan
    return losses / folds.weight


def _best(path: Path, values: Array, scale: float) -> int:
    """Of tied models the least rank wins, then the best fit, then the fewest terms."""
    order = np.argsort([len(model) for model in path.models], kind="stable")
    order = order[best_first(np.array(path.deviance)[order], 0)]
    order = order[np.argsort(np.array(path.rank)[order], kind="stable")]
    return int(order[first_best(values[order], scale) or 0])
