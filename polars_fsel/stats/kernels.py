"""The compiled loops of the scores."""

import math

import numpy as np

from polars_fsel.core.columns import MAX_LABELS, are_labels
from polars_fsel.core.jit import jit, jit_sums
from polars_fsel.core.numerics import Array

_RUN = 509  # rows. It is prime, so that keys which come in a cycle all start a run.
_MOST_DOUBLED = 128  # cells, for a table of their pairs to stay in the fastest cache

_are_labels = jit(are_labels)


@jit
def _move_origins(sums: Array, paired: bool) -> None:
    """To the means, for one cell of `sum_by_cell`."""
    n = sums[0]
    for side in range(1 + paired):
        origin, other = 1 + 3 * side, 4 - 3 * side
        shift = (sums[origin] + sums[origin + 1] / n) - sums[origin]  # As the new origin rounds.
        sums[origin + 2] -= shift * (2 * sums[origin + 1] - n * shift)
        sums[origin + 1] -= n * shift
        sums[origin] += shift
        if paired:
            sums[7] -= shift * sums[other + 1]


@jit
def sum_by_cell(columns: Array, y: Array, codes: Array, sums: Array) -> None:
    """With d a column less its origin in a cell: n, that origin, Σd and Σd², for each cell.

    Unless `y` is empty, the last three follow for it too, and then the sum of the products. A row
    counts if it has both. It adds to what `sums` holds. An origin is the cell's first value, and
    then moves to its mean, since sums about an outlier would lose digits as they grew.
    """
    paired = len(y) > 0
    for column in range(len(columns)):
        x, own = columns[column], sums[column]
        for start in range(0, len(x), _RUN):
            run, other, cells = x[start : start + _RUN], y[start:], codes[start:]
            for row in range(len(run)):
                if math.isnan(run[row]) or (paired and math.isnan(other[row])):
                    continue
                cell = np.uint64(cells[row])
                if own[cell, 0] == 0:
                    own[cell, 1] = run[row]
                    if paired:
                        own[cell, 4] = other[row]
                d = run[row] - own[cell, 1]
                own[cell, 0] += 1
                own[cell, 2] += d
                own[cell, 3] += d * d
                if paired:
                    e = other[row] - own[cell, 4]
                    own[cell, 5] += e
                    own[cell, 6] += e * e
                    own[cell, 7] += d * e
            if own[cells[0], 0] > _RUN:  # The larger a cell is, the more often it has its turn.
                _move_origins(own[cells[0]], paired)


@jit_sums
def sum_one_cell(columns: Array, y: Array, sums: Array) -> None:
    """`sum_by_cell` for one cell, in a loop without branches, which is several times faster."""
    for column in range(len(columns)):
        x, first = columns[column], 0
        other = y if len(y) else x
        while first < len(x) - 1 and (math.isnan(x[first]) or math.isnan(other[first])):
            first += 1
        n = total = squares = y_total = y_squares = products = 0.0
        for row in range(len(x)):
            both = (x[row] == x[row]) & (other[row] == other[row])
            d, e = x[row] - x[first], other[row] - other[first]
            d, e = (d if both else 0.0), (e if both else 0.0)
            n, total, squares = n + both, total + d, squares + d * d
            y_total, y_squares, products = y_total + e, y_squares + e * e, products + d * e
        if n:
            found = n, x[first], total, squares, other[first], y_total, y_squares, products
            for field in range(sums.shape[2]):
                sums[column, 0, field] = found[field]


@jit
def sparse_products(starts: Array, columns: Array, values: Array, half: Array) -> None:
    """For a matrix of compressed rows, add to `half` so that XᵀX is it plus its transpose."""
    for row in range(len(starts) - 1):
        stop = np.uint64(starts[row + 1])
        for a in range(np.uint64(starts[row]), stop):
            value, own = values[a], half[np.uint32(columns[a])]
            own[np.uint32(columns[a])] += value * value / 2
            for b in range(a + np.uint64(1), stop):
                own[np.uint32(columns[b])] += value * values[b]


@jit
def _place(ordered: Array, value: float) -> int:
    """How many of the sorted values, in which NaN comes last, are at most this one."""
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] <= value else (low, middle)
    return low


@jit
def bin_edges(ordered: Array, bins: int) -> Array:
    """The least value of each class but the first. With 0 `bins`, every value is a class."""
    n = _place(ordered, math.inf)
    most = max(bins, MAX_LABELS) if bins else n
    distinct, count = np.empty(min(most + 1, n)), 0
    for i in range(n):
        if i == 0 or ordered[i] != ordered[i - 1]:
            distinct[count] = ordered[i]
            count += 1
            if count > most:
                break
    if not bins or count <= bins or _are_labels(distinct[:count], n):
        return distinct[1:count]
    edges = np.empty(bins - 1)
    for j in range(1, bins):
        # A bin starts in the run of equal values at its quantile, or just after that run.
        pivot = ordered[j * n // bins]
        twice_midrank = _place(ordered, np.nextafter(pivot, -math.inf)) + _place(ordered, pivot)
        edges[j - 1] = pivot if bins * twice_midrank >= 2 * j * n else np.nextafter(pivot, math.inf)
    return edges


@jit
def code_by_group(values: Array, ordered: Array, starts: Array, bins: int, codes: Array) -> None:
    """`code_by_edges` with each group's own edges. `ordered` has each group's values sorted."""
    for group in range(len(starts) - 1):
        start, stop = starts[group], starts[group + 1]
        edges = bin_edges(ordered[start:stop], bins)
        if len(edges) < MAX_LABELS < stop - start:
            code_by_edges(values[start:stop], edges, codes[start:stop])
        else:
            for row in range(start, stop):
                codes[row] = _place(edges, values[row]) + (values[row] == values[row])


@jit
def count_in_groups(
    values: Array,
    ordered: Array,
    starts: Array,
    most: int,
    n: Array,
    levels: Array,
    labels: Array,
    rises: Array,
) -> None:
    """Fill in the first fields of `Summaries`, where `levels` may stop one past `most`.

    `ordered` has each group's values sorted.
    """
    distinct = np.empty(MAX_LABELS + 1)
    for group in range(len(n)):
        own, run = ordered[starts[group] : starts[group + 1]], values[starts[group] :]
        present = _place(own, math.inf)
        count, rising = 0, present == len(own)
        for i in range(present):
            if i == 0 or own[i] != own[i - 1]:
                distinct[min(count, MAX_LABELS)] = own[i]
                count += 1
            rising &= i == 0 or run[i] > run[i - 1]
            if count > most and not rising:
                break
        n[group], levels[group], rises[group] = present, count, rising
        labels[group] = count <= MAX_LABELS and _are_labels(distinct[:count], present)


@jit
def least_in_groups(
    ordered: Array, starts: Array, n: Array, sign: int, least: Array, repeats: Array
) -> None:
    """The few least of each group's `n` sorted values times `sign`, and how often each occurs."""
    for group in range(len(n)):
        own, place = ordered[starts[group] :][: n[group]][::sign], -1
        for i in range(len(own)):
            place += i == 0 or own[i] != own[i - 1]
            if place == least.shape[1]:
                break
            least[group, place] = sign * own[i]
            repeats[group, place] += 1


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
def write_low_bytes(values: Array, out: Array) -> tuple[int, int]:
    """Write the low byte of each integer, and return their range, in one pass over memory."""
    low = high = values[0]
    for i in range(len(values)):
        low, high, out[i] = min(low, values[i]), max(high, values[i]), values[i]
    return low, high


@jit
def count_pairs(left: Array, right: Array, width: int, counts: Array) -> None:
    size, half, step = len(counts), len(left) // 2, np.uint64(width)
    if size > _MOST_DOUBLED or half < 4 * size**2:
        half = 0
    else:  # Counting is bound by its stores, so count two rows at a time, in a table of pairs.
        doubled, cells = np.zeros((size, size), np.uint32), np.empty(2048, np.uint16)
        flat, w, s = doubled.ravel(), np.uint16(width), np.uint16(size)
        for start in range(0, half, len(cells)):
            a, b = left[start:half][: len(cells)], right[start:]
            c, d = left[half + start :], right[half + start :]
            for i in range(len(a)):
                cells[i] = np.uint16(a[i] * w + b[i]) * s + np.uint16(c[i] * w + d[i])
            for i in range(len(a)):
                flat[cells[i]] += 1
        for i in range(size):
            for j in range(size):
                counts[i] += doubled[i, j]
                counts[j] += doubled[i, j]
    left, right = left[2 * half :], right[2 * half :]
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
