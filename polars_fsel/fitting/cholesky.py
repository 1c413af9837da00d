"""From sums of products to a factor that is as accurate as QR on the rows.

Squaring the columns squares their condition number. When the Cholesky factor shows that this
cost digits, the rows are read again through its inverse, which leaves nearly orthonormal columns
whose products lose nothing (shifted CholeskyQR2: Fukaya and others, 2020). Indicator columns
are left as they are, and so stay sparse: their sums are counts, and exact.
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
    sums: Sums, is_dense: Callable[[Key], bool], rescan: Callable[[Sums, Preconditioner], None]
) -> dict[str, Array]:
    """For each fold, F with FᵀF = XᵀX."""
    keys, labels = list(sums.index), list(sums.n)
    if not labels:
        return {}
    total = sums.gram(labels[0]) if len(labels) == 1 else sum(map(sums.gram, labels))
    squares = np.asarray(total).diagonal()
    for position in np.flatnonzero(~np.isfinite(squares)):
        raise infinite(":".join(name for name, _ in keys[position]))
    live = np.flatnonzero(squares).tolist()
    dense = [i for i in live if keys[i] != ONE and is_dense(keys[i])]
    indicators = sorted(
        set(range(len(keys))) - {i for i, k in enumerate(keys) if k and is_dense(k)}
    )
    preconditioner = _preconditioner(np.asarray(total), keys, indicators, dense) if dense else None
    del total, squares
    if preconditioner is None:
        return {label: _pivoted(sums.pop(label))[0] for label in labels}

    absent = {label: sums.gram(label).diagonal() == 0 for label in labels}
    sums.clear()
    rescan(sums, preconditioner)
    refined = {label: _pivoted(sums.pop(label))[0] for label in labels}
    for label, factor in refined.items():
        factor[:, dense] = (
            factor[:, dense] @ preconditioner.triangle
            + factor[:, indicators] @ preconditioner.slopes
        )
        factor[:, absent[label]] = 0  # Exactly, where undoing the change leaves rounding.
    return refined


def _pivoted(gram: Array) -> tuple[Array, Array]:
    """A factor with one row for each dimension that the columns span, and the pivots' columns.

    It overwrites the matrix, which can be large.
    """
    size, norms = len(gram), np.sqrt(gram.diagonal())
    scale = np.divide(1, norms, out=np.zeros(size), where=norms > 0)
    gram *= scale
    gram *= scale[:, None]
    tolerance = 1e-12 * max(1, size / 100)
    packed, pivots, rank, _ = lapack.dpstrf(gram.T, tol=tolerance, overwrite_a=True)
    factor = np.zeros((rank, size), order="F")
    for place, column in enumerate((pivots - 1).tolist()):
        rows = min(place + 1, rank)
        np.multiply(packed[:rows, place], norms[column], out=factor[:rows, column])
    return factor, pivots[:rank] - 1


def _preconditioner(
    gram: Array, keys: Sequence[Key], indicators: list[int], dense: list[int]
) -> Preconditioner | None:
    """None if one pass has kept the digits."""
    factor, basis = _pivoted(gram[np.ix_(indicators, indicators)])
    triangle, mixed = factor[:, basis], gram[np.ix_([indicators[i] for i in basis], dense)]
    explained = solve_upper(triangle, mixed, transposed=True)
    norms = np.sqrt(gram.diagonal()[dense])
    rest = (gram[np.ix_(dense, dense)] - explained.T @ explained) / np.outer(norms, norms)

    shift, failed = 1e-14, True
    while failed:
        shift *= 10
        root, failed = lapack.dpotrf(rest + shift * np.eye(len(dense)))
    if (lapack.dtrtri(root)[0] ** 2).sum(axis=1).max() <= _MAX_INFLATION:
        return None
    slopes = np.zeros((len(indicators), len(dense)))
    slopes[basis] = solve_upper(triangle, explained)
    numbered = ({keys[i]: place for place, i in enumerate(side)} for side in (indicators, dense))
    return Preconditioner(next(numbered), next(numbered), slopes, root * norms)
