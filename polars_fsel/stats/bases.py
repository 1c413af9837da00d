"""A few orthonormal columns that stand for a feature, whatever its kind, shape or outliers."""

from typing import NamedTuple

import numpy as np
from scipy import special

from polars_fsel.core.numerics import Array

_DEGREE = 4
_TAIL = 0.02  # Normal scores stop at this quantile, or a few rows would get a column of their own.
_MOST_LEVELS = 64
_LEAST_ROWS = 5  # of a level with a column of its own
_BEYOND_DOUBT = 1e-4  # The most chance that any level of a noise column stands out.


class Basis(NamedTuple):
    columns: Array
    """By (column, row). They are centred."""
    plain: int
    """How many of them are not bends: a number's line and flag, or all of a categorical's."""


def basis_width(levels: int | None) -> int:
    """The most columns that a categorical, or with None a number, can get."""
    return _DEGREE + 1 if levels is None else min(levels, _MOST_LEVELS)


def level_basis(
    codes: Array, responses: Array | None = None, least_rows: int = _LEAST_ROWS
) -> Basis:
    """Levels that stand out in the responses get a column, then common ones. The rest pool."""
    counts = np.bincount(codes)
    common = np.argsort(-counts, kind="stable")
    if responses is not None and len(counts) > _MOST_LEVELS:
        common = np.lexsort((-counts, -_evidence(codes, counts, responses)))
    common = common[counts[common] >= max(min(least_rows, len(codes) // 10), 1)][:_MOST_LEVELS]
    common = common[: len(common) - (counts[common].sum() == len(codes))]
    shares = counts[common] / len(codes)
    root = np.linalg.cholesky(len(codes) * (np.diag(shares) - np.outer(shares, shares)))
    by_level = np.linalg.solve(root, (np.arange(len(counts)) == common[:, None]) - shares[:, None])
    return Basis(by_level[:, codes], len(common))


def _evidence(codes: Array, counts: Array, responses: Array) -> Array:
    """For each level, −ln p of its sum of an orthonormal response; 0 unless that is beyond doubt.

    Bernstein's bound holds for any distribution. So noise all but never picks its own columns,
    which would flatter it in the tests that follow.
    """
    evidence = np.zeros(len(counts))
    for response in responses:
        sums = np.abs(np.bincount(codes, response))
        variance = counts / len(codes) + np.abs(response).max() * sums / 3
        evidence = np.fmax(evidence, sums**2 / (2 * variance).clip(1e-300))
    tries = 2 * len(counts) * len(responses)
    return np.where(evidence > np.log(tries / _BEYOND_DOUBT), evidence, 0)


def number_bases(ranks: Array) -> list[Basis]:
    """Powers of the normal scores of ranks, by (feature, row), and a flag where they are NaN."""
    gaps = np.isnan(ranks)
    known = np.maximum((~gaps).sum(axis=1, keepdims=True), 1)
    scores = special.ndtri(_TAIL + (1 - 2 * _TAIL) * np.where(gaps, 0.5, (ranks - 0.5) / known))
    columns = np.empty((len(ranks), _DEGREE + 1, ranks.shape[1]))
    columns[:, 0], columns[:, 1], power = scores, gaps, scores
    for degree in range(2, _DEGREE + 1):
        columns[:, degree] = power = power * scores
    columns -= columns.mean(axis=2, keepdims=True)
    kept = np.zeros(columns.shape[:2], bool)
    for index in range(_DEGREE + 1):  # Gram and Schmidt, for all the features at once.
        column, earlier = columns[:, index], columns[:, :index]
        column -= (np.vecdot(earlier, column[:, None])[:, None] @ earlier)[:, 0]
        norms = np.sqrt(np.vecdot(column, column))
        kept[:, index] = norms > 1e-6
        column *= (kept[:, index] / np.maximum(norms, 1e-6))[:, None]
    return [Basis(own[used], int(used[:2].sum())) for own, used in zip(columns, kept, strict=True)]
