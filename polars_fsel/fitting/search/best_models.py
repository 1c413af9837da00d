"""The best models found so far, and the deviance that a new one must beat."""

import threading
from collections.abc import Iterable

import numpy as np

from polars_fsel.core.numerics import Array, best_first, margin
from polars_fsel.fitting.models.constraints import Constraints
from polars_fsel.fitting.models.fitter import Fit, Fitter
from polars_fsel.fitting.models.scorers import CriterionScorer

_SLACK = 1e-9  # The share by which a deviance may pass a limit, and still tie.

type Found = tuple[tuple[int, ...], float, int]
"""A model's terms, deviance and rank."""


class BestModels:
    """Keeps the `n_best` models of each rank. Several threads may offer models at once."""

    def __init__(self, fitter: Fitter, constraints: Constraints, n_best: int) -> None:
        self._fitter, self._constraints, self._n_best = fitter, constraints, n_best
        ranks = int(fitter.widths.sum()) * fitter.family.outputs + 1
        self._found: list[dict[tuple[int, ...], float]] = [{} for _ in range(ranks)]
        self._offered: set[tuple[int, ...]] = set()
        # By rank, the deviance to beat: to lead that rank, and to win by the criterion.
        self._to_lead = np.where(np.arange(ranks) < constraints.rank_limit, np.inf, -np.inf)
        self._to_win = np.full(ranks, np.inf)
        self._criterion: CriterionScorer | None = None
        self._score_to_beat = np.inf
        self._lock = threading.Lock()

    def aim_at(self, criterion: CriterionScorer | None) -> None:
        """From now on, only a win by this criterion is of interest; or with None, any lead."""
        self._criterion, self._score_to_beat = criterion, np.inf
        self._to_win = np.full(len(self._to_lead), np.inf)
        self._tighten()

    @property
    def ranks(self) -> int:
        """How many are of interest. A perfect fit rules out those above its own."""
        return int(np.count_nonzero(self._to_lead >= 0))

    def limits(self, slack: float = _SLACK, floor: float = 0) -> Array:
        """By rank, the deviance above which a model is of no interest, allowing for rounding."""
        return np.asarray(np.minimum(self._to_lead, self._to_win) * (1 + slack) + floor)

    def offer(self, terms: Iterable[int], fit: Fit | None = None) -> None:
        """Judge a set of terms by a stable fit, so that rounding in a bound changes no answer."""
        model, constraints = tuple(sorted(terms)), self._constraints
        if model in self._offered or not constraints.allows_size(model):
            return
        if not len(constraints.with_parents(model)) == len(model) == constraints.size(model):
            return
        fit = fit or self._fitter.fit(model)
        # A term that adds nothing makes a second name for a smaller model, not a new one.
        redundant = fit.has_idle_term(constraints.droppable(model))
        deviance, rank = fit.deviance, fit.rank
        with self._lock:
            self._offered.add(model)
            if redundant or not deviance <= self._to_lead[rank] * (1 + _SLACK):
                return
            self._found[rank][model] = deviance
            if len(self._found[rank]) >= self._n_best:
                found = self._found[rank]
                lead = self._to_lead[rank] = sorted(found.values())[self._n_best - 1]
                self._found[rank] = {m: d for m, d in found.items() if d <= lead * (1 + _SLACK)}
            if deviance == 0:  # Nothing larger can improve on a perfect fit.
                self._to_lead[rank + 1 :] = -np.inf
            if deviance <= self._to_win[rank]:
                self._tighten()

    def of_each_rank(self) -> list[Found]:
        """By rank, and then best first. Ties go to fewer, earlier terms."""
        best = []
        for rank, found in enumerate(self._found[: self.ranks]):
            if found:
                models = sorted(found, key=lambda model: (len(model), model))
                order = best_first(np.array([found[m] for m in models]), 0) if models[1:] else [0]
                best += [(models[i], found[models[i]], rank) for i in order[: self._n_best]]
        return best

    def by_criterion(self) -> list[Found]:
        """The `n_best` of all by the criterion aimed at, in order of rank."""
        best, criterion = self.of_each_rank(), self._criterion
        if not best or criterion is None:
            return best
        _, deviance, rank = zip(*best, strict=True)
        order = best_first(criterion.score(np.array(deviance), np.array(rank)), criterion.scale)
        return [best[index] for index in np.sort(order[: self._n_best])]

    def _tighten(self) -> None:
        """Find by bisection, for each rank, the deviance that ties with the best score so far."""
        if self._criterion is None:
            return
        pairs = [(d, rank) for rank in range(self.ranks) for d in self._found[rank].values()]
        if len(pairs) < self._n_best:
            return
        deviance, rank = map(np.array, zip(*pairs, strict=True))
        to_beat = np.sort(self._criterion.score(deviance, rank))[self._n_best - 1]
        if not to_beat < self._score_to_beat:
            return
        self._score_to_beat, ranks = to_beat, np.arange(len(self._to_lead))
        to_beat += margin(to_beat, self._criterion.scale)
        # Over the logarithm, since a deviance can be any number of orders below the null's.
        top = np.log(self._fitter.null_deviance) + 1
        low, high = np.full(len(ranks), top - 128), np.full(len(ranks), top)
        for _ in range(24):
            middle = (low + high) / 2
            wins = self._criterion.score(np.exp(middle), ranks) <= to_beat
            low, high = np.where(wins, middle, low), np.where(wins, high, middle)
        self._to_win = np.exp(high)
