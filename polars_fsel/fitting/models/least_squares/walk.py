"""The compiled core of best-subset search: branch and bound over well-conditioned columns.

A node is a model whose terms are fixed or free. It holds the inverse cross-products and the
coefficients of its free columns, ordered by the cost of dropping them, dearest first. Its i-th
child drops the i-th free term and fixes those before it, so every subset is met once, and the
largest subtrees lack the most useful terms and are the likeliest to be cut.

Dropping terms bounds a node's smallest models poorly. So the walk also keeps a Cholesky factor of
the fixed columns, which gives the RSS of those alone, and with any one more.
"""

import copy
from typing import NamedTuple

import numpy as np

from polars_fsel.core.jit import jit
from polars_fsel.core.numerics import EPSILON, Array
from polars_fsel.stats.qr import UpdatableQR

# The fields of a level of the stack. Children from NEXT − 1 down to 0 are still to be visited.
_FREE, _NEXT, _FIXED, _FIXED_TERMS, _TERMS, _TOP, _DROPPED, _FACTORED = range(8)
# The fields of the factor, for each number of fixed columns. The target is the last column.
_ROW, _SQUARES, _WITH_TARGET = range(3)
_SLICE = 3_000_000  # Roughly multiplications between returns to Python: a few milliseconds.
_FINDS = 256  # The most models gathered between returns. Python fits only the best of them.


class Finds(NamedTuple):
    """Models, best first."""

    rss: Array
    rank: Array
    has: Array
    """By (model, term)."""


class Walk:
    """A depth-first walk of a subtree, which can pause and can give work away."""

    def __init__(
        self,
        whole: UpdatableQR,
        term_of: Array,
        takes: Array,
        fixed: tuple[int, int],
        sizes: tuple[int, int],
    ) -> None:
        """`whole` fits all the free columns, and `term_of` gives their terms, in ascending order.

        `takes[t, u]` says that dropping term t drops u. `fixed` counts columns and terms, and
        `sizes` are the limits on terms.
        """
        root, slopes, problem = whole.inverse(), whole.coefficients(), whole.problem
        m, terms, inverse = len(slopes), len(takes), root @ root.T
        self._term_of, self._takes, self._sizes = term_of, takes, sizes
        self._simple = m == terms == np.count_nonzero(takes)
        # The least eigenvalue of the columns' correlations.
        eigenvalue = np.linalg.svd(whole.triangle() / problem.norms[:-1], compute_uv=False)[-1] ** 2
        self._eigenvalue = float(eigenvalue * self._simple)

        self._gram = problem.matrix.T @ problem.matrix
        self._factor = np.empty((m + 1, 3, m + 1))
        self._factor[0, _SQUARES] = self._gram.diagonal()
        self._factor[0, _WITH_TARGET] = self._gram[-1]
        # The most that rounding in the factor can add to an RSS.
        self._rounding = float(4 * (m + 1) ** 2 * EPSILON * self._gram[-1, -1] / eigenvalue)

        self._allocate(m, terms + 1)
        costs = np.where(takes[term_of][:, term_of], slopes**2 / inverse.diagonal(), 0).max(axis=1)
        order = np.argsort(-costs, kind="stable")
        self._inverse[0], self._slopes[0] = inverse[np.ix_(order, order)], slopes[order]
        self._costs[0], self._columns[0], self._rss[0] = costs[order], order, whole.rss
        self._state[0] = m, m, *fixed, fixed[1] + terms, fixed[0] + m - 1, 0, 0
        self.level = 0

    def _allocate(self, m: int, levels: int) -> None:
        self._inverse = np.empty((levels + 1, m, m))  # The last level is scratch.
        self._slopes, self._costs = np.empty((2, levels + 1, m))
        self._columns = np.empty((levels + 1, m), np.int64)
        self._state, self._rss = np.zeros((levels, 8), np.int64), np.empty(levels)

    def advance(self, limits: Array) -> Finds:
        """Walk on for a while. Returns the models that are under `limits[their rank]`."""
        finds = Finds(
            np.empty(_FINDS), np.empty(_FINDS, np.int64), np.ones((_FINDS, len(self._takes)), bool)
        )
        self.level, count = _walk(
            self._inverse,
            self._slopes,
            self._costs,
            self._columns,
            self._state,
            self._rss,
            self._gram,
            self._factor,
            self._rounding,
            self._term_of,
            self._takes,
            self._simple,
            self._eigenvalue,
            limits,
            *self._sizes,
            self.level,
            *finds,
        )
        order = np.argsort(finds.rss[:count])
        return Finds(*(field[order] for field in finds))

    def split(self) -> Walk | None:
        """Give away the unvisited children of the highest node that has any."""
        waiting = np.flatnonzero(self._state[: max(self.level, 0), _NEXT])
        if not len(waiting):
            return None
        level, twin = int(waiting[0]), copy.copy(self)
        twin._allocate(self._slopes.shape[1], len(self._state))
        for name in ("_inverse", "_slopes", "_costs", "_columns", "_rss"):
            getattr(twin, name)[level] = getattr(self, name)[level]
        twin._state[:], twin._factor, twin.level = self._state, self._factor.copy(), level
        self._state[level, _NEXT] = 0
        return twin


@jit
def _fix(gram: Array, factor: Array, depth: int, column: int) -> None:
    """Extend the factor of `depth` columns by one."""
    width = np.uint64(len(gram))
    for j in range(width):
        factor[depth, _ROW, j] = gram[column, j]
    for earlier in range(depth):
        own = factor[earlier, _ROW, column]
        for j in range(width):
            factor[depth, _ROW, j] -= own * factor[earlier, _ROW, j]
    scale = 1 / np.sqrt(factor[depth, _ROW, column])
    target = factor[depth, _ROW, -1] * scale
    for j in range(width):
        value = factor[depth, _ROW, j] = factor[depth, _ROW, j] * scale
        factor[depth + 1, _SQUARES, j] = factor[depth, _SQUARES, j] - value * value
        factor[depth + 1, _WITH_TARGET, j] = factor[depth, _WITH_TARGET, j] - value * target


@jit
def _may_gain(factor: Array, columns: Array, gain: float) -> bool:
    """Whether adding any one of the columns to the fixed ones could lower the RSS by so much."""
    may = False
    for column in columns:
        product = factor[_WITH_TARGET, np.uint64(column)]
        may |= not product * product < gain * factor[_SQUARES, np.uint64(column)]
    return may


@jit
def _walk(
    inverse: Array,
    slopes: Array,
    costs: Array,
    columns: Array,
    state: Array,
    rss: Array,
    gram: Array,
    factor: Array,
    rounding: float,
    term_of: Array,
    takes: Array,
    simple: bool,
    eigenvalue: float,
    limits: Array,
    least: int,
    most: int,
    level: int,
    found_rss: Array,
    found_rank: Array,
    found_has: Array,
) -> tuple[int, int]:
    """Returns the level to resume from (−1 when done), and how many models it found."""
    width, scratch = slopes.shape[1], len(state)
    order = np.empty(width, np.uint64)
    ratio, slope, cost = np.empty(width), np.empty(width), np.empty(width)
    row = np.empty(width)
    work = found = 0
    while level >= 0 and work < _SLICE and found < _FINDS:
        m, i = state[level, _FREE], state[level, _NEXT] - 1
        if i < 0:
            level -= 1
            continue
        term, before = term_of[columns[level, i]], i
        if not simple:
            while i > 0 and term_of[columns[level, i - 1]] == term:
                i -= 1
            before = 0
            for j in range(i):
                before += term_of[columns[level, j]] != term_of[columns[level, j + 1]]
        state[level, _NEXT] = i
        fixed, top = state[level, _FIXED] + i, state[level, _TOP]
        fixed_terms = state[level, _FIXED_TERMS] + before
        bound = rss[level] + costs[level, i]
        if fixed_terms == most:
            top = min(top, fixed)
        while top >= fixed and not bound <= limits[top]:
            top -= 1
        work += 10
        if top < fixed or fixed_terms > most:
            continue

        # Later children fix fewer of the same columns, so the first one factors for them all.
        depth = fixed - state[0, _FIXED]
        if not state[level, _FACTORED]:
            for j in range(i):
                _fix(gram, factor, depth - i + j, columns[level, j])
            state[level, _FACTORED] = True
            work += i * depth * width // 4
        # By the number of free columns that a model keeps, 0 or 1: whether any could do.
        alone = factor[depth, _SQUARES, -1] - rounding
        may_do = (
            not alone > limits[fixed],
            top > fixed
            and _may_gain(factor[depth], columns[level, i + 1 : m], alone - limits[fixed + 1]),
        )
        if top < fixed + 2 and not (may_do[0] or may_do[1]):
            continue

        # A drop of several columns eliminates all but the last of them in the scratch level.
        source, pivot, end, terms, r = level, i, m, state[level, _TERMS] - 1, rss[level]
        if not simple:
            gone = 0
            for j in range(i, m):
                if takes[term, term_of[columns[level, j]]]:
                    order[gone] = j
                    gone += 1
                    terms -= j > i and term_of[columns[level, j]] != term_of[columns[level, j - 1]]
            if gone > 1:
                source, pivot, end = scratch, gone - 1, gone
                for j in range(i, m):
                    if not takes[term, term_of[columns[level, j]]]:
                        order[end] = j
                        end += 1
                for a in range(end):
                    slopes[source, a] = slopes[level, order[a]]
                    columns[source, a] = columns[level, order[a]]
                    for b in range(end):
                        inverse[source, a, b] = inverse[level, order[a], order[b]]
                for p in range(pivot):
                    r += slopes[source, p] ** 2 / inverse[source, p, p]
                    for a in range(p + 1, end):
                        g = inverse[source, p, a] / inverse[source, p, p]
                        slopes[source, a] -= g * slopes[source, p]
                        for b in range(p + 1, end):
                            inverse[source, a, b] -= g * inverse[source, p, b]
                work += gone * end * end

        # The child's costs take O(m). Most children are cut on them, before their O(m²) matrix.
        reciprocal, leaving = 1 / inverse[source, pivot, pivot], slopes[source, pivot]
        r += leaving * leaving * reciprocal
        first = np.uint64(pivot + 1)
        free = end - pivot - 1
        for a in range(np.uint64(free)):
            c = inverse[source, pivot, first + a]
            ratio[a] = c * reciprocal
            slope[a] = slopes[source, first + a] - ratio[a] * leaving
            cost[a] = slope[a] ** 2 / (inverse[source, first + a, first + a] - ratio[a] * c)
        if not simple:  # A term costs at least as much as any column that leaves with it.
            for a in range(free):
                for b in range(free):
                    if takes[
                        term_of[columns[source, pivot + 1 + a]],
                        term_of[columns[source, pivot + 1 + b]],
                    ]:
                        cost[a] = max(cost[a], cost[b])
        state[level, _DROPPED] = term
        if r <= limits[fixed + free] and least <= terms <= most:
            found_rss[found], found_rank[found] = r, fixed + free
            for above in range(level + 1):
                for other in range(len(takes)):
                    found_has[found, other] &= not takes[state[above, _DROPPED], other]
            found += 1

        sorted_cost, sorted_column = costs[level + 1], columns[level + 1]
        for a in range(free):
            b, c, t = a, cost[a], columns[source, pivot + 1 + a]
            while b > 0 and (
                sorted_cost[b - 1] < c or (sorted_cost[b - 1] == c and sorted_column[b - 1] > t)
            ):
                sorted_cost[b], sorted_column[b] = sorted_cost[b - 1], sorted_column[b - 1]
                order[b] = order[b - 1]
                b -= 1
            sorted_cost[b], sorted_column[b], order[b] = c, t, a
        # Keeping only j of the free columns drops one at least as dear as the j-th, and costs at
        # least the eigenvalue times the sum of the costs from there on.
        kept, together = free - 1, 0.0
        while kept >= 0:
            together += eigenvalue * sorted_cost[kept]
            is_open = fixed + kept <= top and (kept > 1 or may_do[kept])
            if is_open and r + max(sorted_cost[kept], together) <= limits[fixed + kept]:
                break
            kept -= 1
        work += 10 * free
        if kept >= 0 and terms > least:
            level += 1
            for a in range(np.uint64(free)):
                slopes[level, a], row[a] = slope[order[a]], inverse[source, pivot, first + order[a]]
            for a in range(np.uint64(free)):
                g, old = ratio[order[a]], first + order[a]
                for b in range(a + np.uint64(1)):
                    value = inverse[source, old, first + order[b]] - g * row[b]
                    inverse[level, a, b] = inverse[level, b, a] = value
            state[level, _FREE], state[level, _FACTORED] = free, False
            state[level, _NEXT] = kept + 1 if simple else free
            state[level, _FIXED], state[level, _FIXED_TERMS] = fixed, fixed_terms
            state[level, _TERMS], state[level, _TOP], rss[level] = terms, fixed + kept, r
            work += free * free
    return level, found
