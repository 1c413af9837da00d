"""The criteria of models that are fitted to the same rows."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from polars_fsel.core.errors import ArgumentError, DataError
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.constraints import without_contained
from polars_fsel.fitting.models.criteria import (
    FORMULAS,
    NEED_DISPERSION,
    Criterion,
    CriterionContext,
    criterion_name,
    criterion_sign,
    require_suited,
    suited,
)
from polars_fsel.fitting.models.fitter import Fit, Fitter
from polars_fsel.fitting.models.scorers import (
    CriterionScorer,
    HeldOutScorer,
    LeaveOneOutScorer,
    Models,
    Scorer,
)
from polars_fsel.fitting.models.term_tests import term_table
from polars_fsel.results.model import LinearModel
from polars_fsel.results.selection import excluded_table, labels_of
from polars_fsel.scan.splitters import Splitter
from polars_fsel.scan.threads import few_blas_threads


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Gives scorers, tables of criteria, and the models that users see."""

    fitter: Fitter
    splitter: Splitter
    sigma2: float | None = None
    full: list[int] | None = None
    """The terms of the full model, if not all."""
    _fitted: dict[frozenset[int], tuple[float, int]] = field(default_factory=dict, init=False)
    """The deviance and the parameters of models seen, since the full one is costly to refit."""

    @cached_property
    def full_terms(self) -> list[int]:
        candidates = self.fitter.candidates
        every = range(len(candidates.terms)) if self.full is None else self.full
        return without_contained(every, candidates.lines, candidates.parents)

    @cached_property
    def full_width(self) -> int:
        return int(self.fitter.widths[self.full_terms].sum())

    @property
    def full_params(self) -> int:
        return self._full_fit()[1]

    def _full_fit(self) -> tuple[float, int]:
        key = frozenset(self.full_terms)
        if key not in self._fitted:
            self._remember(self.fitter.fit(self.full_terms))
        return self._fitted[key]

    def _remember(self, fit: Fit) -> None:
        # A perfect fit leaves rounding as its variance, which keeps the other models' order.
        deviance = fit.deviance or fit.deviance_floor()
        self._fitted[frozenset(fit.terms)] = deviance, fit.rank + self.fitter.intercept

    def _dispersion(self) -> float:
        n = self.fitter.n
        if self.sigma2 is not None:
            return self.sigma2
        if self.full_width > 2 * n > 400:  # It is surely saturated, and costly to confirm so.
            return np.nan
        deviance, n_params = self._full_fit()
        return deviance / (n - n_params) if n_params < n else np.nan

    def _context(self, criterion: Criterion) -> CriterionContext:
        fitter = self.fitter
        return CriterionContext(
            family=fitter.family,
            n=float(fitter.n),
            intercept=fitter.intercept,
            null_deviance=fitter.null_deviance,
            candidates=self.full_width,
            dispersion=self._dispersion() if criterion in NEED_DISPERSION else np.nan,
        )

    def limited_threads(self) -> AbstractContextManager[object]:
        return few_blas_threads(min(self.fitter.n, self.full_width) * self.full_width)

    def require_full_model(self, what: str, way_out: str) -> None:
        fitter = self.fitter
        too_wide = self.full_width * fitter.family.outputs >= fitter.rank_limit
        if too_wide and (fitter.iterates or self.full_params >= fitter.n):
            raise DataError(
                f"{what} needs the full model, but with {self.full_width:,} columns and "
                f"{self.fitter.n:,} rows it has no residual degrees of freedom. {way_out}"
            )

    def require_defined(self, criterion: Criterion) -> None:
        """Refuse a criterion that would be undefined for every model."""
        require_suited(criterion, self.fitter.family)
        if criterion in NEED_DISPERSION and np.isnan(self._dispersion()):
            self.require_full_model(f"`{criterion}`", "Give `sigma2=`, or use `ebic` or `cv`")

    def scorer(self, criterion: Criterion) -> Scorer:
        fitter = self.fitter
        require_suited(criterion, fitter.family)
        if criterion == "press":
            return LeaveOneOutScorer(fitter)
        if criterion == "cv":
            return HeldOutScorer(self.splitter.for_each_split(fitter.blocks, fitter.on_split))
        if criterion == "validation":
            if not fitter.held_out_size[0]:
                raise ArgumentError("the criterion `validation` needs rows in `validation=`")
            return HeldOutScorer([fitter])
        return CriterionScorer(criterion, self._context(criterion))

    def table(
        self,
        models: Models,
        deviance: Array,
        rank: Array,
        criteria: Sequence[Criterion],
        known: Mapping[str, Array] | None = None,
    ) -> dict[str, object]:
        """The columns of a table with one row a model. `known` has criteria already computed."""
        names = self.fitter.candidates.names
        return {
            "features": pl.Series(
                [[names[t] for t in m] for m in models], dtype=pl.List(pl.String)
            ),
            "n_params": rank + self.fitter.intercept,
            self.fitter.family.deviance_name: deviance,
            **self._values(models, deviance, rank, ["r2", *criteria], known or {}),
        }

    def _values(
        self,
        models: Models,
        deviance: Array,
        rank: Array,
        criteria: Sequence[Criterion],
        known: Mapping[str, Array],
    ) -> dict[str, Array]:
        values: dict[str, Array] = {}
        for criterion in criteria:
            name = criterion_name(criterion)
            if name in values and callable(criterion):
                raise ArgumentError(
                    f"two criteria are both called {name!r}; define them with `def`"
                )
            if name in known:
                values[name] = known[name]
            elif name not in values:
                scores = self.scorer(criterion).score_models(models, deviance, rank)
                values[name] = criterion_sign(criterion) * scores
        return values

    def model(
        self,
        terms: Sequence[int],
        criteria: Sequence[Criterion] = (),
        known: Mapping[str, Array] | None = None,
        *,
        searched: bool = False,
    ) -> LinearModel:
        fitter, candidates = self.fitter, self.fitter.candidates
        fit, estimates = fitter.estimate(terms)
        self._remember(fit)
        deviance, rank = fit.deviance, fit.rank
        del fit  # The full model may yet be fitted, and both can be large.
        values = self._values(
            [terms],
            np.array([deviance]),
            np.array([rank]),
            [*suited(FORMULAS, fitter.family), *criteria],
            known or {},
        )
        return LinearModel(
            target=candidates.target,
            features=[candidates.names[term] for term in terms],
            coefficients=estimates.coefficients,
            terms=term_table(fitter, terms, estimates.wald),
            criteria={name: None if np.isnan(v[0]) else float(v[0]) for name, v in values.items()},
            n=fitter.n,
            n_params=rank + fitter.intercept,
            deviance=deviance,
            separated=estimates.separated,
            excluded=excluded_table(candidates.set_aside),
            searched=searched,
            dropped=candidates.dropped,
            _labels=labels_of(
                [candidates.variables[candidates.target], *candidates.variables_of(terms)]
            ),
            _null_deviance=fitter.null_deviance,
            _family=fitter.family,
            _predictors=estimates.predictors,
            _target=candidates.variables[candidates.target],
            _exposure=candidates.exposure,
        )
