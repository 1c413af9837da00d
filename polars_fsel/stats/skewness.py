"""Keeping F and t tests at their level when both sides are lopsided.

Under shuffling, a correlation has a skewness of about γx·γy/√n. With rare events on both sides,
or a rare event against a long tail, that is large, and the usual p-value is far too small.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from polars_fsel.core.numerics import Array
from polars_fsel.core.pvalues import chi2_log_p
from polars_fsel.scan.source import Source
from polars_fsel.scan.threads import threaded
from polars_fsel.stats.moments import Job
from polars_fsel.stats.pairs import deviation_blocks


@dataclass
class Skews:
    """How skewed the test statistics of features against the source's target are."""

    source: Source
    classes: bool
    """Whether the target is classes."""

    @cached_property
    def _of_target(self) -> Array:
        assert self.source.target is not None
        return np.abs(_skewness(self.source, [self.source.target]))

    def of_statistic(self, names: list[str], job: Job, log_p: Array) -> Array:
        """Only a finding can be a false one, so only findings cost a look; the rest get 0."""
        found, sizes = log_p < np.log(0.05), job.moments.n
        if not found.any():
            return np.zeros(len(names))
        target = _of_smallest_class(sizes) if self.classes else self._of_target
        if job.classes is not None and not self.classes:
            feature = _of_smallest_class(sizes)
        else:
            feature, rows = np.zeros(len(names)), np.flatnonzero(found & (target >= 1))
            feature[rows] = np.abs(_skewness(self.source, [names[row] for row in rows]))
        return np.where(found, target * feature / np.sqrt(np.maximum(sizes.sum(axis=1), 1)), 0)


@np.errstate(all="ignore")
def _skewness(source: Source, names: Sequence[str]) -> Array:
    """Each column's third standardised moment. One scan."""

    @np.errstate(all="ignore")
    def powers(d: Array) -> Array:
        gaps = np.isnan(d)
        d[gaps] = 0
        squares = d * d
        return np.array(
            [(~gaps).sum(axis=1), d.sum(axis=1), squares.sum(axis=1), np.vecdot(squares, d)]
        )

    sums = np.zeros((4, len(names)))
    if names:
        threaded(lambda block: powers(block()), deviation_blocks(source, names), sums.__iadd__)
    mean, square, cube = sums[1:] / sums[0]
    return np.asarray((cube - 3 * mean * square + 2 * mean**3) / (square - mean**2) ** 1.5)


@np.errstate(all="ignore")
def _of_smallest_class(sizes: Array) -> Array:
    """The skewness of the indicator of the smallest class, from each row of class sizes."""
    share = np.where(sizes > 0, sizes, np.inf).min(axis=1, initial=np.inf) / sizes.sum(axis=1)
    return np.asarray((1 - 2 * share) / np.sqrt(share * (1 - share)))


@np.errstate(all="ignore")
def skewed_log_p(log_p: Array, skew: Array) -> Array:
    """A two-sided ln p, read again from a gamma distribution of this skewness; never smaller."""
    z, shape = -special.ndtri_exp(log_p - np.log(2)), 4 / skew**2
    upper = chi2_log_p(2 * (shape + z * np.sqrt(shape)), 2 * shape)
    lower = np.log(special.gammainc(shape, np.maximum(shape - z * np.sqrt(shape), 0)))
    return np.asarray(np.fmax(log_p, np.logaddexp(upper, lower)))
