"""Factors of blocks of rows, and pooling them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from polars_fsel.core.numerics import Array


class Fold(NamedTuple):
    n: int
    factor: Array
    """F with FᵀF = XᵀWX over the raw columns."""


def stacked(factors: Sequence[Array], *, rotate: bool = False) -> Array:
    """One factor for the rows of several. `rotate` makes sure that none of it is a row of data."""
    factor = factors[0] if len(factors) == 1 else np.vstack(factors)
    if factor.size and (rotate or len(factor) > factor.shape[1]):
        # On a tall stack, this blocked form of QR is twice as fast as `scipy.linalg.qr`.
        packed: Array = lapack.dgeqrt(min(32, *factor.shape), factor)[0]
        return np.triu(packed[: factor.shape[1]])
    return factor


def merge_folds(a: Mapping[str, Fold], b: Mapping[str, Fold]) -> dict[str, Fold]:
    return {**a, **{k: pool_folds([a[k], fold]) if k in a else fold for k, fold in b.items()}}


def pool_folds(folds: Sequence[Fold]) -> Fold:
    return Fold(sum(fold.n for fold in folds), stacked([fold.factor for fold in folds]))
