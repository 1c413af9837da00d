"""The best models found so far, and the RSS that a new one must beat."""

import threading
from collections.abc import Iterable

import numpy as np

from polars_fsel.core.numerics import Array, best_first, margin
from polars_fsel.fitting.search.rules import Constraints, Formula
from polars_fsel.stats.qr import LeastSquaresProblem, UpdatableQR


class BestModels:
    """Keeps the `n_best` models of each rank. With a `goal`, only a win by it counts."""

    def __init__(self, problem: LeastSquaresProblem, constraints: Constraints, n_best: int) -> None:
        self.problem, self.constraints, self.n_best = problem, constraints, n_best
        ranks = problem.matrix.shape[1]
        self._found: list[dict[tuple[int, ...], float]] = [{} for _ in range(ranks)]
        self._judged: set[tuple[int, ...]] = set()
        self._by_rank = np.where(np.arange(ranks) < constraints.df, np.inf, -np.inf)
        self._goal: Formula | None = None
        self._by_goal, self._to_beat = np.full(ranks, np.inf), np.inf
        self._lock = threading.Lock()

    def aim(self, goal: Formula | None) -> None:
        self._goal, self._to_beat = goal, np.inf
        self._by_goal = np.full(len(self._by_rank), np.inf)
        self._tighten()

    def limits(self, slack: float = 1e-9, floor: float = 0) -> Array:
        """By rank, the RSS above which a model is of no interest, allowing for rounding."""
        return np.asarray(np.minimum(self._by_rank, self._by_goal) * (1 + slack) + floor)

    def offer(self, terms: Iterable[int], qr: UpdatableQR | None = None) -> None:
        """Judge a set of terms by a stable fit, which `qr` may already hold."""
        model, constraints = tuple(sorted(terms)), self.constraints
        if model in self._judged or not constraints.least <= len(model) <= constraints.most:
            return
        if len(constraints.with_parents(model)) > len(model):
            return
        droppable = constraints.droppable(model)
        if qr is None:
            qr, droppable = self.problem.fit(model), np.searchsorted(model, droppable)
        # A term that adds nothing makes a second name for a smaller model, not a new one.
        redundant = qr.aliased and (qr.removals(droppable).rank == qr.rank).any()
        rss, rank = qr.rss, qr.rank
        with self._lock:
            self._judged.add(model)
            if redundant or not rss <= self._by_rank[rank] * (1 + 1e-9):
                return
            self._found[rank][model] = rss
            if len(self._found[rank]) >= self.n_best:
                self._by_rank[rank] = sorted(self._found[rank].values())[self.n_best - 1]
            if rss == 0:  # Nothing larger can improve on a perfect fit.
                self._by_rank[rank + 1 :] = -np.inf
            if rss <= self._by_goal[rank]:
                self._tighten()

    def best(self) -> list[tuple[tuple[int, ...], float, int]]:
        """Terms, RSS and rank, by rank and then best first. Ties go to fewer, earlier terms."""
        best = []
        for rank, found in enumerate(self._found):
            if found and self._by_rank[rank] >= 0:
                models = sorted(found, key=lambda model: (len(model), model))
                order = best_first(np.array([found[model] for model in models]), 0)
                best += [(models[i], found[models[i]], rank) for i in order[: self.n_best]]
        return best

    def _tighten(self) -> None:
        """Find by bisection, for each rank, the RSS at which the goal ties with the best so far."""
        if self._goal is None:
            return
        pairs = [(rss, rank) for rank, found in enumerate(self._found) for rss in found.values()]
        if len(pairs) < self.n_best:
            return
        rss, rank = map(np.array, zip(*pairs, strict=True))
        to_beat = np.sort(self._goal.formula(rss, rank))[self.n_best - 1]
        if not to_beat < self._to_beat:
            return
        self._to_beat, ranks = to_beat, np.arange(len(self._by_rank))
        to_beat += margin(to_beat, self._goal.scale)
        # Over the logarithm, since an RSS can be any number of orders below the TSS.
        top = 2 * np.log(self.problem.norms[-1]) + 1
        low, high = np.full(len(ranks), top - 128), np.full(len(ranks), top)
        for _ in range(24):
            middle = (low + high) / 2
            wins = self._goal.formula(np.exp(middle), ranks) <= to_beat
            low, high = np.where(wins, middle, low), np.where(wins, high, middle)
        self._by_goal = np.exp(high)
