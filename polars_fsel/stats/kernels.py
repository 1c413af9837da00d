"""The compiled loops of the information measures."""

import math

import numpy as np

from polars_fsel.core.jit import jit
from polars_fsel.core.numerics import Array


@jit
def code_by_edges(values: Array, edges: Array, codes: Array) -> bool:
    """Write 0 for NaN, else 1 + the number of edges reached. Returns whether all are finite."""
    infinite = False
    # A pass an edge over a short run vectorises, and beats a binary search for each value.
    for start in range(0, len(values), 2048):
        run, out = values[start : start + 2048], codes[start : start + 2048]
        for i in range(len(run)):
            out[i] = run[i] == run[i]
            infinite |= abs(run[i]) == math.inf
        for edge in edges:
            for i in range(len(run)):
                out[i] += run[i] >= edge
    return not infinite


@jit
def count_pairs(left: Array, right: Array, width: int, counts: Array) -> None:
    step = np.uint64(width)
    for i in range(len(left)):
        counts[np.uint64(left[i]) * step + np.uint64(right[i])] += 1


@jit
def _expected_cell(a: float, b: float, n: float, exact_below: float) -> float:
    """E[k ln(k/μ)] for the hypergeometric count k of a cell with totals a and b, and mean μ."""
    mean = a * b / n
    variance = mean * (n - a) * (n - b) / (n * (n - 1))
    if mean > exact_below:  # The Taylor series about the mean is good to about 1/μ².
        third = variance * (n - 2 * a) * (n - 2 * b) / (n * (n - 2))
        return variance / (2 * mean) - third / (6 * mean**2) + variance**2 / (4 * mean**3)
    mode = math.floor((a + 1) * (b + 1) / (n + 2))
    mass = total = 0.0
    for step in (1.0, -1.0):
        k, weight = float(mode), 1.0
        while weight > 1e-17:
            if step > 0 or k < mode:
                mass += weight
                total += weight * (k * math.log(k / mean) - (k - mean) if k > 0 else mean)
            if step > 0:
                weight *= (a - k) * (b - k) / ((k + 1) * (n - a - b + k + 1))
            else:
                weight *= k * (n - a - b + k) / ((a - k + 1) * (b - k + 1))
            k += step
    return total / mass


@jit
def expected_information(
    rows: Array,
    row_starts: Array,
    columns: Array,
    column_starts: Array,
    exact_below: float,
    out: Array,
) -> None:
    """Each table's mean information under shuffling, from its totals in ascending order."""
    for table in range(len(out)):
        n = 0.0
        for i in range(row_starts[table], row_starts[table + 1]):
            n += rows[i]
        total = row_sum = cell = 0.0
        for i in range(row_starts[table], row_starts[table + 1]):
            if i == row_starts[table] or rows[i] != rows[i - 1]:
                row_sum = 0.0
                for j in range(column_starts[table], column_starts[table + 1]):
                    if j == column_starts[table] or columns[j] != columns[j - 1]:
                        cell = _expected_cell(rows[i], columns[j], n, exact_below)
                    row_sum += cell
            total += row_sum
        out[table] = total / n


@jit
def best_cut(
    values: Array, classes: Array, xlogx: Array, left: Array, right: Array
) -> tuple[int, float, float]:
    """The cut of sorted values that leaves the least class entropy.

    `left` starts as zeros and `right` as the class counts. Returns the position, 0 if there is
    none, and rows × entropy on each side of it.
    """
    n = len(values)
    left_sum = right_sum = 0.0
    for count in right:
        right_sum += xlogx[count]
    best, best_left, best_right = 0, math.inf, 0.0
    for i in range(1, n):
        c = classes[i - 1]
        left_sum += xlogx[left[c] + 1] - xlogx[left[c]]
        right_sum += xlogx[right[c] - 1] - xlogx[right[c]]
        left[c] += 1
        right[c] -= 1
        if values[i] != values[i - 1]:
            below, above = xlogx[i] - left_sum, xlogx[n - i] - right_sum
            if below + above < best_left + best_right - 1e-11 * n:
                best, best_left, best_right = i, below, above
    return best, best_left, best_right
