"""Branch and bound over sets of terms. No subset fits better than the set that it is drawn from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from polars_fsel.core.limits import MAX_PARAMETERS
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.constraints import Constraints
from polars_fsel.fitting.models.fitter import Leaderboard
from polars_fsel.fitting.models.glm.bounds import Steps, bound_drops
from polars_fsel.fitting.models.glm.newton import advance
from polars_fsel.fitting.models.glm.solver import Attempt, Solver

_FIRM = 0.3  # The reach of a Newton step below which another pass would hardly raise the bounds.


class _Node(NamedTuple):
    """The models that have all the `forced` terms, and any of the `free`."""

    forced: list[int]
    free: list[int]
    least_rank: int
    bound: float
    start: Callable[[Sequence[int]], Array] | None = None
    attempt: Attempt | None = None
    """The fit of all its terms, once begun."""


@dataclass(frozen=True)
class Subsets:
    """Nodes that are yet to be accounted for. Those at the end go first, and share a pass."""

    solver: Solver
    constraints: Constraints
    nodes: tuple[_Node, ...]

    @classmethod
    def every(cls, solver: Solver, constraints: Constraints) -> Subsets:
        forced = constraints.include
        free = [term for term in range(len(constraints.parents)) if term not in forced]
        return cls(solver, constraints, (_Node(forced, free, solver.rank(forced), 0.0),))

    def explore(self, best: Leaderboard, share: bool) -> list[Subsets]:
        limits, waiting = best.limits(), list(self.nodes)
        running: list[tuple[_Node, Attempt]] = []
        likelihood = self.solver.likelihood
        at_once = 64 if likelihood.passes.chunks is None else min(200_000 // likelihood.n + 1, 16)
        while waiting and len(running) < at_once:
            node = waiting.pop()
            if node.bound > self._limit(limits, node.least_rank, node.forced + node.free):
                continue
            if node.attempt is None and not self._repays_a_fit(node):
                waiting += self._by_next_term(node)
            elif node.attempt is None:
                terms = node.forced + node.free
                start = None if node.start is None else node.start(terms)
                running.append((node, self.solver.begin(terms, start)))
            else:
                running.append((node, node.attempt))
        advance([attempt.newton for _, attempt in running], keep_factors=True)
        for node, attempt in running:
            waiting += self._after_pass(node, attempt, best, limits)
        halves = [waiting[::2], waiting[1::2]] if share else [waiting]
        return [replace(self, nodes=tuple(half)) for half in halves if half]

    def _limit(self, limits: Array, least_rank: int, terms: Sequence[int]) -> float:
        """The deviance above which no subset of the terms, from this rank up, is of interest."""
        return float(
            limits[least_rank : self.solver.likelihood.size(terms) + 1].max(initial=-np.inf)
        )

    def _repays_a_fit(self, node: _Node) -> bool:
        """A fit of all the terms bounds nothing if it is perfect, and little if few may stay."""
        if not node.free:
            return True
        likelihood, room = self.solver.likelihood, self.constraints.max_terms - len(node.forced)
        size = self.solver.likelihood.size(node.forced + node.free)
        small = size <= min(likelihood.n * likelihood.outputs / 2, MAX_PARAMETERS)
        return small and (room > 1 or (room == 1 and len(node.free) > 3))

    def _by_next_term(self, node: _Node) -> list[_Node]:
        """The forced terms alone, and a node for each free term that could be the first to join."""
        children = [node._replace(free=[])]
        for index, term in enumerate(node.free):
            forced = self.constraints.with_parents([*node.forced, term])
            later = [other for other in node.free[index:] if other not in forced]
            if len(forced) <= self.constraints.max_terms and set(forced).isdisjoint(
                node.free[:index]
            ):
                children.append(
                    node._replace(forced=forced, free=later, least_rank=self.solver.rank(forced))
                )
        return children[::-1]

    def _after_pass(
        self, node: _Node, attempt: Attempt, best: Leaderboard, limits: Array
    ) -> list[_Node]:
        fit, terms = attempt.newton, attempt.terms
        bound = max(node.bound, fit.bound)
        if bound > self._limit(limits, node.least_rank, terms):
            return []
        may_win = self.constraints.allows_size(terms) and bound <= limits[self.solver.rank(terms)]
        if not fit.converged and (may_win or fit.reach > _FIRM):
            return [node._replace(bound=bound, attempt=attempt)]
        if may_win:
            self.solver.keep(attempt)
            best.offer(terms)
        if not node.free or len(terms) <= self.constraints.min_terms:
            return []
        return self._by_first_drop(node._replace(bound=bound), attempt, limits)

    def _by_first_drop(self, node: _Node, attempt: Attempt, limits: Array) -> list[_Node]:
        """A node for each free term that could be the first to go, the most needed first."""
        solver, constraints, fit = self.solver, self.constraints, attempt.newton
        count = len(node.free)
        steps = Steps(np.zeros(count), np.zeros(count), np.zeros((count, 0)))
        if attempt.rotation is None:
            places = np.arange(len(fit.terms) - count, len(fit.terms))
            steps = bound_drops(solver.likelihood, fit, places)
        order = np.argsort(-steps.deviance, kind="stable").tolist()
        children, forced, rank = [], node.forced, node.least_rank
        for position, index in enumerate(order):
            term, bound = node.free[index], max(node.bound, steps.bound[index])
            if term in forced:
                continue
            if bound <= limits[rank:].max():
                later = (node.free[other] for other in order[position + 1 :])
                free = [t for t in later if t not in forced and term not in constraints.parents[t]]
                start = None
                if attempt.rotation is None:
                    start = partial(solver.carried, attempt.terms, fit.point + steps.shifts[index])
                children.append(_Node(forced, free, rank, bound, start))
            forced = constraints.with_parents([*forced, term])
            rank = solver.rank(forced)
            if len(forced) > constraints.max_terms or node.bound > limits[rank:].max():
                break
        return children
