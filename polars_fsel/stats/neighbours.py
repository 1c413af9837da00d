"""The compiled loops of the nearest-neighbour estimators."""

import math

import numpy as np

from polars_fsel.core.jit import jit
from polars_fsel.core.numerics import Array


@jit
def kth_distances(x: Array, y: Array, sorted_x: Array, strip: int, k: int) -> Array:
    """Each point's distance to its k-th nearest neighbour, in the maximum norm.

    Points come in strips of `strip` consecutive ranks of x, and in order of y within a strip.
    """
    n = len(x)
    out, nearest = np.empty(n), np.empty(k)
    for i in range(n):
        for slot in range(k):
            nearest[slot] = math.inf
        home = i - i % strip
        for side in (strip, -strip):
            start = home if side > 0 else home - strip
            while 0 <= start < n:
                stop = min(start + strip, n)
                if max(sorted_x[start] - x[i], x[i] - sorted_x[stop - 1]) >= nearest[k - 1]:
                    break
                low, high = (i, i) if start == home else (start, stop)
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if y[middle] < y[i] else (low, middle)
                # Walk up and down together, so the radius shrinks early.
                down, up = low - 1, low + (start == home)
                while down >= start or up < stop:
                    below = y[i] - y[down] if down >= start else math.inf
                    above = y[up] - y[i] if up < stop else math.inf
                    if min(below, above) >= nearest[k - 1]:
                        break
                    j = down if below < above else up
                    down, up = down - (below < above), up + (below >= above)
                    distance, slot = max(min(below, above), abs(x[j] - x[i])), k - 1
                    if distance < nearest[slot]:
                        while slot > 0 and nearest[slot - 1] > distance:
                            nearest[slot] = nearest[slot - 1]
                            slot -= 1
                        nearest[slot] = distance
                start += side
        out[i] = nearest[k - 1]
    return out


@jit
def count_within(ordered: Array, radius: Array) -> Array:
    """How many of the sorted values lie strictly within each one's radius, itself included."""
    n = len(ordered)
    counts = np.ones(n, np.int64)
    for i in range(n):
        for side in (1, -1):
            # Compare differences, as the radius was made, so the neighbour itself is never in.
            reach, step, growing = 0, 64, True
            while step:
                j = i + side * (reach + step)
                if 0 <= j < n and abs(ordered[j] - ordered[i]) < radius[i]:
                    reach += step
                else:
                    growing = False
                step = step * 2 if growing else step // 2
            counts[i] += reach
    return counts
