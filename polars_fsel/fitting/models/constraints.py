"""Which sets of terms a search may take as models."""

from collections.abc import Iterable, Sequence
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

    def allows_size(self, terms: Sequence[int]) -> bool:
        return self.min_terms <= len(terms) <= self.max_terms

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
