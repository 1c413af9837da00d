"""Sums over a chunk's rows, for any list of terms. `Chunk` describes the arrays.

Parameters run column by column, and within a column output by output.
"""

import numpy as np

from polars_fsel.core.jit import jit, jit_sums
from polars_fsel.core.numerics import Array

_BLOCK = 256  # rows, so that the columns in use stay in the fastest cache


@jit
def locate(parts: Array, starts: Array, widths: Array, terms: Array) -> tuple[Array, Array, int]:
    """The dense and the coded parts of a model, each placed among its columns; and their count."""
    count = 0
    for term in terms:
        count += starts[term + 1] - starts[term]
    found, dense, coded, width = np.empty((count, 3), np.int64), 0, 0, 0
    for term in terms:
        for part in range(starts[term], starts[term + 1]):
            is_dense = parts[part, 1] < 0
            at = dense if is_dense else count - 1 - coded
            found[at, 0], found[at, 1] = parts[part, 0], parts[part, 1]
            found[at, 2] = width + parts[part, 2]
            dense, coded = dense + is_dense, coded + (not is_dense)
        width += widths[term]
    return found[:dense], found[dense:], width


@jit
def _columns_of_rows(codes: Array, coded: Array, width: int) -> Array:
    """By (part, row), the column that a row has; or `width`, a spare one, to avoid a branch."""
    columns = np.empty((len(coded), codes.shape[1]), np.uint32)
    for part in range(len(coded)):
        code, first, own = codes[coded[part, 1]], coded[part, 2], columns[part]
        for row in range(len(own)):
            own[row] = first + code[row] if code[row] >= 0 else width
    return columns


@jit_sums
def predict(values: Array, codes: Array, dense: Array, coded: Array, slopes: Array) -> Array:
    """Xβ by (output, row), from slopes by (column, output)."""
    height = values.shape[1]
    predictors = np.zeros((slopes.shape[1], height))
    columns = _columns_of_rows(codes, coded, len(slopes))
    for k in range(slopes.shape[1]):
        for start in range(0, height, 8 * _BLOCK):
            total = predictors[k, start : start + 8 * _BLOCK]
            for part in range(len(dense)):
                x, slope = values[dense[part, 0], start:], slopes[dense[part, 2], k]
                for row in range(len(total)):
                    total[row] += slope * x[row]
        padded, total = np.append(slopes[:, k], 0.0), predictors[k]
        for part in range(len(coded)):
            x, own = values[coded[part, 0]], columns[part]
            for row in range(height):
                total[row] += padded[own[row]] * x[row]
    return predictors


@jit_sums
def correlate(
    values: Array, codes: Array, dense: Array, coded: Array, width: int, residuals: Array
) -> Array:
    """Xᵀr, by parameter."""
    sums, columns = np.zeros((width + 1, len(residuals))), _columns_of_rows(codes, coded, width)
    for k in range(len(residuals)):
        residual = residuals[k]
        for part in range(len(dense)):
            x, total = values[dense[part, 0]], 0.0
            for row in range(len(x)):
                total += x[row] * residual[row]
            sums[dense[part, 2], k] = total
        for part in range(len(coded)):
            x, own = values[coded[part, 0]], columns[part]
            for row in range(len(x)):
                sums[own[row], np.uint64(k)] += x[row] * residual[row]
    return sums[:width].ravel()


@jit_sums
def _dense_products(
    values: Array, left: Array, right: Array, weights: Array, same: bool, out: Array
) -> None:
    """Four columns by two at a time, in registers. On a few dozen this is twice BLAS's speed."""
    weighted, sums = np.zeros((4, _BLOCK)), np.zeros((len(left) + 3, len(right) + 1))
    a, b, c, d = weighted[0], weighted[1], weighted[2], weighted[3]
    for start in range(0, len(weights), _BLOCK):
        weight = weights[start : start + _BLOCK]
        for i in range(0, len(left), 4):
            for u in range(min(4, len(left) - i)):
                x, into = values[left[i + u, 0], start:], weighted[u]
                for row in range(len(weight)):
                    into[row] = x[row] * weight[row]
            for j in range(i if same else 0, len(right), 2):
                x = values[right[j, 0], start:]
                y = values[right[min(j + 1, len(right) - 1), 0], start:]
                ax = bx = cx = dx = ay = by = cy = dy = 0.0
                for row in range(len(weight)):
                    ax, ay = ax + a[row] * x[row], ay + a[row] * y[row]
                    bx, by = bx + b[row] * x[row], by + b[row] * y[row]
                    cx, cy = cx + c[row] * x[row], cy + c[row] * y[row]
                    dx, dy = dx + d[row] * x[row], dy + d[row] * y[row]
                for u, (with_x, with_y) in enumerate(((ax, ay), (bx, by), (cx, cy), (dx, dy))):
                    sums[i + u, j] += with_x
                    sums[i + u, j + 1] += with_y
    for i in range(len(left)):
        for j in range(len(right)):
            out[left[i, 2], right[j, 2]] = sums[j, i] if same and j < i else sums[i, j]


@jit
def _coded_by_dense(
    values: Array, coded: Array, columns: Array, dense: Array, weights: Array, out: Array
) -> None:
    """Blocks of the dense columns are transposed, to add a row to its levels as one vector."""
    if not len(dense):
        return
    width = -(-len(dense) // 8) * 8
    transposed, sums = np.zeros((_BLOCK, width)), np.zeros((len(out), width))
    for start in range(0, len(weights), _BLOCK):
        weight = weights[start : start + _BLOCK]
        for j in range(len(dense)):
            y = values[dense[j, 0], start:]
            for row in range(len(weight)):
                transposed[row, j] = weight[row] * y[row]
        for part in range(len(coded)):
            x, own = values[coded[part, 0], start:], columns[part, start:]
            for row in range(len(weight)):
                level, value = own[row], x[row]
                for j in range(np.uint64(width)):
                    sums[level, j] += value * transposed[row, j]
    for level in range(len(out)):
        for j in range(len(dense)):
            out[level, dense[j, 2]] += sums[level, j]


@jit
def _coded_by_coded(
    values: Array,
    left: tuple[Array, Array],
    right: tuple[Array, Array],
    weights: Array,
    same: bool,
    out: Array,
) -> None:
    """Each side is its parts and their rows' columns. If they are the `same`, this gives half: the
    products are `out` plus its transpose."""
    for i in range(len(left[0])):
        weighted, own = weights * values[left[0][i, 0]], left[1][i]
        for j in range(i if same else 0, len(right[0])):
            y, other = values[right[0][j, 0]], right[1][j]
            share = 0.5 if same and i == j else 1.0
            for row in range(len(weights)):
                out[own[row], other[row]] += share * weighted[row] * y[row]


@jit
def curvature(
    values: Array,
    codes: Array,
    left: tuple[Array, Array, int],
    right: tuple[Array, Array, int],
    variances: Array,
    means: Array,
    same: bool,
) -> Array:
    """XᵀWZ by parameter, for two located models. `same` says that they are one."""
    outputs, covariances = len(variances), np.empty(means.shape[1])
    result = np.empty((left[2] * outputs, right[2] * outputs))
    ours = _columns_of_rows(codes, left[1], left[2])
    theirs = ours if same else _columns_of_rows(codes, right[1], right[2])
    for k in range(outputs):
        for m in range(k + 1):
            if m < k:
                for row in range(len(covariances)):
                    covariances[row] = -means[k, row] * means[m, row]
            weights = covariances if m < k else variances[k]
            block = np.zeros((left[2] + 1, right[2] + 1))
            transposed = np.zeros((right[2] + 1, left[2] + 1))
            _dense_products(values, left[0], right[0], weights, same, block)
            if len(theirs):
                sides = (right[1], theirs), (left[1], ours)
                _coded_by_coded(values, *sides, weights, same, transposed)
                _coded_by_dense(values, right[1], theirs, left[0], weights, transposed)
            if len(ours) and not same:
                _coded_by_dense(values, left[1], ours, right[0], weights, block)
            for i in range(left[2]):
                for j in range(right[2]):
                    entry = block[i, j] + transposed[j, i] + (transposed[i, j] if same else 0.0)
                    result[i * outputs + k, j * outputs + m] = entry
                    result[i * outputs + m, j * outputs + k] = entry
    return result


@jit
def curvature_within(
    values: Array,
    codes: Array,
    layout: tuple[Array, Array, Array],
    terms: Array,
    variances: Array,
    means: Array,
) -> Array:
    """Each term's own `curvature`, flat and end to end."""
    size = 0
    for term in terms:
        size += (layout[2][term] * len(variances)) ** 2
    result, at = np.empty(size), 0
    for index in range(len(terms)):
        own = locate(layout[0], layout[1], layout[2], terms[index : index + 1])
        for entry in curvature(values, codes, own, own, variances, means, len(terms) > 0).flat:
            result[at], at = entry, at + 1
    return result


@jit_sums
def extremes(values: Array, codes: Array, dense: Array, coded: Array, width: int) -> Array:
    """Each column's largest value, and the largest of its negative; neither below 0."""
    found = np.zeros((2, width))
    for part in range(len(dense)):
        x, high, low = values[dense[part, 0]], 0.0, 0.0
        for row in range(len(x)):
            high, low = max(high, x[row]), min(low, x[row])
        found[0, dense[part, 2]], found[1, dense[part, 2]] = high, -low
    for part in range(len(coded)):
        x, code, first = values[coded[part, 0]], codes[coded[part, 1]], coded[part, 2]
        for row in range(len(x)):
            if code[row] >= 0:
                column = first + code[row]
                found[0, column] = max(found[0, column], x[row])
                found[1, column] = max(found[1, column], -x[row])
    return found


@jit
def step_reach(steps: Array, columns: Array, sizes: Array, runs: Array) -> Array:
    """For each step, by (step, column, output): the most that it can move any row's log odds.

    `columns` are the steps' own, or one list for all. A row has at most one column of a run.
    """
    reaches = np.zeros(len(steps))
    for index in range(len(steps)):
        own, most = columns[min(index, len(columns) - 1)], 0.0
        for place in range(len(own)):
            if place and runs[own[place]] != runs[own[place - 1]]:
                reaches[index], most = reaches[index] + most, 0.0
            high = low = 0.0
            for change in steps[index, place]:
                high, low = max(high, change), min(low, change)
            most = max(most, (high - low) * sizes[own[place]])
        reaches[index] += most
    return reaches
