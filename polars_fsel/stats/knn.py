"""Mutual information from nearest neighbours.

Kraskov, Stögbauer and Grassberger (2004) for two numbers; Ross (2014) for a number and classes.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import digamma

from polars_fsel.core.columns import floats
from polars_fsel.core.numerics import Array
from polars_fsel.stats.binning import classify, is_classes
from polars_fsel.stats.contingency import Contingency
from polars_fsel.stats.counts import count_table
lazy from polars_fsel.stats.neighbours import count_within, kth_distances


class KnnEstimate(NamedTuple):
    nats: float
    adjusted: float
    """The same, less its bias."""
    n: int
    x_varies: bool
    y_varies: bool


def knn_information(x: pl.Series, y: pl.Series, k: int, seed: int) -> KnnEstimate:
    """Of two columns without gaps."""
    n = len(x)
    x_varies, y_varies = (n > 0 and side.min() != side.max() for side in (x, y))
    if not (x_varies and y_varies):
        nats = 0.0 if n else np.nan
        return KnnEstimate(nats, nats, n, x_varies, y_varies)
    x_classes, y_classes = (classify(side, None) if is_classes(side) else None for side in (x, y))
    rng = np.random.default_rng(seed)
    if x_classes and y_classes:  # Classes have no neighbours; their counts say it all.
        table = Contingency.of([count_table(x_classes, y_classes)], skip_missing=True)
        return KnnEstimate(table.information()[0], table.adjusted_information()[0], n, True, True)
    if classes := x_classes or y_classes:
        nats = _ross(floats(y if x_classes else x), classes.values, k, rng)
    else:
        nats = _kraskov(floats(x), floats(y), k, rng)
    return KnnEstimate(nats, nats, n, True, True)


def _untied(values: Array, other: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The order of the values, and in that order the values, standardised and without ties.

    Equal values are spread at random over the room between their neighbours. The original can
    be read back from the result, so the information is unchanged.
    """
    order = np.argsort(values)
    ordered = values[order]
    ordered = (ordered - ordered[len(ordered) // 2]) / ordered.std()
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    if len(starts) == len(values):
        return order, ordered
    order = np.lexsort((other, values))  # So the draw does not depend on the order of rows.
    sizes, gaps = np.diff(starts, append=len(values)), np.diff(ordered[starts])
    room = np.minimum(np.append(np.inf, gaps), np.append(gaps, np.inf))
    ordered += np.repeat(room * (sizes > 1), sizes) * rng.uniform(-0.5, 0.5, len(values))
    again = np.argsort(ordered)
    return order[again], ordered[again]


def _mean_digamma_within(ordered: Array, radius: Array) -> float:
    """The mean of ψ(how many values lie strictly within each one's radius, itself included)."""
    tally = np.bincount(count_within(ordered, radius))
    seen = np.flatnonzero(tally)
    return float(tally[seen] @ digamma(seen)) / len(ordered)


def _kraskov(x: Array, y: Array, k: int, rng: np.random.Generator) -> float:
    n = len(x)
    if n <= k:
        return np.nan
    x_order, xs = _untied(x, y, rng)
    y_order, ys = _untied(y[x_order], xs, rng)
    # Strips of x, each sorted by y: a point's neighbours lie near it in its own strip or the next.
    strip = int(np.sqrt(4 * n * k)) + 1
    by_strip = np.argsort((y_order // strip).astype(np.uint16), kind="stable")
    x_rank = y_order[by_strip]
    radius = kth_distances(xs[x_rank], ys[by_strip], xs, strip, k)
    x_radius, y_radius = np.empty(n), np.empty(n)
    x_radius[x_rank], y_radius[by_strip] = radius, radius
    marginals = _mean_digamma_within(xs, x_radius) + _mean_digamma_within(ys, y_radius)
    return float(digamma(n) + digamma(k) - marginals)


def _ross(values: Array, classes: Array, k: int, rng: np.random.Generator) -> float:
    sizes = np.bincount(classes)
    kept = sizes[classes] > 1  # A class of one row has no neighbour.
    values, classes = values[kept], classes[kept]
    if not len(values) or values.min() == values.max():
        return np.nan
    # Number the classes by their data, not by which came first.
    means = np.bincount(classes, values, len(sizes)) / np.maximum(sizes, 1)
    order, ordered = _untied(
        values, np.lexsort((sizes, means.astype(np.float32))).argsort()[classes], rng
    )
    members = np.argsort(classes[order], kind="stable")
    own, label = ordered[members], classes[order][members]
    ks = np.minimum(k, sizes[label] - 1)
    # The k nearest in a class are a window of k + 1 sorted values that holds the point.
    position, nearest = np.arange(len(own)), np.full(len(own), np.inf)
    for before in range(k + 1):
        low, high = position - before, position - before + ks
        valid = (before <= ks) & (low >= 0) & (high < len(own))
        low, high = np.where(valid, low, position), np.where(valid, high, position)
        valid &= (label[low] == label) & (label[high] == label)
        reach = np.maximum(own - own[low], own[high] - own)
        nearest = np.where(valid, np.minimum(nearest, reach), nearest)
    radius = np.empty(len(own))
    radius[members] = nearest
    sizes = sizes[sizes > 1]
    own_terms = sizes @ (digamma(np.minimum(k, sizes - 1)) - digamma(sizes)) / len(own)
    return float(digamma(len(own)) + own_terms - _mean_digamma_within(ordered, radius))
