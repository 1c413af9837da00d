"""From sums of products to a factor that is as accurate as QR on the rows.

Squaring the columns squares their condition number. When the Cholesky factor shows that this
cost digits, the rows are read again through its inverse, which leaves nearly orthonormal columns
whose products lose nothing (shifted CholeskyQR2: Fukaya and others, 2020). Columns with a level
in them stay sparse: an indicator is left as it is, since its sums are counts, and the numbers
within a level are only made orthogonal there.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse as sp
from scipy.linalg import lapack

from polars_fsel.core.numerics import Array
from polars_fsel.stats.products.folds import Fold
from polars_fsel.stats.products.gram import Gram
from polars_fsel.stats.products.preconditioner import Preconditioner
from polars_fsel.stats.products.terms import ONE, Key
from polars_fsel.stats.qr import solve_upper

_MAX_INFLATION = 1e5  # The most that one pass may magnify rounding by.
_SHORTEST = 1e-2


def factor_blocks(
    gram: Gram, cell_of: Callable[[Key], Key], rescan: Callable[[Preconditioner], Gram]
) -> dict[str, Fold]:
    """For each block, its rows and F with FᵀF = XᵀX. It uses up the matrices, which can be large.

    `cell_of` gives the indicator of a column's levels.
    """
    keys, labels = list(gram.index), list(gram.counts)
    if not labels:
        return {}
    total = np.asarray(
        gram.matrix(labels[0]) if len(labels) == 1 else sum(map(gram.matrix, labels))
    )
    cells, squares = [gram.index[cell_of(key)] for key in keys], total.diagonal()
    # Three tiers: levels' indicators, numbers within a level, and numbers that span all rows.
    indicators = [i for i, cell in enumerate(cells) if cell == i]
    within = [i for i, cell in enumerate(cells) if cell != i and keys[cell] != ONE]
    dense = [i for i, cell in enumerate(cells) if cell != i and keys[cell] == ONE and squares[i]]
    sparse = indicators + within
    change = _change_of_basis(total, sparse, dense) if dense else None
    if change is None:
        del total, squares
        return {label: Fold(gram.counts[label], _pivoted(gram.pop(label))[0]) for label in labels}

    (slopes, triangle), (local, undo) = change, _within_cells(total, sparse, cells)
    del total, squares
    numbered = [{keys[i]: place for place, i in enumerate(side)} for side in (sparse, dense)]
    absent = {label: gram.pop(label).diagonal() == 0 for label in labels}
    gram = rescan(Preconditioner(numbered[0], numbered[1], slopes, triangle, local))
    refined = {}
    for label in labels:
        norms = np.sqrt(gram.matrix(label).diagonal())
        # Within a level, a column should now be as long as the indicator; far less is rounding.
        norms[within] = np.maximum(norms, norms[cells])[within]
        # The dense columns now have a length of about 1, unless they are mostly rounding. Scaled
        # up, such a one would be an early pivot, and spread its error to the others.
        norms[dense] = np.maximum(norms[dense], _SHORTEST)
        factor = _in_tiers(gram.pop(label), norms, [indicators, within, dense])
        factor[:, within] = factor[:, sparse] @ undo[:, len(indicators) :]
        factor[:, dense] = factor[:, dense] @ triangle + factor[:, sparse] @ slopes
        factor[:, absent[label]] = 0  # Exactly, where undoing the change leaves rounding.
        refined[label] = Fold(gram.counts[label], factor)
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


def _eliminate(
    gram: Array, first: list[int], rest: list[int], norms: Array | None = None
) -> tuple[Array, Array, Array]:
    """`_pivoted` on the `first` columns, and then the `rest` in the rows of that factor."""
    factor, basis = _pivoted(gram[np.ix_(first, first)], norms)
    mixed = gram[np.ix_([first[i] for i in basis], rest)]
    return factor, basis, solve_upper(factor[:, basis], mixed, transposed=True)


def _in_tiers(gram: Array, norms: Array, tiers: Sequence[list[int]]) -> Array:
    """A factor whose pivots come from each tier of columns in turn.

    A column that depends exactly on its own tier then has exact zeros below it. Otherwise its
    rounding, divided by a later small pivot, would pass for a dimension of its own.
    """
    rest, blocks = [i for tier in tiers for i in tier], []
    for tier in tiers:
        rest = rest[len(tier) :]
        own, _, explained = _eliminate(gram, tier, rest, norms[tier])
        block = np.zeros((len(own), len(gram)))
        block[:, tier], block[:, rest] = own, explained
        gram[np.ix_(rest, rest)] -= explained.T @ explained
        blocks.append(block)
    return np.vstack(blocks)


def _change_of_basis(
    gram: Array, sparse: list[int], dense: list[int]
) -> tuple[Array, Array] | None:
    """A `Preconditioner`'s slopes and triangle; None if one pass has kept the digits."""
    factor, basis, explained = _eliminate(gram, sparse, dense)
    norms = np.sqrt(gram.diagonal()[dense])
    rest = (gram[np.ix_(dense, dense)] - explained.T @ explained) / np.outer(norms, norms)

    shift, failed = 1e-14, True
    while failed:
        shift *= 10
        root, failed = lapack.dpotrf(rest + shift * np.eye(len(dense)))
    if (lapack.dtrtri(root)[0] ** 2).sum(axis=1).max() <= _MAX_INFLATION:
        return None
    slopes = np.zeros((len(sparse), len(dense)))
    slopes[basis] = solve_upper(factor[:, basis], explained)
    return slopes, root * norms


def _within_cells(
    gram: Array, sparse: list[int], cells: list[int]
) -> tuple[sp.csr_array, sp.csr_array]:
    """The map that makes a cell's columns orthogonal and keeps its indicator, and its inverse."""
    members: dict[int, list[int]] = {}
    for place, column in enumerate(sparse):  # Indicators come first.
        members.setdefault(cells[column], []).append(place)
    order, maps, inverses = [], [], []
    for places in members.values():
        own = gram[np.ix_(*[[sparse[place] for place in places]] * 2)]
        norms = np.sqrt(own.diagonal() + (own.diagonal() == 0))
        own = own / np.outer(norms, norms) + 1e-13 * np.eye(len(own))
        own[0, 0] = 1 + 1e-12  # So that the indicator is the first pivot.
        # With pivoting, multiplying by the inverse is as stable as solving.
        packed, pivots, rank, _ = lapack.dpstrf(own, tol=0)
        packed[rank:] = 1e-7 * np.eye(len(own))[rank:]
        triangle = np.triu(packed) * norms[pivots - 1]
        triangle /= triangle[0, 0]
        order += [places[pivot - 1] for pivot in pivots]
        maps.append(lapack.dtrtri(triangle)[0])
        inverses.append(triangle)
    back = np.argsort(order)
    local, undo = (
        sp.csr_array(sp.block_diag([*map(sp.coo_array, b)]))[back][:, back]
        for b in (maps, inverses)
    )
    return local, undo
