"""Weighing a model's moves, and refitting only those that could matter."""

from collections.abc import Callable
from functools import partial

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.glm.bounds import Additions, Survey, bound_additions, bound_drops
from polars_fsel.fitting.models.glm.newton import Newton, advance
from polars_fsel.fitting.models.glm.solver import Attempt, Solution, Solver


class Race:
    """Every move starts with a bound. Those that are still wanted take Newton steps together."""

    def __init__(
        self,
        solver: Solver,
        current: Solution,
        drops: Array,
        adds: Array,
        *,
        changes: Array,
        fragile: Array,
    ) -> None:
        """`changes` marks the moves that change the rank, `fragile` those that need rotating."""
        self._solver, self._current, self._fragile = solver, current, fragile
        self._terms, self._drops = np.concatenate([drops, adds]), len(drops)
        adding = np.arange(len(self._terms)) >= len(drops)
        self.settled = ~changes | (adding & (current.deviance == 0))
        self.deviance = np.full(len(self._terms), current.deviance)
        self.bound = np.where(adding & ~self.settled, 0.0, current.deviance)
        self._limits = self.bound.copy(), np.where(adding, current.deviance, np.inf)
        self.attempts: dict[int, Attempt] = {}
        self._starts: dict[int, Callable[[], Attempt]] = {}
        self.next_survey: Survey | None = None
        """Of the last addition that was refitted alone, in the pass that it needed anyway."""

    def model(self, move: int) -> list[int]:
        term, terms = int(self._terms[move]), self._current.terms
        return [*terms, term] if move >= self._drops else [t for t in terms if t != term]

    def survey(self, known: Survey | None) -> None:
        """Bound the moves. It takes a pass, unless `known` is of this model and these additions."""
        likelihood, current, count = self._solver.likelihood, self._current, self._drops
        moves = np.flatnonzero(~self.settled & ~self._fragile)
        if not len(moves):
            return
        drops = moves[moves < count]
        adds = moves[moves >= count]
        terms = likelihood.model(current.terms)
        if not (
            known
            and np.array_equal(known.probe.terms, terms)
            and np.isin(self._terms[adds], known.probe.others).all()
        ):
            probe = Newton(likelihood, terms, current.coefficients).probe()
            probe = probe._replace(others=self._terms[adds], surveys=True)
            known = Survey(probe, next(likelihood.evaluate([probe])))
        model = Newton(likelihood, terms, known.probe.coefficients)
        if not model.take(known.found):
            return
        if len(drops):
            places = np.array(
                [current.terms.index(t) + likelihood.intercept for t in self._terms[drops]]
            )
            steps = bound_drops(likelihood, model, places)
            self._note(drops, steps.bound, steps.deviance)
            for move, shift in zip(drops.tolist(), steps.shifts, strict=True):
                self._starts[move] = partial(self._begin_drop, move, model.point + shift)
        if len(adds):
            additions = bound_additions(likelihood, model, known)
            order = np.argsort(known.probe.others)
            places = order[np.searchsorted(known.probe.others, self._terms[adds], sorter=order)]
            self._note(adds, additions.steps.bound[places], additions.steps.deviance[places])
            for move, place in zip(adds.tolist(), places.tolist(), strict=True):
                self._starts[move] = partial(self._begin_addition, move, model, additions, place)

    def _note(self, moves: Array, bound: Array, deviance: Array) -> None:
        low, high = (limit[moves] for limit in self._limits)
        self.bound[moves] = np.fmin(np.fmax(self.bound[moves], bound), high)
        self.deviance[moves] = np.fmin(np.fmax(deviance, low), high)

    def _begin_drop(self, move: int, coefficients: Array) -> Attempt:
        solver, terms = self._solver, self.model(move)
        start = solver.carried(self._current.terms, coefficients, terms)
        return Attempt(terms, Newton(solver.likelihood, solver.likelihood.model(terms), start))

    def _begin_addition(
        self, move: int, model: Newton, additions: Additions, place: int
    ) -> Attempt:
        terms, own, passes = self.model(move), additions.own[place], model.likelihood.passes
        if additions.reach[place] > 1 and passes.chunks is None and passes.sample is not None:
            start = self._solver.guess(terms, self._current)  # Better than so long a step.
            return Attempt(terms, Newton(model.likelihood, model.likelihood.model(terms), start))
        newton = Newton(model.likelihood, model.likelihood.model(terms))
        newton.resume(
            np.append(model.point, 0 * own),
            model.value,
            np.append(additions.steps.shifts[place], own),
            additions.decrement[place],
            additions.reach[place],
        )
        return Attempt(terms, newton)

    def advance(self, moves: Array) -> None:
        """One pass for these moves."""
        seasoned = int(moves[0]) in self.attempts
        for move in moves.tolist():
            if move not in self.attempts:
                begin = self._starts.get(move, partial(self._solver.begin, self.model(move)))
                self.attempts[move] = begin()
        fits = [self.attempts[move].newton for move in moves.tolist()]
        likelihood = self._solver.likelihood
        scanning = likelihood.passes.chunks is None and fits[0].likelihood is likelihood
        if len(fits) == 1 and seasoned and scanning and moves[0] >= self._drops:
            # It is likely to win and to converge, so spare the next step a scan.
            others = np.delete(self._terms, moves[0])[self._drops :]
            probe = fits[0].probe()._replace(others=others, surveys=True)
            found = next(likelihood.evaluate([probe]))
            self.next_survey = Survey(probe, found) if fits[0].take(found) else None
        else:
            self.next_survey = None
            advance(fits)
        bound, deviance = np.array([(fit.bound, fit.deviance) for fit in fits]).T
        self._note(moves, bound, deviance)
        self.settled[moves] = [fit.converged for fit in fits]
        self.bound[self.settled] = self.deviance[self.settled]

    def solution(self, term: int) -> Attempt | None:
        """The finished fit of a term's move, if there is one."""
        for move in np.flatnonzero(self.settled & (self._terms == term)).tolist():
            return self.attempts.get(move)
        return None
