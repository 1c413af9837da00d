"""A least-squares fit that terms enter and leave, by orthogonal updates."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from polars_fsel.core.numerics import Array, slices

_SUSPECT = 1e-2  # A residual above this share of its column is never mere rounding.
_PANEL = 64  # columns


@dataclass
class LeastSquaresProblem:
    """Any matrix with the cross-products of the rows: centred columns, and last the target."""

    matrix: Array
    noise: Array
    """The norm of the rounding error that each column may carry."""
    terms: list[Array]
    """Each term's columns."""
    held: Array | None = None
    """The same columns for rows that are held out."""
    _given: dict[int, tuple[LeastSquaresProblem, int]] = field(default_factory=dict, init=False)
    """Not copied by `replace`, since it depends on `held`."""

    @cached_property
    def norms(self) -> Array:
        return np.asarray(np.sqrt(np.einsum("ij,ij->j", self.matrix, self.matrix)))

    @cached_property
    def beyond_doubt(self) -> Array:
        """For each column, a residual norm above which it is surely independent."""
        return np.asarray(np.maximum(_SUSPECT * self.norms, self.noise))

    @cached_property
    def widths(self) -> Array:
        return np.array([len(columns) for columns in self.terms], np.intp)

    @cached_property
    def dominant(self) -> Array:
        """Which terms have so many of the columns that they are factored once, not at each step.

        Each keeps a matrix of its own, so there must be few.
        """
        return np.asarray(self.widths > max(_PANEL, len(self.noise) / 4))

    @cached_property
    def is_simple(self) -> bool:
        """Whether each term is one column."""
        return bool((self.widths == 1).all())

    @cached_property
    def firsts(self) -> Array:
        return np.array([columns[0] if len(columns) else -1 for columns in self.terms], np.intp)

    def wide(self, terms: Array, among: Array) -> Sequence[int]:
        """The positions of the terms that have several columns."""
        return [] if self.is_simple else np.flatnonzero((self.widths[terms] > 1) & among).tolist()

    def columns(self, terms: Sequence[int]) -> Array:
        if self.is_simple:
            return np.asarray(self.firsts.take(terms))
        return np.concatenate([np.zeros(0, np.intp), *(self.terms[term] for term in terms)])

    def fit(self, terms: Sequence[int]) -> UpdatableQR:
        """The QR decomposition of these terms alone, which it numbers from 0."""
        columns = np.concatenate([self.columns(terms), [len(self.noise) - 1]])
        every = np.arange(len(columns))
        own = [every[span] for span in slices(self.widths.take(terms))]
        held = None if self.held is None else self.held[:, columns]
        whole = len(columns) == len(self.noise) and (columns == every).all()
        alone = LeastSquaresProblem(
            self.matrix if whole else self.matrix[:, columns], self.noise[columns], own, held
        )
        return UpdatableQR(alone, range(len(own)))

    def given(self, term: int) -> tuple[LeastSquaresProblem, int]:
        """What is left once a term is in the model, and the term's rank."""
        if term not in self._given:
            qr = UpdatableQR(self, [term])
            self._given[term] = qr.remainder(), qr.rank
        return self._given[term]


class Updates(NamedTuple):
    """What each of several additions or removals would lead to."""

    rss: Array
    rank: Array
    held: Array


class UpdatableQR:
    """The problem's matrix, rotated so that the model's independent columns are triangular.

    The rows below the triangle then hold every column's residual. A column of the model that the
    others explain is `aliased`: it has no coefficient, and comes back if they leave.
    """

    def __init__(self, problem: LeastSquaresProblem, terms: Sequence[int] = ()) -> None:
        self.problem = problem
        self.rotated = np.array(problem.matrix, order="F")
        self.terms: list[int] = []
        self.basis: list[int] = []
        self.aliased: list[int] = []
        self.add(terms)

    @property
    def rank(self) -> int:
        return len(self.basis)

    @cached_property
    def rss(self) -> float:
        """Exactly 0 for a perfect fit."""
        residual = self.rotated[self.rank :, -1]
        rss = float(residual @ residual)
        suspect = rss <= self.problem.beyond_doubt[-1] ** 2
        return 0.0 if suspect and rss <= self.floor() else rss

    def floor(self) -> float:
        """The RSS that rounding alone could leave."""
        return float(self.tolerance(np.array([-1]))[0] ** 2)

    def copy(self) -> UpdatableQR:
        twin = copy.copy(self)
        twin.rotated = self.rotated.copy(order="F")
        twin.terms, twin.basis, twin.aliased = self.terms[:], self.basis[:], self.aliased[:]
        return twin

    def triangle(self) -> Array:
        return self.rotated[: self.rank, self.basis]

    def inverse(self) -> Array:
        """The inverse of the triangle; times its transpose, it is (XᵀX)⁻¹."""
        return _inverse(self.triangle())

    def coefficients(self, columns: Array | slice | int = -1) -> Array:
        """Of the target, or of other columns, on the basis."""
        return solve_upper(self.triangle(), self.rotated[: self.rank, columns])

    def tolerance(self, columns: Array) -> Array:
        """The rounding in these columns' residuals: their own, and that of what explains them."""
        noise = self.problem.noise
        return np.asarray(noise[columns] + noise[self.basis] @ np.abs(self.coefficients(columns)))

    def independent(self, columns: Array, norms: Array | None = None) -> Array:
        """Which columns the model does not explain, given their residual norms if known."""
        if norms is None:
            residuals = self.rotated[self.rank :, columns]
            norms = np.sqrt(np.vecdot(residuals.T, residuals.T))
        free = norms > self.problem.beyond_doubt[columns]
        if np.count_nonzero(free) < np.count_nonzero(norms):
            doubted = ~free & (norms > 0)
            free[doubted] = norms[doubted] > self.tolerance(columns[doubted])
        return np.asarray(free)

    def remainder(self) -> LeastSquaresProblem:
        """The problem of the residuals."""
        every = np.arange(self.rotated.shape[1])
        others = np.setdiff1d(every, self.basis)
        noise, held = self.problem.noise.copy(), self.problem.held
        noise[others] = self.tolerance(others)
        if held is not None:
            held = self._held_residuals(slice(None))
        return LeastSquaresProblem(
            self.rotated[self.rank :].copy(), noise, self.problem.terms, held
        )

    def add(self, terms: Sequence[int]) -> None:
        self.terms += terms
        self._enter(self.problem.columns(terms), self.rotated.shape[1])

    def drop(self, term: int) -> None:
        self.terms.remove(term)
        gone = set(self.problem.terms[term].tolist())
        first = next((i for i, column in enumerate(self.basis) if column in gone), self.rank)
        again = [column for column in self.basis[first:] + self.aliased if column not in gone]
        self.basis, self.aliased = self.basis[:first], []
        self._enter(np.array(again, np.intp), _PANEL)

    def become(self, terms: Sequence[int]) -> None:
        for term in set(self.terms) - set(terms):
            self.drop(term)
        present = set(self.terms)
        self.add([term for term in terms if term not in present])

    def _enter(self, columns: Array, width: int) -> None:
        """Take columns into the basis in order, `width` at a time, setting aside aliased ones."""
        vars(self).pop("rss", None)  # Every move comes through here, and outdates it.
        if len(columns) == 1:  # The usual step of a search, which needs no panels.
            column = int(columns[0])
            (self._reflect if self.independent(columns)[0] else self.aliased.append)(column)
            return
        while len(columns):
            free = self.independent(columns[:width])
            self.aliased += columns[:width][~free].tolist()
            panel, columns = columns[:width][free], columns[width:]
            if len(panel) == 1:
                self._reflect(int(panel[0]))
            elif len(panel):
                taken = self._triangulate(panel[: len(self.rotated) - self.rank])
                if taken < len(panel):
                    columns = np.concatenate([panel[taken:], columns])
                    width = 2 * taken + 16

    def _reflect(self, column: int) -> None:
        k, normal = self.rank, self.rotated[:, column].copy()
        normal[:k] = 0
        length = math.sqrt(normal @ normal)
        pivot = normal[k] = normal[k] + math.copysign(length, normal[k])
        scale, products = -1 / (length * abs(pivot)), blas.dgemv(1, self.rotated, normal, trans=1)
        blas.dger(scale, normal, products, a=self.rotated, overwrite_a=True)
        self.rotated[k + 1 :, column] = 0
        self.basis.append(column)

    def _triangulate(self, panel: Array) -> int:
        """UpdatableQR a panel, and keep its columns up to the first aliased one."""
        k, width, a = self.rank, len(panel), self.rotated
        # After a drop the panel is nearly triangular, and few rows need turning.
        rows = slice(k, k + max(width, np.flatnonzero(a[k:, panel].any(axis=1))[-1] + 1))
        packed, tau = _qr(a[rows, panel])
        others = np.ones(a.shape[1], bool)
        others[self.basis] = others[panel] = False
        work = 64 * a.shape[1] + 4160
        a[rows, others] = lapack.dormqr("L", "T", packed, tau, a[rows, others], work, True)[0]
        packed *= np.arange(len(packed))[:, None] <= np.arange(width)
        a[rows, panel] = packed
        pivots, taken = np.abs(packed.diagonal()), width
        del packed  # It can be large.

        suspects = np.flatnonzero(pivots <= self.problem.beyond_doubt[panel])
        if len(suspects):
            columns = [*self.basis, *panel]
            triangle, above = a[: k + width, columns], a[: k + width, panel[suspects]]
            above[k + suspects, np.arange(len(suspects))] = 0
            triangle[k + suspects, k + suspects] += pivots[suspects] == 0
            with np.errstate(all="ignore"):  # Columns after the first aliased one are not used.
                made_of = self.problem.noise[columns] @ np.abs(solve_upper(triangle, above))
            failed = suspects[~(pivots[suspects] > self.problem.noise[panel[suspects]] + made_of)]
            taken = max(int(failed[0]), 1) if len(failed) else width
        self.basis += panel[:taken].tolist()
        return taken

    def _held_residuals(self, columns: slice) -> Array:
        held = self.problem.held
        if held is None:
            return self.rotated[:0, columns]
        return np.asarray(held[:, columns] - held[:, self.basis] @ self.coefficients(columns))

    def held_error(self) -> float:
        """The sum of squared errors on the held-out rows."""
        return float((self._held_residuals(slice(-1, None)) ** 2).sum())

    def _outcome(self, rank: int = 0) -> tuple[float, int, float]:
        return self.rss, self.rank + rank, self.held_error()

    def _after_adding(self, term: int) -> tuple[float, int, float]:
        if self.problem.dominant[term]:
            remainder, rank = self.problem.given(term)
            return remainder.fit(self.terms)._outcome(rank)
        twin = self.copy()
        twin.add([term])
        return twin._outcome()

    @np.errstate(all="ignore")
    def additions(self, terms: Array) -> Updates:
        """The outcome of adding each term, without making the change."""
        problem, residuals = self.problem, self.rotated[self.rank :]
        y, rss = residuals[:, -1], self.rss
        squares, first = np.vecdot(residuals.T, residuals.T), problem.firsts[terms]
        free = self.independent(np.arange(len(squares)), np.sqrt(squares))
        free[-1] = False  # It is the target, and the first column of a term that has none.
        is_free, products = free[first], (y @ residuals)[first]
        slopes = np.where(is_free, products / squares[first], 0)
        moves = Updates((rss - slopes * products) * (rss > 0), self.rank + is_free, 0 * slopes)
        if len(held := self._held_residuals(slice(None))):
            errors = held.T[-1] - held.T[first] * slopes[:, None]
            np.vecdot(errors, errors, out=moves.held)

        hard = problem.dominant[terms]
        for index in problem.wide(terms, ~hard):
            columns = problem.terms[terms[index]]
            columns = columns[free[columns]]
            width = len(columns)
            if width >= len(y):
                hard[index] = True
                continue
            packed = _qr(residuals[:, np.append(columns, -1)])[0]
            hard[index] = (np.abs(packed.diagonal()[:-1]) < 1e-4 * problem.norms[columns]).any()
            moves.rss[index] = packed[width, width] ** 2 * (rss > 0)
            moves.rank[index] = self.rank + width
            if len(held) and not hard[index]:
                step = solve_upper(packed[:width, :width], packed[:width, width])
                moves.held[index] = ((held[:, -1] - held[:, columns] @ step) ** 2).sum()
        # Where nearly all of the RSS cancels, only making the move gives its digits.
        for index in (hard | (moves.rss < 1e-5 * rss)).nonzero()[0].tolist():
            moves.rss[index], moves.rank[index], moves.held[index] = self._after_adding(
                terms[index]
            )
        return moves

    def _after_dropping(self, term: int) -> tuple[float, int, float]:
        if self.problem.dominant[term]:
            return self.problem.fit([other for other in self.terms if other != term])._outcome()
        twin = self.copy()
        twin.drop(term)
        return twin._outcome()

    def removals(self, terms: Array) -> Updates:
        """The outcome of dropping each term, without making the change."""
        problem, k = self.problem, self.rank
        hard = problem.dominant[terms]
        basis, is_asked = np.array(self.basis, np.intp), np.zeros(self.rotated.shape[1], bool)
        is_asked[problem.columns(terms[~hard].tolist())] = True
        (places,) = is_asked[basis].nonzero()
        position = np.full(len(is_asked), -1)  # Of each column's row in `inverse`.
        position[basis[places]] = np.arange(len(places))
        inverse = _inverse_rows(self.rotated[:k, basis], places)
        fitted, residual = self.rotated[:k, -1], self.rotated[k:, -1]

        # A row of the inverse is the direction that its column alone gives the model.
        first = position[problem.firsts[terms]]
        single = first >= 0 if problem.is_simple else (problem.widths[terms] == 1) & (first >= 0)
        directions = inverse[first] if len(places) else np.zeros((len(terms), k))
        directions *= (single / np.sqrt(np.vecdot(directions, directions) + ~single))[:, None]
        lost = directions * (directions @ fitted)[:, None]
        rank = k - single
        # An aliased column that leans on the direction would take the leaver's place.
        aliased, leaning, slack = basis[:0], self.rotated[:k, :0], np.zeros(0)
        if self.aliased:
            aliased = np.array(self.aliased, np.intp)
            leaning, slack = self.rotated[:k, aliased], self.tolerance(aliased)
            hard |= (np.abs(directions @ leaning) > slack).any(axis=1)
        for index in problem.wide(terms, ~hard):
            columns = problem.terms[terms[index]]
            rows = position[columns][position[columns] >= 0]
            if len(rows):
                space = lapack.dorgqr(*_qr(inverse[rows].T))[0]
                lost[index], rank[index] = space @ (fitted @ space), k - len(rows)
                leans = np.linalg.norm(space.T @ leaning, axis=0) > slack
                hard[index] = not set(aliased[leans].tolist()) <= set(columns.tolist())

        rss = residual @ residual + np.vecdot(lost, lost)
        if self.rss == 0:
            rss[rss <= self.floor()] = 0
        moves = Updates(rss, rank, np.zeros(len(terms)))
        if problem.held is not None:
            slopes = solve_upper(self.rotated[:k, basis], (fitted - lost).T)
            errors = problem.held[:, -1] - slopes.T @ problem.held[:, basis].T
            np.vecdot(errors, errors, out=moves.held)
        for index in hard.nonzero()[0].tolist():
            moves.rss[index], moves.rank[index], moves.held[index] = self._after_dropping(
                terms[index]
            )
        return moves


def _inverse(triangle: Array) -> Array:
    """It may overwrite the triangle, which can be large."""
    return np.asarray(lapack.dtrtri(triangle, overwrite_c=True)[0]) if len(triangle) else triangle


def _inverse_rows(triangle: Array, rows: Array) -> Array:
    if 3 * len(rows) >= len(triangle):  # The whole inverse takes a third of the work a row.
        return np.asarray(_inverse(triangle)[rows])
    units = np.arange(len(triangle))[:, None] == rows
    return solve_upper(triangle, units.astype(np.float64), transposed=True).T


def solve_upper(triangle: Array, right: Array, *, transposed: bool = False) -> Array:
    """SciPy's `solve_triangular`, without the overhead that shows in a search's inner loop."""
    if not right.size:
        return np.zeros(right.shape)
    solved = blas.dtrsm(1, triangle, right.reshape(len(right), -1), trans_a=transposed)
    return np.asarray(solved).reshape(right.shape)


def _qr(matrix: Array) -> tuple[Array, Array]:
    """Householder QR in LAPACK's packed form. It may overwrite the matrix."""
    packed, tau, _, _ = lapack.dgeqrf(matrix, lwork=64 * matrix.shape[1], overwrite_a=True)
    return packed, tau
