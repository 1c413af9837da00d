"""Fitted generalised linear models, as the searches see them."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.fitter import Moves, Wanted
from polars_fsel.fitting.models.glm.bounds import Survey
from polars_fsel.fitting.models.glm.finite import finite_fit
from polars_fsel.fitting.models.glm.held_out import HeldOutRows
from polars_fsel.fitting.models.glm.moves import Race
from polars_fsel.fitting.models.glm.solver import Solution, Solver, fragile_additions, is_fragile
from polars_fsel.fitting.models.least_squares.fits import LeastSquaresFit, SteppingLeastSquaresFit
from polars_fsel.stats.qr import LeastSquaresProblem, UpdatableQR


class GlmFit:
    def __init__(
        self,
        solver: Solver,
        held_out: Callable[[], HeldOutRows],
        solution: Solution,
        linear: LeastSquaresFit,
    ) -> None:
        """`linear` has the same terms, and so the same aliased columns."""
        self._solver = solver
        self._held_out = held_out
        self._solution = solution
        self._linear = linear

    @property
    def terms(self) -> list[int]:
        return self._solution.terms

    @property
    def rank(self) -> int:
        return self._linear.rank * self._solver.likelihood.outputs

    @property
    def deviance(self) -> float:
        return self._solution.deviance

    def deviance_floor(self) -> float:
        return 0.0

    def has_idle_term(self, terms: Array) -> bool:
        return self._linear.has_idle_term(terms)

    def held_out_loss(self) -> float:
        return float(self._held_out_losses([self._solution])[0])

    def _held_out_losses(self, solutions: Iterable[Solution]) -> Array:
        return self._held_out().deviances([(s.terms, self._finite(s)) for s in solutions])

    def _finite(self, solution: Solution) -> Array:
        """The coefficients that users would get."""
        if not solution.is_suspect:
            return solution.coefficients
        qr = self._solver.design.problem.fit(solution.terms)
        return finite_fit(self._solver, solution.terms, qr).coefficients


class SteppingGlmFit(GlmFit):
    _linear: SteppingLeastSquaresFit

    def __init__(
        self,
        solver: Solver,
        held_out: Callable[[], HeldOutRows],
        linear: SteppingLeastSquaresFit,
        *,
        testing: bool,
    ) -> None:
        super().__init__(solver, held_out, solver.solve(linear.terms), linear)
        self._testing = testing
        self._race: Race | None = None
        self._survey: Survey | None = None

    def add(self, term: int) -> None:
        self._move(term, [*self.terms, term])

    def drop(self, term: int) -> None:
        self._move(term, [other for other in self.terms if other != term])

    def _move(self, term: int, terms: list[int]) -> None:
        if self._race is not None and (attempt := self._race.solution(term)) is not None:
            self._solver.keep(attempt)
            self._survey = self._race.next_survey
        self.become(terms)

    def become(self, terms: Sequence[int]) -> None:
        self._linear.become(terms)
        self._solution, self._race = self._solver.solve(terms, self._solution), None

    def weigh(self, drops: Array, adds: Array, wanted: Wanted | None = None) -> Moves:
        solver, qr = self._solver, self._linear.qr
        fragile = np.zeros(len(drops) + len(adds), bool)
        if solver.is_plain:
            widths = solver.design.problem.widths
            ranks = qr.rank + np.concatenate([-widths[drops], widths[adds]])
        else:
            ranks = self._linear.weigh(drops, adds).rank
            fragile[len(drops) :] = fragile_additions(qr, adds)
            fragile |= is_fragile(qr)
        race = self._race = Race(
            solver, self._solution, drops, adds, changes=ranks != qr.rank, fragile=fragile
        )
        race.survey(self._survey)
        self._survey = None
        moves = Moves(
            race.deviance,
            ranks * solver.likelihood.outputs,
            np.zeros(len(ranks)),
            race.bound,
            race.settled,
        )
        while len(live := np.flatnonzero(~race.settled & (wanted is None or wanted(moves)))):
            race.advance(live)
        if self._testing:
            moves.held_out_loss[:] = self._held_out_losses(
                solver.keep(race.attempts[move])
                if move in race.attempts
                else solver.solve(race.model(move), self._solution)
                for move in range(len(ranks))
            )
        return moves

    def contributions(self, terms: Array) -> Array:
        """Those of least squares, with the fitted log odds of each class as the target."""
        problem, own = self._solver.design.problem, self.terms
        slopes = self._finite(self._solution)[int(self._solver.design.intercept) :]
        if slopes.shape[1] > 1:  # Against the mean of the classes, so that none is special.
            slopes = np.pad(slopes, ((0, 0), (1, 0)))
            slopes = slopes - slopes.mean(axis=1, keepdims=True)
        squares = np.zeros(len(terms))
        for fitted in (problem.matrix[:, problem.columns(own)] @ slopes).T:
            if size := np.linalg.norm(fitted):
                matrix = np.column_stack([problem.matrix[:, :-1], fitted])
                linear = LeastSquaresProblem(
                    matrix, np.append(problem.noise[:-1], 0), problem.terms
                )
                squares += (
                    size * SteppingLeastSquaresFit(UpdatableQR(linear, own)).contributions(terms)
                ) ** 2
        return np.asarray(np.sqrt(squares))
