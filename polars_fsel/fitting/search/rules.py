"""What every search is given, and what it gives back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.stats.qr import LeastSquaresProblem, Moves, UpdatableQR

OUT_OF_ROWS = "the rows allow no more parameters"


@dataclass
class Constraints:
    """Which sets of terms are models."""

    parents: list[tuple[int, ...]]
    """For each term, all the terms that it needs. They come before it."""
    include: list[int]
    least: int
    most: int
    df: int
    """A model's rank must stay below this: at most, the empty model's degrees of freedom."""
    start: list[int]
    categoricals: list[int]
    """The terms that leave out a reference level, whose column is minus the sum of the others."""

    @cached_property
    def interactions(self) -> list[int]:
        return [term for term, parents in enumerate(self.parents) if parents]

    def with_parents(self, terms: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(t for term in terms for t in (*self.parents[term], term)))

    def addable(self, terms: Sequence[int]) -> Array:
        allowed, present = np.ones(len(self.parents), bool), set(terms)
        allowed[list(terms)] = False
        for term in self.interactions:
            allowed[term] &= present.issuperset(self.parents[term])
        return np.flatnonzero(allowed)

    def droppable(self, terms: Sequence[int]) -> Array:
        """Later terms first, so that of two tied terms the earlier stays."""
        needed = {parent for term in terms for parent in self.parents[term]}
        return np.array(sorted(set(terms) - needed - set(self.include), reverse=True), np.intp)


@dataclass
class Path:
    """The models that a search went through."""

    models: list[list[int]] = field(default_factory=list)
    rss: list[float] = field(default_factory=list)
    rank: list[int] = field(default_factory=list)
    stop_reason: str = ""
    exact: bool | None = None
    extra: dict[str, list[object]] = field(default_factory=dict)
    """More columns for the table; `feature` holds a term's number."""
    values: list[float] | None = None
    """The criterion and the choice, if the search has settled them itself."""
    chosen: int | None = None
    candidates: list[dict[str, Array]] = field(default_factory=list)

    def append(self, qr: UpdatableQR, **extra: object) -> None:
        self.models.append(qr.terms[:])
        self.rss.append(qr.rss)
        self.rank.append(qr.rank)
        for name, value in extra.items():
            self.extra.setdefault(name, []).append(value)


class Judge:
    """Scores models; less is better. This one needs to know their terms."""

    scale = 0.0
    """Scores smaller than this round as it does."""

    def __init__(self, score: Callable[[Sequence[Sequence[int]]], Array]) -> None:
        self._score = score

    def models(self, models: Sequence[Sequence[int]], rss: Array, rank: Array) -> Array:
        return self._score(models)

    def moves(self, terms: list[int], drops: Array, adds: Array, moves: Moves) -> Array:
        """Score dropping each of `drops`, and then adding each of `adds`."""
        smaller = [[term for term in terms if term != drop] for drop in drops]
        return self._score(smaller + [[*terms, add] for add in adds.tolist()])


class Formula(Judge):
    """Scores by RSS and rank alone."""

    def __init__(self, formula: Callable[[Array, Array], Array], scale: float) -> None:
        self.formula, self.scale = formula, scale

    def models(self, models: Sequence[Sequence[int]], rss: Array, rank: Array) -> Array:
        return self.formula(rss, rank)

    def moves(self, terms: list[int], drops: Array, adds: Array, moves: Moves) -> Array:
        return self.formula(moves.rss, moves.rank)


class HeldOut(Judge):
    """Scores by the mean squared error on held-out rows, with a fit for each training set."""

    def __init__(self, problems: list[LeastSquaresProblem], dfs: list[int], weight: float) -> None:
        """`dfs` are the training sets' degrees of freedom, `weight` that of all held-out rows."""
        self.problems, self.dfs, self.weight = problems, dfs, weight

    @cached_property
    def _factors(self) -> list[UpdatableQR]:
        return [UpdatableQR(problem) for problem in self.problems]

    def models(self, models: Sequence[Sequence[int]], rss: Array, rank: Array) -> Array:
        errors = [sum(p.fit(terms).held_error() for p in self.problems) for terms in models]
        return np.asarray(np.divide(errors, self.weight))

    def moves(self, terms: list[int], drops: Array, adds: Array, moves: Moves) -> Array:
        errors = np.zeros(len(drops) + len(adds))
        for qr in self._factors:
            qr.become(terms)
            errors += weigh(qr, drops, adds).held / self.weight
        return errors


def weigh(qr: UpdatableQR, drops: Array, adds: Array) -> Moves:
    """The outcome of each drop, and then of each addition."""
    if not len(drops):
        return qr.additions(adds)
    if not len(adds):
        return qr.removals(drops)
    both = zip(qr.removals(drops), qr.additions(adds), strict=True)
    return Moves(*map(np.concatenate, both))
