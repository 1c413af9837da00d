"""From sums of products to a factor that is as accurate as QR on the rows.

Squaring the columns squares their condition number. When the Cholesky factor shows that this
cost digits, the rows are read again through its inverse, which leaves nearly orthonormal columns
whose products lose nothing (shifted CholeskyQR2: Fukaya and others, 2020). Columns with a level
in them stay sparse: an indicator is left as it is, since its sums are counts, and a number within
a level is only centred there.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import lapack

from polars_fsel.fitting.gram import Preconditioner, Sums
from polars_fsel.fitting.search.factor import solve_upper
from polars_fsel.fitting.terms import ONE, Key
from polars_fsel.numerics import Array
from polars_fsel.source import infinite

_MAX_INFLATION = 1e5  # The most that one pass may magnify rounding by.


def factors(
    sums: Sums, cell_of: Callable[[Key], Key], rescan: Callable[[Sums, Preconditioner], None]
) -> dict[str, Array]:
    """For each fold, F with FᵀF = XᵀX. `cell_of` gives the indicator of a column's levels."""
    keys, labels = list(sums.index), list(sums.n)
    if not labels:
        return {}
    total = np.asarray(sums.gram(labels[0]) if len(labels) == 1 else sum(map(sums.gram, labels)))
    for position in np.flatnonzero(~np.isfinite(total.diagonal())):
        raise infinite(":".join(name for name, _ in keys[position]))
    cells = [sums.index[cell_of(key)] for key in keys]
    squares = total.diagonal()
    indicators = [i for i, cell in enumerate(cells) if cell == i]
    within = [i for i, cell in enumerate(cells) if cell != i and keys[cell] != ONE]
    dense = [i for i, cell in enumerate(cells) if cell != i and keys[cell] == ONE and squares[i]]
    sparse, homes = indicators + within, [cells[i] for i in within]
    means = total[within, homes] / squares[homes].clip(np.finfo(float).tiny)
    change = _change_of_basis(total, sparse, dense) if dense else None
    del total, squares
    if change is None:
        return {label: _pivoted(sums.pop(label))[0] for label in labels}

    slopes, triangle = change
    numbered = [{keys[i]: place for place, i in enumerate(side)} for side in (sparse, dense)]
    centres = {keys[i]: (keys[cells[i]], mean) for i, mean in zip(within, means, strict=True)}
    absent = {label: sums.gram(label).diagonal() == 0 for label in labels}
    sums.clear()
    rescan(sums, Preconditioner(numbered[0], numbered[1], slopes, triangle, centres))
    refined = {label: _in_tiers(sums.pop(label), [indicators, within, dense]) for label in labels}
    for label, factor in refined.items():
        factor[:, within] += factor[:, homes] * means
        factor[:, dense] = factor[:, dense] @ triangle + factor[:, sparse] @ slopes
        factor[:, absent[label]] = 0  # Exactly, where undoing the change leaves rounding.
    return refined


def _pivoted(gram: Array, norms: Array | None = None) -> tuple[Array, Array]:
    """A factor with one row for each dimension that the columns span, and the pivots' columns.

    Rounding is judged against `norms`, by default the columns' own. It overwrites the matrix,
    which can be large.
    """
    size, norms = len(gram), np.sqrt(gram.diagonal()) if norms is None else norms
    scale = np.divide(1, norms, out=np.zeros(size), where=norms > 0)
    gram *= scale
    gram *= scale[:, None]
    tolerance = 1e-12 * max(1, size / 100)
    if not gram.diagonal().max(initial=0) > tolerance:  # LAPACK always takes the first pivot.
        return np.zeros((0, size)), np.zeros(0, np.intp)
    packed, pivots, rank, _ = lapack.dpstrf(gram.T, tol=tolerance, overwrite_a=True)
    factor = np.zeros((rank, size), order="F")
    for place, column in enumerate((pivots - 1).tolist()):
        rows = min(place + 1, rank)
        np.multiply(packed[:rows, place], norms[column], out=factor[:rows, column])
    return factor, pivots[:rank] - 1


def _in_tiers(gram: Array, tiers: Sequence[list[int]]) -> Array:
    """A factor whose pivots come from each tier of columns in turn.

    A column that depends exactly on its own tier then has exact zeros below it. Otherwise its
    rounding, divided by a later small pivot, would pass for a dimension of its own.
    """
    norms, rest, blocks = np.sqrt(gram.diagonal()), [i for tier in tiers for i in tier], []
    for tier in tiers:
        rest = rest[len(tier) :]
        own, basis = _pivoted(gram[np.ix_(tier, tier)], norms[tier])
        block = np.zeros((len(own), len(gram)))
        mixed = gram[np.ix_([tier[i] for i in basis], rest)]
        explained = solve_upper(own[:, basis], mixed, transposed=True)
        block[:, tier], block[:, rest] = own, explained
        gram[np.ix_(rest, rest)] -= explained.T @ explained
        blocks.append(block)
    return np.vstack(blocks)


def _change_of_basis(
    gram: Array, sparse: list[int], dense: list[int]
) -> tuple[Array, Array] | None:
    """A `Preconditioner`'s slopes and triangle; None if one pass has kept the digits."""
    factor, basis = _pivoted(gram[np.ix_(sparse, sparse)])
    triangle, mixed = factor[:, basis], gram[np.ix_([sparse[i] for i in basis], dense)]
    explained = solve_upper(triangle, mixed, transposed=True)
    norms = np.sqrt(gram.diagonal()[dense])
    rest = (gram[np.ix_(dense, dense)] - explained.T @ explained) / np.outer(norms, norms)

    shift, failed = 1e-14, True
    while failed:
        shift *= 10
        root, failed = lapack.dpotrf(rest + shift * np.eye(len(dense)))
    if (lapack.dtrtri(root)[0] ** 2).sum(axis=1).max() <= _MAX_INFLATION:
        return None
    slopes = np.zeros((len(sparse), len(dense)))
    slopes[basis] = solve_upper(triangle, explained)
    return slopes, root * norms
