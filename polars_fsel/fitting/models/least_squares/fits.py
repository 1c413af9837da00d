"""A QR decomposition, as the searches see a fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.fitter import Moves, Wanted
from polars_fsel.stats.qr import UpdatableQR

_NEAR_COPY = 100  # A variance inflation past which a slope says little of its term.


@dataclass(frozen=True)
class LeastSquaresFit:
    """`qr` has only the columns of `terms`, which is far cheaper on a wide table."""

    qr: UpdatableQR
    terms: list[int]

    @property
    def rank(self) -> int:
        return self.qr.rank

    @property
    def deviance(self) -> float:
        return self.qr.rss

    def deviance_floor(self) -> float:
        return self.qr.floor()

    def held_out_loss(self) -> float:
        return self.qr.held_error()

    def has_idle_term(self, terms: Array) -> bool:
        if not self.qr.aliased:
            return False
        in_qr = dict(zip(self.terms, self.qr.terms, strict=True))
        removals = self.qr.removals(np.array([in_qr[term] for term in terms], np.intp))
        return bool((removals.rank == self.rank).any())


class SteppingLeastSquaresFit(LeastSquaresFit):
    """`qr` carries every candidate's columns along, so that any move is an update."""

    def __init__(self, qr: UpdatableQR) -> None:
        super().__init__(qr, qr.terms)  # The list is shared, so it follows the moves.

    def add(self, term: int) -> None:
        self.qr.add([term])

    def drop(self, term: int) -> None:
        self.qr.drop(term)

    def become(self, terms: Sequence[int]) -> None:
        self.qr.become(terms)

    def weigh(self, drops: Array, adds: Array, wanted: Wanted | None = None) -> Moves:
        if len(drops) and len(adds):
            both = zip(self.qr.removals(drops), self.qr.additions(adds), strict=True)
            rss, rank, held = map(np.concatenate, both)
        else:
            rss, rank, held = self.qr.removals(drops) if len(drops) else self.qr.additions(adds)
        return Moves(rss, rank, held, rss, np.ones(len(rss), bool))

    def contributions(self, terms: Array) -> Array:
        problem = self.qr.problem
        slopes = np.zeros(len(problem.norms))
        slopes[self.qr.basis] = self.qr.coefficients()
        spreads, sizes = np.abs(slopes * problem.norms)[problem.firsts[terms]], np.ones(len(terms))
        for index in np.flatnonzero(problem.widths[terms] > 1):
            columns = problem.terms[terms[index]]
            spreads[index] = np.linalg.norm(problem.matrix[:, columns] @ slopes[columns])
            sizes[index] = max(int(np.count_nonzero(slopes[columns])), 1)
        # Near-copies have huge parts that cancel, so such a term counts for what it alone adds.
        # An exact copy has no slope, and leaves before any of them.
        if spreads.all():
            alone = np.sqrt(np.maximum(self.qr.removals(terms).rss - self.qr.rss, 0))
            spreads = np.where(spreads**2 > _NEAR_COPY * alone**2, alone, spreads)
        # Chance gives each parameter some variance, so take the mean over them.
        return np.asarray(spreads / np.sqrt(sizes) / problem.norms[-1])
