"""Which sets of terms a search may take as models."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_fsel.core.numerics import Array


@dataclass(frozen=True)
class Constraints:
    """Terms are given by their numbers among the candidates."""

    parents: list[tuple[int, ...]]
    """For each term, all the terms that it needs. They come before it."""
    include: list[int]
    start: list[int]
    min_terms: int
    max_terms: int
    rank_limit: int
    """A model's rank must stay below this: at most, the empty model's degrees of freedom."""

    lines: dict[int, int]
    """For a curve, its line. A model may hold both, so that dropping the curve leaves the line."""

    def shown(self, terms: Sequence[int]) -> list[int]:
        return without_contained(terms, self.lines, self.parents, self.include)

    def size(self, terms: Sequence[int]) -> int:
        return len(self.shown(terms) if self.lines else terms)

    def allows_size(self, terms: Sequence[int]) -> bool:
        return self.min_terms <= self.size(terms) <= self.max_terms

    def with_lines(self, terms: Iterable[int]) -> list[int]:
        if self.lines:
            terms = (*(self.lines.get(term, term), term) for term in terms)
        return list(dict.fromkeys(terms))

    def bending(self, terms: Sequence[int]) -> Array:
        """The curves that could take the place of lines in a model, which leaves its size."""
        shown = set(self.shown(terms))
        curves = [c for c, line in self.lines.items() if line in shown and c not in shown]
        return np.array([c for c in curves if self.size([*terms, c]) == len(shown)], np.intp)

    @cached_property
    def interactions(self) -> list[int]:
        return [term for term, parents in enumerate(self.parents) if parents]

    def with_parents(self, terms: Iterable[int]) -> list[int]:
        if self.interactions:
            terms = (*(*self.parents[term], term) for term in terms)
        return list(dict.fromkeys(terms))

    def addable(self, terms: Sequence[int]) -> Array:
        allowed, present = np.ones(len(self.parents), bool), set(terms)
        allowed[list(terms)] = False
        for term in self.interactions:
            allowed[term] &= present.issuperset(self.parents[term])
        return np.flatnonzero(allowed)

    def droppable(self, terms: Sequence[int]) -> Array:
        """Later terms first, so that of two tied terms the earlier stays."""
        needed = {*self.parents[term] for term in terms} if self.interactions else set()
        needed.update(self.lines[term] for term in self.lines.keys() & terms)
        return np.array(sorted(set(terms) - needed - set(self.include), reverse=True), np.intp)


def without_contained(
    terms: Sequence[int],
    lines: Mapping[int, int],
    parents: Sequence[Sequence[int]],
    keep: Iterable[int] = (),
) -> list[int]:
    """Less each line that a curve among them contains, unless it is kept or an interaction's."""
    contained = {lines[term] for term in terms if term in lines}.difference(keep)
    if contained:
        contained.difference_update(*parents[term] for term in terms)
    return [term for term in terms if term not in contained]
