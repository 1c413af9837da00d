"""Generalised linear models behind the `Fitter` interface."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress, pairwise

import numpy as np
import polars as pl

from polars_fsel.core.errors import NothingToLearn, listing
from polars_fsel.core.limits import check_parameters
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.coefficients import coefficient_table, predictor_of
from polars_fsel.fitting.models.constraints import Constraints
from polars_fsel.fitting.models.criteria import unsuited_criterion
from polars_fsel.fitting.models.fitter import Branch
from polars_fsel.fitting.models.glm.chunks import ChunkEncoder
from polars_fsel.fitting.models.glm.dispersion import fitted_poisson
from polars_fsel.fitting.models.glm.finite import FiniteFit, finite_fit
from polars_fsel.fitting.models.glm.fits import GlmFit, SteppingGlmFit
from polars_fsel.fitting.models.glm.group_lasso import lasso_points
from polars_fsel.fitting.models.glm.held_out import HeldOutRows
from polars_fsel.fitting.models.glm.likelihood import Likelihood
from polars_fsel.fitting.models.glm.passes import Blocks, Passes
from polars_fsel.fitting.models.glm.solver import Solution, Solver
from polars_fsel.fitting.models.glm.subsets import Subsets
from polars_fsel.fitting.models.least_squares.fits import LeastSquaresFit
from polars_fsel.fitting.models.least_squares.fitter import LeastSquares
from polars_fsel.results.model import Estimates
from polars_fsel.scan.collect import IN_MEMORY_CELLS
from polars_fsel.scan.splitters import Split, in_runs
from polars_fsel.stats.families import Family
from polars_fsel.stats.products.design import Design

_REFIT_WORK = 5e9  # multiplications. Past this, refitting without each term would take seconds.


class Glm:
    """Least squares on the same rows supplies the columns, the ranks and the blocks."""

    iterates = True

    def __init__(
        self,
        linear: LeastSquares,
        family: Family,
        rows: Blocks,
        held_out: Blocks | None,
        *,
        copies: int = 1,
    ) -> None:
        """`copies` says how many fitters of these rows are alive at once, as for folds."""
        self.family, self.candidates = family, linear.candidates
        self._linear, self._rows, self._held_rows = linear, rows, held_out
        design = linear.design
        self.n, self.widths, self.blocks = linear.n, linear.widths, linear.blocks
        self.intercept, self.held_out_size = linear.intercept * family.outputs, linear.held_out_size
        self.weight = linear.weight
        self.rank_limit = self.n * family.outputs - self.intercept + 1
        for name, width in zip(self.candidates.names, self.widths.tolist(), strict=True):
            check_parameters(width * family.outputs, f"the term {name!r}")

        # Encoded rows are kept if they are few, or not much larger than a frame that is in memory.
        runs = _runs(design)
        cells = self.n * copies * (runs[-1] + 3)
        self._hold = rows.source.is_in_memory and cells <= max(
            IN_MEMORY_CELLS, 3 * self.n * (len(design.codings) + 3)
        )
        passes = Passes(
            rows, partial(ChunkEncoder, rows.source, design, family), self.n, hold=self._hold
        )
        likelihood = Likelihood(
            passes, family, self.n, np.append(self.widths, 1), runs, intercept=design.intercept
        )
        if not likelihood.totals.all():
            absent = (
                listing(compress(family.classes, likelihood.totals == 0))
                if family.classes
                else "a count"
            )
            raise NothingToLearn(
                f"every row with {absent} in the target is held out at once, which leaves "
                "none to fit. Merge rare classes, or hold out other rows"
            )
        self._solver, self.null_deviance = Solver(likelihood, design), likelihood.null_deviance

    def settle_dispersion(self, dispersion: float | str) -> None:
        """For a Poisson model, whose criteria need it."""
        self.family = fitted_poisson(self._solver, partial(self.start, []), dispersion)

    @cached_property
    def _held_out(self) -> HeldOutRows:
        assert self._held_rows is not None
        hold = self._hold and self._held_rows.source.is_in_memory
        return HeldOutRows(
            self._held_rows, self._linear.design, self.family, self.held_out_size[0], hold=hold
        )

    @property
    def informative_rows(self) -> float:
        likelihood = self._solver.likelihood
        totals = likelihood.totals
        if not self.family.classes:
            return float(self.n * min(totals[1] / likelihood.weight, 1))
        return float(self.n * (1 - totals.max() / totals.sum()))

    def on_split(self, split: Split, *, screen_again: bool = False) -> Glm:
        training, test = (
            replace(self._rows, labels=frozenset(in_runs(self.blocks, runs))) for runs in split[:2]
        )
        linear = self._linear.on_split(split, screen_again=screen_again)
        return Glm(linear, self.family, training, test, copies=len(self.blocks))

    def fit(self, terms: Sequence[int]) -> GlmFit:
        return self._as_fit(self._solver.solve(terms), self._linear.fit(terms))

    def rank_of(self, terms: Sequence[int]) -> int:
        return self._linear.rank_of(terms) * self.family.outputs

    def _as_fit(self, solution: Solution, linear: LeastSquaresFit) -> GlmFit:
        return GlmFit(self._solver, lambda: self._held_out, solution, linear)

    def start(self, terms: Sequence[int], *, testing: bool = False) -> SteppingGlmFit:
        return SteppingGlmFit(
            self._solver, lambda: self._held_out, self._linear.start(terms), testing=testing
        )

    def leave_one_out_loss(self, models: Sequence[Sequence[int]]) -> Array:
        raise unsuited_criterion("press", self.family)

    def lasso_path(self, include: Sequence[int]) -> Iterator[tuple[float, list[int]]]:
        """Terms that enter between two penalties of the grid come one at a time."""
        active: list[int] = []
        for point in lasso_points(self._solver, include):
            active = [term for term in active if term in point.active]
            for term in [term for term in point.active if term not in active]:
                active = [*active, term]
                yield point.penalty, active
            yield point.penalty, active

    def all_subsets(self, constraints: Constraints) -> Branch:
        return Subsets.every(self._solver, constraints)

    def estimate(self, terms: Sequence[int]) -> tuple[GlmFit, Estimates]:
        design, family = self._linear.design, self.family
        check_parameters(self._solver.likelihood.size(terms), "the model")
        linear = self._linear.fit(terms)
        finite = finite_fit(self._solver, terms, linear.qr)
        known = self._solver.solved.get(frozenset(terms))
        solution = Solution(list(terms), finite.coefficients, (known or finite).deviance, False)
        tables, predictors = [], []
        for output in range(family.outputs):
            centred = np.column_stack([finite.coefficients[:, output], finite.root[:, output]])
            centred = np.pad(centred, ((1 - design.intercept, 0), (0, 0)))
            table = coefficient_table(
                design, terms, centred, linear.qr.aliased, family, family.scale, family.scale_df
            )
            if family.name == "multinomial":
                table.insert_column(0, pl.lit(family.classes[output + 1]).alias("class"))
            tables.append(table)
            predictors.append(predictor_of(design, terms, centred[:, 0]))
        size, wald = finite.coefficients.size, None
        if self.n * (size**2 + 100) * len(terms) > _REFIT_WORK:
            wald = _wald(finite, self.widths[list(terms)])
        return self._as_fit(solution, linear), Estimates(
            pl.concat(tables), predictors, finite.separating, wald
        )


def _runs(design: Design) -> Array:
    """A number for each column and the intercept. Neighbours that differ in levels share one."""
    kinds = [
        (term, [atom for atom in design.columns[column] if design.codings[atom[0]].shares is None])
        for term, columns in enumerate(design.problem.terms)
        for column in columns.tolist()
    ]
    return np.cumsum([0, *(a != b for a, b in pairwise([*kinds, None]))])


def _wald(fit: FiniteFit, widths: Array) -> Array:
    """For each term, its statistic and its degrees of freedom."""
    tests, stops = np.zeros((2, len(widths))), len(fit.root) - widths.sum() + np.cumsum(widths)
    for term, (width, stop) in enumerate(zip(widths, stops, strict=True)):
        root = fit.root[stop - width : stop].reshape(-1, fit.root.shape[2])
        free = root.any(axis=1)
        slopes, root = fit.coefficients[stop - width : stop].ravel()[free], root[free]
        tests[:, term] = slopes @ np.linalg.solve(root @ root.T, slopes), free.sum()
    return tests
