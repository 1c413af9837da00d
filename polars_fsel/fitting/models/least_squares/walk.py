"""The compiled core of best-subset search: branch and bound over well-conditioned columns.

A node is a model whose terms are fixed or free. It holds the inverse cross-products and the
coefficients of its free columns, ordered by the cost of dropping them, dearest first. Its i-th
child drops the i-th free term and fixes those before it, so every subset is met once, and the
largest subtrees lack the most useful terms and are the likeliest to be cut.
"""

import copy

import numpy as np

from polars_fsel.core.jit import jit
from polars_fsel.core.numerics import Array

# The fields of a level of the stack. Children from NEXT − 1 down to 0 are still to be visited.
_FREE, _NEXT, _FIXED, _FIXED_TERMS, _TERMS, _TOP, _DROPPED = range(7)
_SLICE = 3_000_000  # Roughly multiplications between returns to Python: a few milliseconds.


class Walk:
    """A depth-first walk of a subtree, which can pause and can give work away."""

    def __init__(
        self,
        inverse: Array,
        slopes: Array,
        term_of: Array,
        takes: Array,
        rss: float,
        eigenvalue: float,
        fixed: tuple[int, int],
        sizes: tuple[int, int],
    ) -> None:
        """`takes[t, u]` says that dropping term t drops u.

        `eigenvalue` is the least of the free columns' correlations; `fixed` counts columns and
        terms; and `sizes` are the limits on terms.
        """
        m, terms = len(slopes), len(takes)
        self._takes, self._sizes = takes, sizes
        self._simple = m == terms == np.count_nonzero(takes)
        self._eigenvalue = eigenvalue * self._simple
        self._allocate(m, terms + 1)
        costs = np.where(takes[term_of][:, term_of], slopes**2 / inverse.diagonal(), 0).max(axis=1)
        order = np.lexsort((term_of, -costs))
        self._inverse[0], self._slopes[0] = inverse[np.ix_(order, order)], slopes[order]
        self._costs[0], self._term_of[0], self._rss[0] = costs[order], term_of[order], rss
        self._state[0] = m, m, *fixed, fixed[1] + terms, fixed[0] + m - 1, 0
        self.level = 0

    def _allocate(self, m: int, levels: int) -> None:
        self._inverse = np.empty((levels + 1, m, m))  # The last level is scratch.
        self._slopes, self._costs = np.empty((2, levels + 1, m))
        self._term_of = np.empty((levels + 1, m), np.int64)
        self._state, self._rss = np.zeros((levels, 7), np.int64), np.empty(levels)

    def advance(self, limits: Array) -> Array | None:
        """Walk on for a while. Returns the terms that a model under `limits[its rank]` lacks."""
        self.level, found = _walk(
            self._inverse,
            self._slopes,
            self._costs,
            self._term_of,
            self._state,
            self._rss,
            self._takes,
            self._simple,
            self._eigenvalue,
            limits,
            *self._sizes,
            self.level,
        )
        dropped = self._state[: found + 1, _DROPPED]
        return np.asarray(self._takes[dropped].any(axis=0)) if found >= 0 else None

    def split(self) -> "Walk | None":
        """Give away the unvisited children of the highest node that has any."""
        waiting = np.flatnonzero(self._state[: max(self.level, 0), _NEXT])
        if not len(waiting):
            return None
        level, twin = int(waiting[0]), copy.copy(self)
        twin._allocate(self._slopes.shape[1], len(self._state))
        for name in ("_inverse", "_slopes", "_costs", "_term_of", "_rss"):
            getattr(twin, name)[level] = getattr(self, name)[level]
        twin._state[:], twin.level = self._state, level
        self._state[level, _NEXT] = 0
        return twin


@jit
def _walk(
    inverse: Array,
    slopes: Array,
    costs: Array,
    term_of: Array,
    state: Array,
    rss: Array,
    takes: Array,
    simple: bool,
    eigenvalue: float,
    limits: Array,
    least: int,
    most: int,
    level: int,
) -> tuple[int, int]:
    """Returns the level to resume from (−1 when done), and the level of a find (−1 if none)."""
    width, scratch = slopes.shape[1], len(state)
    order = np.empty(width, np.uint64)
    ratio, slope, cost = np.empty(width), np.empty(width), np.empty(width)
    row = np.empty(width)
    work = 0
    while level >= 0 and work < _SLICE:
        m, i = state[level, _FREE], state[level, _NEXT] - 1
        if i < 0:
            level -= 1
            continue
        term, before = term_of[level, i], i
        if not simple:
            while i > 0 and term_of[level, i - 1] == term:
                i -= 1
            before = 0
            for j in range(i):
                before += term_of[level, j] != term_of[level, j + 1]
        state[level, _NEXT] = i
        fixed, top = state[level, _FIXED] + i, state[level, _TOP]
        fixed_terms = state[level, _FIXED_TERMS] + before
        bound, hopeful = rss[level] + costs[level, i], False
        for size in range(fixed, top + 1):
            if bound <= limits[size]:
                hopeful = True
                break
        work += 10
        if not hopeful or fixed_terms > most:
            continue

        # A drop of several columns eliminates all but the last of them in the scratch level.
        source, pivot, end, terms, r = level, i, m, state[level, _TERMS] - 1, rss[level]
        if not simple:
            gone = 0
            for j in range(i, m):
                if takes[term, term_of[level, j]]:
                    order[gone] = j
                    gone += 1
                    terms -= j > i and term_of[level, j] != term_of[level, j - 1]
            if gone > 1:
                source, pivot, end = scratch, gone - 1, gone
                for j in range(i, m):
                    if not takes[term, term_of[level, j]]:
                        order[end] = j
                        end += 1
                for a in range(end):
                    slopes[source, a] = slopes[level, order[a]]
                    term_of[source, a] = term_of[level, order[a]]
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
                    if takes[term_of[source, pivot + 1 + a], term_of[source, pivot + 1 + b]]:
                        cost[a] = max(cost[a], cost[b])
        state[level, _DROPPED] = term
        found = level if r <= limits[fixed + free] and least <= terms <= most else -1

        sorted_cost, sorted_term = costs[level + 1], term_of[level + 1]
        for a in range(free):
            b, c, t = a, cost[a], term_of[source, pivot + 1 + a]
            while b > 0 and (
                sorted_cost[b - 1] < c or (sorted_cost[b - 1] == c and sorted_term[b - 1] > t)
            ):
                sorted_cost[b], sorted_term[b] = sorted_cost[b - 1], sorted_term[b - 1]
                order[b] = order[b - 1]
                b -= 1
            sorted_cost[b], sorted_term[b], order[b] = c, t, a
        # Keeping only j of the free columns drops one at least as dear as the j-th, and costs at
        # least the eigenvalue times the sum of the costs from there on.
        kept, together = free - 1, 0.0
        while kept >= 0:
            together += eigenvalue * sorted_cost[kept]
            if fixed + kept <= top and r + max(sorted_cost[kept], together) <= limits[fixed + kept]:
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
            state[level, _FREE] = state[level, _NEXT] = free
            state[level, _FIXED], state[level, _FIXED_TERMS] = fixed, fixed_terms
            state[level, _TERMS], state[level, _TOP], rss[level] = terms, fixed + kept, r
            work += free * free
        if found >= 0:
            return level, found
    return level, -1
