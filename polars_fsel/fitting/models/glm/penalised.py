"""Minimising a quadratic, plus a penalty on the length of each column's slopes."""

import math

import numpy as np

from polars_fsel.core.jit import jit, jit_sums
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.glm.newton import cholesky
from polars_fsel.stats.qr import solve_upper

_SWEEPS = 20  # between Newton steps
_MOST_ROUNDS = 500


def minimise(
    matrix: Array, gradient: Array, slopes: Array, penalty: float, accuracy: float
) -> None:
    """In place, from `slopes` by (column, output), where the quadratic falls along `gradient`.

    Coordinate descent finds which columns are active. But it crawls along a flat valley, as that of
    all the levels of a categorical, so Newton's steps on those columns are taken in between.
    """
    blocks = np.einsum("ikil->ikl", matrix.reshape(*slopes.shape, *slopes.shape))
    values, vectors = np.linalg.eigh(blocks)
    tolerance = 0.03 * accuracy * penalty
    for _ in range(_MOST_ROUNDS):
        if _descend_by_column(matrix, gradient, slopes, values, vectors, penalty, tolerance):
            return
        _step_on_active(matrix, gradient, slopes, penalty)


@np.errstate(divide="ignore", invalid="ignore")
def _step_on_active(matrix: Array, gradient: Array, slopes: Array, penalty: float) -> None:
    """A Newton step on the columns that are not 0, up to where the first of them reaches it."""
    active, outputs = np.flatnonzero(slopes.any(axis=1)), slopes.shape[1]
    own, places = slopes[active], (active[:, None] * outputs + np.arange(outputs)).ravel()
    lengths = np.linalg.norm(own, axis=1)
    units, quadratic = own / lengths[:, None], matrix[np.ix_(places, places)]
    curvature = quadratic.copy()
    turning = np.eye(outputs) - units[:, :, None] * units[:, None]  # The penalty's curvature.
    blocks = np.einsum("ikil->ikl", curvature.reshape(*own.shape, *own.shape))
    blocks += penalty * turning / lengths[:, None, None]
    factor = cholesky(curvature, 1e-10 * quadratic.diagonal() + 1e-200)
    pull = gradient[places] - penalty * units.ravel()
    step = solve_upper(factor, solve_upper(factor, pull, transposed=True))

    inward = -np.vecdot(units, step.reshape(own.shape))
    step *= np.min(lengths / inward, where=inward > 0, initial=1.0)
    for _ in range(5):
        moved = own + step.reshape(own.shape)
        gain = step @ (gradient[places] - quadratic @ step / 2)
        if gain > penalty * (np.linalg.norm(moved, axis=1) - lengths).sum():
            slopes[active] = moved
            gradient -= step @ matrix[places]
            return
        step /= 2


@jit_sums
def _descend_by_column(
    matrix: Array,
    gradient: Array,
    slopes: Array,
    values: Array,
    vectors: Array,
    penalty: float,
    tolerance: float,
) -> bool:
    """Some sweeps that minimise over one column's slopes at a time. Returns whether that is done.

    `values` and `vectors` are the eigendecomposition of each column's own curvature.
    """
    count, outputs = slopes.shape
    pull, new = np.empty(outputs), np.empty(outputs)
    for _ in range(_SWEEPS):
        largest = 0.0
        for column in range(count):
            first, value, vector = column * outputs, values[column], vectors[column]
            squares = 0.0
            for e in range(outputs):  # The gradient at 0, along each eigenvector.
                pull[e] = 0.0
                for k in range(outputs):
                    pull[e] += vector[k, e] * (gradient[first + k] + value[e] * slopes[column, k])
                squares += pull[e] ** 2
            new[:] = 0.0
            if squares > (penalty * (1 + 1e-9)) ** 2:
                length = _length(pull, value, penalty)
                for e in range(outputs):
                    for k in range(outputs):
                        new[k] += (
                            vector[k, e]
                            * pull[e]
                            * length
                            / (max(value[e], 1e-12) * length + penalty)
                        )
            for k in range(outputs):
                change, row = new[k] - slopes[column, k], matrix[first + k]
                if change != 0:
                    slopes[column, k] = new[k]
                    largest = max(largest, abs(change) * row[first + k])
                    for other in range(len(gradient)):
                        gradient[other] -= change * row[other]
        if largest < tolerance:
            return True
    return False


@jit
def _length(pull: Array, values: Array, penalty: float) -> float:
    """The t with Σ (pull / (value × t + penalty))² = 1. Newton's method rises to it from 0."""
    length = 0.0
    for _ in range(50):
        total = slope = 0.0
        for e in range(len(pull)):
            value = max(values[e], 1e-12)
            share = (pull[e] / (value * length + penalty)) ** 2
            total, slope = total + share, slope + share * value / (value * length + penalty)
        step = total * (math.sqrt(total) - 1) / slope
        length += step
        if step <= 1e-10 * length:
            break
    return length
