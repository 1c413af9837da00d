"""The deviance of any model of some rows, and its derivatives."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from polars_fsel.core.numerics import EPSILON, Array
from polars_fsel.fitting.models.fitter import NO_TERMS
from polars_fsel.fitting.models.glm.chunks import Chunk
from polars_fsel.fitting.models.glm.kernels import (
    correlate,
    curvature,
    curvature_within,
    extremes,
    predict,
    step_reach,
)
from polars_fsel.fitting.models.glm.passes import Passes
from polars_fsel.scan.reducer import Sums, add_sums
from polars_fsel.stats.families import Family

_PASS_CELLS = 4_000_000  # Of second derivatives, in one pass.
_NONE = np.zeros(0)


class Probe(NamedTuple):
    """A model at given coefficients. The terms include the intercept's, if there is one."""

    terms: Array
    coefficients: Array
    """By (column, output)."""
    others: Array = NO_TERMS
    """Terms outside the model, whose gradient is wanted too."""
    surveys: bool = False
    """Whether their curvature is."""


class Derivatives(NamedTuple):
    """The gradient is of ln L, and the curvature of −ln L."""

    deviance: float
    gradient: Array
    curvature: Array
    other_gradient: Array
    across: Array
    """The curvature between the others and the model."""
    within: Array
    """Each other term's own, flat and end to end."""


def _differentiate(family: Family, probe: Probe, chunk: Chunk) -> Sums:
    values, codes, own = chunk.values, chunk.codes, chunk.locate(probe.terms)
    loss = chunk.observed.loss(family, predict(values, codes, *own[:2], probe.coefficients))
    other_gradient = across = within = _NONE
    if len(probe.others):
        others = chunk.locate(probe.others)
        other_gradient = correlate(values, codes, *others, loss.residuals)
        if probe.surveys:
            across = curvature(values, codes, others, own, loss.variances, loss.means, False)
            within = curvature_within(
                values, codes, chunk.layout, probe.others, loss.variances, loss.means
            )
    return (
        loss.deviance,
        correlate(values, codes, *own, loss.residuals),
        curvature(values, codes, own, own, loss.variances, loss.means, True),
        other_gradient,
        across,
        within,
    )


def _summarise(family: Family, terms: Array, chunk: Chunk) -> Sums:
    outcomes, weights, offsets = chunk.observed
    totals = family.totals(outcomes, weights, 0.0 if offsets is None else offsets)
    dense, coded, width = chunk.locate(terms)
    by_level = np.zeros(width * (family.outputs + 1))
    if len(coded):
        occurs = family.occurrences(outcomes)
        by_level = correlate(chunk.values, chunk.codes, dense[:0], coded, width, occurs)
    return (
        extremes(chunk.values, chunk.codes, dense, coded, width),
        totals,
        by_level,
        weights.sum(),
        weights.min(),
    )


def _merge_summaries(total: Sums, later: Sums) -> Sums:
    return (
        np.maximum(total[0], later[0]),
        *add_sums(total[1:-1], later[1:-1]),
        min(total[-1], later[-1]),
    )


class Likelihood:
    """Columns are numbered term by term; the last term is the intercept. Making one is a pass."""

    def __init__(
        self,
        passes: Passes[Chunk],
        family: Family,
        n: int,
        widths: Array,
        runs: Array,
        *,
        intercept: bool,
    ) -> None:
        """`runs` gives the same number to neighbouring columns of which a row has at most one."""
        self.passes, self.family, self.n, self.intercept = passes, family, n, intercept
        self.widths, self.outputs, self._runs = widths, family.outputs, runs
        self.firsts = np.cumsum(widths) - widths
        every = partial(_summarise, family, np.arange(len(widths)))
        ((self.extremes, self.totals, by_level, self.weight, lightest),) = passes.run(
            [every], lambda: range(len(widths)), n * len(runs), _merge_summaries
        )
        self.separating_deviance = 2 * math.log(2) * lightest if family.classes else 0
        """Below this every row's class is its likeliest, so a multiple of the fit is perfect."""
        self.sizes = self.extremes.max(axis=0)
        absent = by_level.reshape(-1, self.outputs + 1) == 0
        is_level = (self.extremes.T == [1, 0]).all(axis=1) & ~absent.all(axis=1)
        self.absent = absent & is_level[:, None]
        """By (column, class): whether the column is a level in which the class never occurs."""
        self.has_pure_levels = bool(self.absent.any())
        # The least curvature that a column is taken to have, so that a step is always finite.
        self.least_curvature = 1e-20 * self.totals.sum() / n * self.sizes**2 + 1e-200

    def model(self, terms: Sequence[int]) -> Array:
        """The terms of a probe."""
        return np.array([len(self.widths) - 1] * self.intercept + list(terms), np.intp)

    def columns(self, terms: Array) -> Array:
        widths = self.widths[terms]
        stops = np.cumsum(widths)
        shifts = np.repeat(self.firsts[terms] + widths - stops, widths)
        return np.asarray(shifts + np.arange(len(shifts)))

    def size(self, terms: Sequence[int]) -> int:
        """How many parameters these terms have."""
        return int(self.widths[list(terms)].sum()) * self.outputs

    def origin(self, width: int) -> Array:
        """The empty model's coefficients, in a model of so many columns."""
        coefficients = np.zeros((width, self.outputs))
        if self.intercept:
            coefficients[0] = np.log(self.totals[1:] / self.totals[0])
        return coefficients

    @cached_property
    def null_deviance(self) -> float:
        if self.family.classes and self.intercept:
            return float(-2 * self.totals @ np.log(self.totals / self.totals.sum()))
        return next(
            self.evaluate([Probe(self.model([]), self.origin(int(self.intercept)))])
        ).deviance

    def reach(self, steps: Array, columns: Array) -> Array:
        """`step_reach`, for steps by (step, parameter)."""
        columns = np.atleast_2d(columns)
        shaped = np.ascontiguousarray(steps).reshape(len(steps), columns.shape[1], self.outputs)
        return step_reach(shaped, columns, self.sizes, self._runs)

    def evaluate(self, probes: Sequence[Probe]) -> Iterator[Derivatives]:
        """In one pass, or in several if the results would be large."""
        start, cells = 0, 0
        for stop, probe in enumerate(probes, 1):
            cells += probe.coefficients.size**2
            if cells > _PASS_CELLS or stop == len(probes):
                yield from map(Derivatives._make, self._run(probes[start:stop]))
                start, cells = stop, 0

    def _run(self, probes: Sequence[Probe]) -> list[Sums]:
        def terms() -> set[int]:
            return {t for probe in probes for t in (*probe.terms.tolist(), *probe.others.tolist())}

        # A row's exponential costs as much as 50 multiplications.
        sizes = [(probe.coefficients.size, len(probe.others)) for probe in probes]
        cost = self.n * sum(
            50 * self.outputs + size * (size // 2 + others) for size, others in sizes
        )
        works = [partial(_differentiate, self.family, probe) for probe in probes]
        return self.passes.run(works, terms, cost)

    def rotated(self, terms: Array, rotation: Array) -> Likelihood:
        """Of combinations of a model's columns, the first of which is its intercept, if any."""
        passes = self.passes.changed(
            partial(_rotate, terms, rotation, self.intercept), terms.tolist()
        )
        width = rotation.shape[1]
        widths = np.array([width - self.intercept, self.intercept])
        rotated = Likelihood(
            passes, self.family, self.n, widths, np.arange(width), intercept=self.intercept
        )
        # The new columns carry rounding. Where only that is left of one, it must not be fitted.
        rounding = EPSILON * self.sizes[self.columns(terms)] @ np.abs(rotation)
        rotated.least_curvature += 1e8 * self.weight / self.n * rounding.max(initial=0) ** 2
        return rotated


def _rotate(terms: Array, rotation: Array, intercept: bool, chunk: Chunk) -> Chunk:
    """A chunk with one term beside the intercept."""
    width = rotation.shape[1] - intercept
    vectors = np.roll(np.arange(width + intercept), -intercept)
    positions = np.arange(width + intercept) % max(width, 1)
    parts = np.column_stack([vectors, np.full(len(vectors), -1), positions])
    layout = parts, np.array([0, width, width + intercept]), np.array([width, int(intercept)])
    return Chunk(chunk.predict(terms, rotation), chunk.codes, layout, chunk.observed)
