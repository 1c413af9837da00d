"""What searches and criteria ask of a kind of model. They see deviance and rank, and no more.

A term is given by its number among the candidates. A rank leaves out the intercept.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.fitting.arguments.candidates import Candidates
from polars_fsel.fitting.models.constraints import Constraints
from polars_fsel.results.model import Estimates
from polars_fsel.scan.splitters import Split
from polars_fsel.stats.families import Family

NO_TERMS = np.zeros(0, np.intp)


class Moves(NamedTuple):
    """What each of several moves would lead to."""

    deviance: Array
    rank: Array
    held_out_loss: Array
    bound: Array
    """The least that the deviance can be."""
    settled: Array
    """Whether the deviance is known. If not, it is an estimate."""

    def at_best(self) -> Moves:
        return self._replace(deviance=self.bound)


type Wanted = Callable[[Moves], Array]
"""From what is known of some moves, which of them must be known better."""


class Fit(Protocol):
    """A fitted model."""

    @property
    def terms(self) -> list[int]: ...

    @property
    def rank(self) -> int: ...

    @property
    def deviance(self) -> float:
        """Exactly 0 for a perfect fit."""

    def deviance_floor(self) -> float:
        """The deviance that rounding alone could leave."""

    def held_out_loss(self) -> float:
        """The deviance of the fitter's held-out rows."""

    def has_idle_term(self, terms: Array) -> bool:
        """Whether any of these terms adds nothing to the rank."""


class SteppingFit(Fit, Protocol):
    """A fitted model that terms enter and leave."""

    def add(self, term: int) -> None: ...

    def drop(self, term: int) -> None: ...

    def become(self, terms: Sequence[int]) -> None: ...

    def weigh(self, drops: Array, adds: Array, wanted: Wanted | None = None) -> Moves:
        """The outcome of each drop, and then of each addition, without making any.

        It may leave a move unsettled once that is no longer `wanted`.
        """

    def contributions(self, terms: Array) -> Array:
        """The spread of each term's part of the fit, per parameter, over the target's."""


class Leaderboard(Protocol):
    """Where an exact search sends its finds, and learns what is still worth finding."""

    def limits(self, slack: float = ..., floor: float = ...) -> Array: ...

    def offer(self, terms: Iterable[int], fit: Fit | None = None) -> None: ...


class Branch(Protocol):
    """A set of models that an exact search has yet to account for."""

    def explore(self, best: Leaderboard, share: bool) -> Sequence[Branch]:
        """Work for a moment, and return what is left; if `share`, in pieces for idle threads."""


class Fitter(Protocol):
    """Fits sets of the candidate terms to one set of rows, and perhaps tests them on another."""

    @property
    def family(self) -> Family: ...

    @property
    def candidates(self) -> Candidates: ...

    @property
    def n(self) -> int: ...

    @property
    def weight(self) -> float:
        """Of all the rows."""

    @property
    def intercept(self) -> int:
        """How many parameters every model has beyond its rank."""

    @property
    def iterates(self) -> bool:
        """Whether each fit costs passes over the rows, so that a search should spare them."""

    @property
    def rank_limit(self) -> int:
        """The least rank that is too high for the rows to judge."""

    @property
    def informative_rows(self) -> float:
        """How many rows there are to learn from: those outside the largest class, or at most the
        total of the counts."""

    @property
    def widths(self) -> Array:
        """How many columns each term has. A column has `family.outputs` parameters."""

    @property
    def null_deviance(self) -> float: ...

    @property
    def blocks(self) -> list[str]:
        """The labels of the blocks of rows, which a splitter makes into splits."""

    @property
    def held_out_size(self) -> tuple[int, float]:
        """The number and the total weight of the held-out rows."""

    def on_split(self, split: Split, *, screen_again: bool = False) -> Fitter:
        """A fitter of a split's training rows, which holds out its test rows.

        With `screen_again`, the training rows alone decide which features are set aside.
        """

    def fit(self, terms: Sequence[int]) -> Fit: ...

    def rank_of(self, terms: Sequence[int]) -> int:
        """It reads no rows."""

    def start(self, terms: Sequence[int], *, testing: bool = False) -> SteppingFit:
        """Only if `testing` does it work out losses on the held-out rows, which costs time."""

    def leave_one_out_loss(self, models: Sequence[Sequence[int]]) -> Array: ...

    def lasso_path(self, include: Sequence[int]) -> Iterator[tuple[float, list[int]]]:
        """As the penalty falls: each value at which the active terms may change, and those."""

    def all_subsets(self, constraints: Constraints) -> Branch: ...

    def estimate(self, terms: Sequence[int]) -> tuple[Fit, Estimates]: ...


def gains_per_parameter(fit: Fit, moves: Moves) -> Array:
    return np.asarray((fit.deviance - moves.deviance) / np.maximum(moves.rank - fit.rank, 1))


def steepest(fit: Fit, moves: Moves) -> Array:
    """The addition that is expected to gain most per parameter. It serves as a guess, unproven."""
    return np.asarray(np.arange(len(moves.rank)) == np.argmax(gains_per_parameter(fit, moves)))
