"""Fayyad and Irani's rule for cutting a number where the cut pays for its own description."""

import math

import numpy as np

from polars_fsel.core.numerics import Array
lazy from polars_fsel.stats.kernels import best_cut


def mdl_edges(values: Array, classes: Array, xlogx: Array) -> Array:
    """`xlogx` is a table of c ln c, for each count c up to the number of rows."""
    order = np.argsort(values)
    values, classes = values[order], classes[order]
    edges, pending = [], [(0, len(values))]
    while pending:
        start, stop = pending.pop()
        n, totals = stop - start, np.bincount(classes[start:stop])
        # `whole`, `below` and `above` are each rows × the entropy of their classes.
        whole = xlogx[n] - xlogx[totals].sum()
        cut, below, above = best_cut(
            values[start:stop], classes[start:stop], xlogx, np.zeros_like(totals), totals.copy()
        )
        if cut == 0:
            continue
        left = np.bincount(classes[start : start + cut], minlength=len(totals))
        k, k_below, k_above = (int(np.count_nonzero(c)) for c in (totals, left, totals - left))
        simpler_code = k * whole / n - k_below * below / cut - k_above * above / (n - cut)
        cost = math.log(n - 1) + math.log(3**k - 2) - simpler_code
        if k > 1 and whole - below - above > cost:
            edges.append(values[start + cut])
            pending += [(start, start + cut), (start + cut, stop)]
    return np.sort(np.array(edges, np.float64))
