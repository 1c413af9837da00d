"""Exact best-subset search, by branch and bound. The fitter supplies the branches and bounds."""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, Executor, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Unpack

import numpy as np

from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.errors import check_count, check_number
from polars_fsel.fitting.arguments.descriptions import with_model_options
from polars_fsel.fitting.arguments.options import ModelOptions, Options
from polars_fsel.fitting.arguments.stand_in import ModelData, takes_cross_products
from polars_fsel.fitting.arguments.terms import IntoTerms
from polars_fsel.fitting.models.constraints import Constraints
from polars_fsel.fitting.models.criteria import Criterion
from polars_fsel.fitting.models.fitter import (
    NO_TERMS,
    Branch,
    Fit,
    Fitter,
    gains_per_parameter,
    steepest,
)
from polars_fsel.fitting.models.scorers import CriterionScorer, Scorer
from polars_fsel.fitting.search.base import Path, Search
from polars_fsel.fitting.search.best_models import BestModels
from polars_fsel.fitting.search.request import SearchRequest
from polars_fsel.fitting.search.result import SearchResult, run_search
from polars_fsel.fitting.search.stepwise import Stepwise
from polars_fsel.scan.progress import progress
from polars_fsel.scan.threads import one_blas_thread, thread_count

_MAX_AT_ONCE = 256  # columns, for all sizes to be tried before the chosen model is proven
_FIRST_SHARE = 0.1  # Of the time, before the chosen model is proven by itself.
_ALONE = 0.003  # seconds of work before threads are started


@takes_cross_products
@with_model_options
def best_subset(
    frame: ModelData,
    target: IntoColumn | None = None,
    features: IntoTerms | None = None,
    *,
    criterion: Criterion = "auto",
    include: IntoTerms | None = None,
    min_features: int | None = None,
    max_features: int | None = None,
    n_best: int = 1,
    all_sizes: bool = True,
    time_limit: float | None = 60,
    executor: Executor | None = None,
    **options: Unpack[ModelOptions],
) -> SearchResult:
    """The exact best subsets of whole terms, by branch and bound on all cores.

    If time is short, the chosen model is proven before the other sizes. "press" and "validation"
    choose among the best of each size; "cv" chooses the size by repeating the search in each fold.

    Least squares costs the scans of `cross_products`, usually one. The other families pass over the
    rows several times for each model.

    Parameters
    ----------
    n_best
        How many models of each size to keep.
    all_sizes
        False keeps only the `n_best` of all by the criterion, and is far faster.
    time_limit
        Seconds, for each fold if there are any. If they run out it warns, and returns the best so
        far. None sets no limit.

    Returns
    -------
    A `SearchResult`: the chosen `features`, their fitted `model`, and the `path` of models that are
    best for each `n_params`. Its `exact` says whether all is proven.

    Examples
    --------
    >>> df = pl.DataFrame({"a": range(8), "b": [1, 0, 0, 1] * 2, "y": [0, 3, 4, 5, 8, 9, 12, 15]})
    >>> df.fsel.best_subset("y").path.select("features", "chosen").rows()
    [([], False), (['a'], True), (['a', 'b'], False)]
    """
    parsed = Options.parse(options, best_subset)
    check_count("n_best", n_best, 1)
    check_number("time_limit", time_limit, optional=True)
    search = BestSubset(n_best, all_sizes, time_limit)
    request = SearchRequest.of(
        search, target, features, criterion, include, min_features, max_features, parsed
    )
    return run_search(frame, request, executor)


@dataclass(frozen=True)
class BestSubset(Search):
    n_best: int
    all_sizes: bool
    time_limit: float | None

    name = "best subset"
    needs_all_pairs = True

    def run(self, fitter: Fitter, constraints: Constraints, scorer: Scorer | None) -> Path:
        start, limit = time.monotonic(), math.inf if self.time_limit is None else self.time_limit
        deadline = start + limit
        best, root = BestModels(fitter, constraints, self.n_best), fitter.all_subsets(constraints)
        # Only a formula in the deviance and the rank can cut branches.
        criterion = scorer if isinstance(scorer, CriterionScorer) else None
        by_size = self.all_sizes or criterion is None
        choice_proven, unexplored = False, [root]

        with one_blas_thread():
            guesses = _offer_forward_path(fitter, constraints, best, deadline)
            # Proving every size proves the choice too, and usually takes a moment.
            if by_size and not fitter.iterates and fitter.widths.sum() < _MAX_AT_ONCE:
                deque(guesses, maxlen=0)
                unexplored = _prove_sizes(
                    root, fitter, constraints, best, start + limit * _FIRST_SHARE
                )
            if unexplored and criterion is not None:
                self._follow_to_optimum(guesses, constraints, criterion)
                choice_proven = self._prove_choice(root, best, criterion, deadline)
            if unexplored and by_size and (choice_proven or criterion is None):
                deque(guesses, maxlen=0)
                best.aim_at(None)
                unexplored = _explore(unexplored, best, deadline)
        exact = not unexplored if by_size else choice_proven
        if not (exact or choice_proven or criterion is None or fitter.iterates):
            # The best so far should be no worse than what a stepwise search finds.
            stepwise = Stepwise("both", [], tolerance=0, full_path=False, enter=0, stay=0)
            best.offer(constraints.shown(stepwise.run(fitter, constraints, criterion).models[-1]))

        path = Path("every subset is accounted for", exact=exact)
        if not exact:
            path.stop_reason = "time_limit ran out " + (
                "after the chosen model was proven, but before the other sizes were"
                if choice_proven
                else "before the chosen model was proven"
            )
        for terms, deviance, rank in best.of_each_rank() if by_size else best.by_criterion():
            path.append(terms, deviance, rank)
        return path

    def _prove_choice(
        self, root: Branch, best: BestModels, criterion: CriterionScorer, deadline: float
    ) -> bool:
        while True:
            ranks = best.ranks
            best.aim_at(criterion)
            if _explore([root], best, deadline):
                return False
            # A perfect fit voids larger models, which may have kept out a runner-up.
            if self.n_best == 1 or best.ranks == ranks:
                return True

    def _follow_to_optimum(
        self, fits: Iterator[Fit], constraints: Constraints, criterion: CriterionScorer
    ) -> None:
        """The criterion's best lies near where the forward path peaks, so stop soon after."""
        scores = [np.inf]
        for fit in fits:
            if len(fit.terms) >= constraints.min_terms:
                scores.append(criterion.score(np.array([fit.deviance]), np.array([fit.rank]))[0])
            if len(scores) - np.nanargmin(scores) > 2 + self.n_best:
                return


def _offer_forward_path(
    fitter: Fitter, constraints: Constraints, best: BestModels, deadline: float
) -> Iterator[Fit]:
    """Offer the forward path, a model at a time: early bounds cut most."""
    fit = fitter.start(constraints.include)
    best.offer(fit.terms, fit)
    while len(fit.terms) < constraints.max_terms and len(terms := constraints.addable(fit.terms)):
        moves = fit.weigh(NO_TERMS, terms, partial(steepest, fit))
        gains = gains_per_parameter(fit, moves)
        gains[(moves.rank >= constraints.rank_limit) | (moves.rank == fit.rank)] = -1
        late = time.monotonic() > deadline + 1 and len(fit.terms) >= constraints.min_terms
        if gains.max() < 0 or late:
            break
        fit.add(int(terms[np.argmax(gains)]))
        if constraints.size(fit.terms) < len(fit.terms):
            fit.become(constraints.shown(fit.terms))
        best.offer(fit.terms, fit)
        yield fit


def _prove_sizes(
    root: Branch, fitter: Fitter, constraints: Constraints, best: BestModels, deadline: float
) -> list[Branch]:
    """`_explore`, with better guesses first, unless two rounds are enough to finish."""
    branches = [root]
    for _ in range(2):
        branches = [*branch.explore(best, share=False) for branch in branches]
    # Pairs are all weighed at once, and need no guess.
    if branches and constraints.max_terms > 2 and fitter.widths.sum() < constraints.rank_limit:
        _offer_backward_path(fitter, constraints, best)
    return _explore(branches, best, deadline)


def _offer_backward_path(fitter: Fitter, constraints: Constraints, best: BestModels) -> None:
    """On correlated columns, it finds large models that the forward path misses."""
    fit = fitter.start(constraints.shown(range(len(fitter.widths))))
    while len(terms := constraints.droppable(fit.terms)):
        moves = fit.weigh(terms, NO_TERMS)
        losses = (moves.deviance - fit.deviance) / np.maximum(fit.rank - moves.rank, 1)
        fit.drop(int(terms[np.argmin(losses)]))
        best.offer(fit.terms, fit)


def _explore(branches: list[Branch], best: BestModels, deadline: float) -> list[Branch]:
    """Work through the branches on all threads. Returns any that are left when time runs out."""
    branches, alone_until = branches[:], min(time.monotonic() + _ALONE, deadline)
    while branches and time.monotonic() < alone_until:
        branches += branches.pop().explore(best, share=False)
    if not branches:
        return []

    tasks: queue.LifoQueue[Branch | None] = queue.LifoQueue()
    for branch in branches:
        tasks.put(branch)
    stop, workers = threading.Event(), thread_count()

    def finish() -> None:
        stop.set()
        for _ in range(workers):
            tasks.put(None)

    def work() -> None:
        while not stop.is_set() and (task := tasks.get()) is not None:
            for more in task.explore(best, share=tasks.qsize() < workers - 1):
                tasks.put(more)
            tasks.task_done()
            if not tasks.unfinished_tasks:
                finish()

    with (
        one_blas_thread() as keep_blas_limited,
        ThreadPoolExecutor(workers) as pool,
        progress("Proving", "checks") as advance,
    ):
        try:
            running = [pool.submit(work) for _ in range(workers)]
            # Short waits keep this thread free to see Ctrl-C.
            while not wait(running, 0.05, FIRST_EXCEPTION).done and time.monotonic() < deadline:
                advance(1)
                keep_blas_limited()
        finally:
            finish()
    for future in running:
        future.result()
    return [task for task in tasks.queue if task is not None]
