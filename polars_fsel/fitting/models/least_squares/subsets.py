"""Bounds on the RSS of sets of models, for exact best-subset search.

The compiled walk needs independent, well-conditioned columns. Where they are not, a `Region`
splits on a term at fault: once that is fixed it is projected out, and once dropped it is gone,
so the trouble shrinks either way.
"""

import copy
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from polars_fsel.core.numerics import EPSILON, Array
from polars_fsel.fitting.models.constraints import Constraints
from polars_fsel.fitting.models.fitter import Branch, Leaderboard
from polars_fsel.fitting.models.least_squares.fits import SteppingLeastSquaresFit
from polars_fsel.stats.qr import LeastSquaresProblem, UpdatableQR
lazy from polars_fsel.fitting.models.least_squares.walk import Walk

_MAX_VIF = 1e9  # The walk loses about this factor of precision.
_MAX_WALK = 256  # columns; a walk's stack is cubic in them.


class Region(NamedTuple):
    """The models that hold all the `fixed` terms and any of the `free` ones."""

    problem: LeastSquaresProblem
    constraints: Constraints
    fixed: list[int]
    free: list[int]

    def explore(self, best: Leaderboard, share: bool) -> Sequence[Branch]:
        problem, constraints = self.problem, self.constraints
        room = constraints.max_terms - len(self.fixed)
        if room < 0 or len(self.fixed) + len(self.free) < constraints.min_terms:
            return []
        qr = UpdatableQR(problem, self.fixed)
        best.offer(self.fixed, SteppingLeastSquaresFit(qr))
        if not room or not self.free or best.limits()[qr.rank + 1 :].max(initial=-1) < 0:
            return []

        # Columns that the fixed terms explain play no further part.
        columns = problem.columns(self.free)
        term_of = np.repeat(self.free, problem.widths[self.free])
        live = qr.independent(columns)
        columns, term_of = columns[live], term_of[live]
        free, widths = np.unique(term_of, return_counts=True)
        if not len(free):
            return []
        region = self._replace(
            free=sorted(set(constraints.with_parents(free.tolist())) - {*self.fixed})
        )
        if len(region.free) > len(free):  # A parent that adds nothing itself.
            return region._split(min({*region.free} - {*free.tolist()}))

        moves = qr.additions(free)
        hopeful = np.flatnonzero(moves.rss <= best.limits()[moves.rank])
        for index in hopeful[np.argsort(moves.rss[hopeful])]:
            if moves.rss[index] <= best.limits()[moves.rank[index]]:
                best.offer([*self.fixed, int(free[index])])
        if room == 1:
            return []
        residuals = qr.rotated[qr.rank :, columns]
        residuals /= np.linalg.norm(residuals, axis=0)
        if room == 2 and len(free) == len(columns):
            _offer_pairs(best, qr, free, residuals)
            return []

        # The walk bounds by rank, and is slow over many columns if ranks and terms differ. So wide
        # terms are settled first, where they have few combinations.
        wide = widths > 1
        wide_first = len(columns) > 64 and wide.any() and (room <= 4 or wide.sum() <= 6)
        suspects = wide if wide_first or room == 2 else np.ones(len(free), bool)
        if not wide_first and len(columns) < min(constraints.rank_limit - qr.rank, _MAX_WALK):
            whole = UpdatableQR(
                LeastSquaresProblem(
                    qr.rotated[qr.rank :, np.append(columns, -1)],
                    qr.tolerance(np.append(columns, -1)),
                    [np.arange(len(columns))],
                ),
                [0],
            )
            limits = best.limits()[qr.rank + 1 : qr.rank + whole.rank + 1]
            if whole.rss > limits.max(initial=-1):
                return []
            vif = _inflation(residuals)
            vif[whole.aliased] = np.inf
            if vif.max() <= _MAX_VIF:
                best.offer(self.fixed + region.free)
                return [Subtree(region, qr.rank, whole, term_of, vif.max())]
            suspects = np.isin(free, term_of[vif > _MAX_VIF])
        return region._split(int(free[suspects][np.argmin(moves.rss[suspects])]))

    def _split(self, term: int) -> Sequence[Branch]:
        """The models without the term, and those with it."""
        without = [t for t in self.free if t != term and term not in self.constraints.parents[t]]
        fixed = self.constraints.with_parents([*self.fixed, term])
        rest = sorted({*self.free} - {*fixed})
        return [self._replace(free=without), self._replace(fixed=fixed, free=rest)]


def _inflation(unit_columns: Array) -> Array:
    """Variance inflation factors, which a ridge caps at well above the walk's limit."""
    gram = unit_columns.T @ unit_columns + np.eye(unit_columns.shape[1]) * 1e-3 / _MAX_VIF
    return np.asarray(lapack.dpotri(lapack.dpotrf(gram)[0])[0].diagonal().copy())


@np.errstate(all="ignore")
def _offer_pairs(best: Leaderboard, qr: UpdatableQR, terms: Array, unit_columns: Array) -> None:
    """Weigh every pair of single-column terms at once, and offer those that might do."""
    rank, rss, floor = qr.rank + 2, qr.rss, qr.floor()
    c = qr.rotated[qr.rank :, -1] @ unit_columns
    for start in range(0, len(terms) if rank < len(best.limits()) else 0, 128):
        rows = slice(start, start + 128)
        r = unit_columns[:, rows].T @ unit_columns[:, start:]
        apart = 1 - r * r
        after = rss - c[rows, None] ** 2 - (c[start:] - r * c[rows, None]) ** 2 / apart
        after = np.where(apart > 1e-12, after - 1e-12 * rss / apart, 0)  # Less its rounding.
        left, right = np.nonzero(np.triu(after <= best.limits(floor=floor)[rank], 1))
        for index in np.argsort(after[left, right]):
            if after[left[index], right[index]] > best.limits(floor=floor)[rank]:
                break
            best.offer([*qr.terms, *terms[[start + left[index], start + right[index]]].tolist()])


class Subtree:
    """A well-conditioned region, or part of one, in the hands of the compiled walk."""

    def __init__(
        self, region: Region, rank: int, whole: UpdatableQR, term_of: Array, vif: float
    ) -> None:
        free, constraints = region.free, region.constraints
        takes = np.eye(len(free), dtype=bool)
        for child, term in enumerate(free):
            takes[[free.index(p) for p in constraints.parents[term] if p in free], child] = True
        local = np.searchsorted(free, term_of)
        fixed = len(region.fixed)
        sizes = constraints.min_terms, constraints.max_terms
        self.region, self.walk = region, Walk(whole, local, takes, (rank, fixed), sizes)
        # A rank that no model can have would never get a bound, and would keep every branch open.
        ways = np.zeros((len(free) + 1, len(local) + 1), bool)
        ways[0, 0] = True
        for width in np.bincount(local):
            ways[1:, width:] |= ways[:-1, :-width].copy()
        allowed = ways[max(constraints.min_terms - fixed, 0) : constraints.max_terms - fixed + 1]
        self.reachable = np.append(np.zeros(rank, bool), allowed.any(axis=0))
        self.slack, self.floor = 1e-9 + 100 * EPSILON * vif, 100 * whole.floor()

    def explore(self, best: Leaderboard, share: bool) -> Sequence[Branch]:
        limits = best.limits(self.slack, self.floor)[: len(self.reachable)]
        finds = self.walk.advance(np.where(self.reachable, limits, -np.inf))
        for rss, rank, has in zip(*finds, strict=True):
            if rss <= limits[rank]:
                best.offer([*self.region.fixed, *compress(self.region.free, has)])
                limits = best.limits(self.slack, self.floor)
        if self.walk.level < 0:
            return []
        if not share or (other := self.walk.split()) is None:
            return [self]
        twin = copy.copy(self)
        twin.walk = other
        return [twin, self]
