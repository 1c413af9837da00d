"""The data of one model call, and every way of judging models on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_fsel.core.errors import ArgumentError, DataError
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.arguments.options import find_terms
from polars_fsel.fitting.models.criteria import (
    FORMULAS,
    FROM_ROWS,
    NEED_SIGMA,
    Criterion,
    CriterionContext,
    evaluate,
    name_of,
    rounding_scale,
    sign,
)
from polars_fsel.fitting.models.least_squares.press import press
from polars_fsel.fitting.search.rules import Formula, HeldOut, Judge
from polars_fsel.results.model import LinearModel, estimates
from polars_fsel.results.selection import excluded_table, no_features
from polars_fsel.stats.products.cross_products import CrossProducts
from polars_fsel.stats.products.design import Design, require_rows
from polars_fsel.stats.products.encoder import Rows
from polars_fsel.stats.products.terms import ONE, Term, parents_of, term_names, with_parents
from polars_fsel.stats.qr import UpdatableQR


@dataclass
class Study:
    products: CrossProducts
    candidates: list[Term]
    schema: dict[str, pl.DataType]
    """What the names and expressions in arguments are looked up in."""
    sigma2: float | None = None
    rows: Rows | None = None
    validation: CrossProducts | None = None
    full: list[int] | None = None
    """The terms of the full model, if not all."""
    _judges: dict[str, Judge] = field(default_factory=dict, init=False)
    _full: tuple[float, int] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        require_rows(self.products)
        self.set_aside = self.products.set_aside()
        self.terms = [t for t in self.candidates if self.set_aside.keys().isdisjoint(t)]
        self.names = term_names(self.terms)
        self.design = Design(self.products, self.terms)
        self.problem, self.n = self.design.problem, self.products.n
        self.intercept = int(self.design.intercept)

    def require_terms(self) -> None:
        if not self.terms:
            raise no_features(self.set_aside)

    @cached_property
    def _numbers(self) -> dict[frozenset[str], int]:
        return {frozenset(term): number for number, term in enumerate(self.terms)}

    @cached_property
    def parents(self) -> list[tuple[int, ...]]:
        return [
            tuple(self._numbers[frozenset(p)] for p in parents_of(term)) if len(term) > 1 else ()
            for term in self.terms
        ]

    def find(self, items: object) -> list[int]:
        """The numbers of the terms that arguments name, each after its parents."""
        found = find_terms(items, self.schema, self.products.spec.expressions())
        keys = map(frozenset, with_parents(term for term, _ in found))
        return [self._numbers[key] for key in keys if key in self._numbers]

    def full_terms(self) -> list[int]:
        return list(range(len(self.terms))) if self.full is None else self.full

    def fit(self, terms: Sequence[int]) -> UpdatableQR:
        """A factor of these terms. The full model's is costly, so what it shows is kept."""
        factor = self.problem.fit(terms)
        if self._full is None and set(terms) == set(self.full_terms()):
            # A perfect fit leaves rounding as its variance, which keeps the other models' order.
            self._full = factor.rss or factor.floor(), factor.rank + self.intercept
        return factor

    @property
    def _full_fit(self) -> tuple[float, int]:
        if self._full is None:
            self.fit(self.full_terms())
        assert self._full is not None
        return self._full

    @property
    def full_params(self) -> int:
        return self._full_fit[1]

    def require_full_model(self, what: str, way_out: str) -> None:
        if self.full_params >= self.n:
            raise DataError(
                f"{what} needs the full model, but with {self.columns:,} columns and "
                f"{self.n:,} rows it has no residual degrees of freedom. {way_out}"
            )

    @cached_property
    def columns(self) -> int:
        """How many columns the candidates have."""
        return int(self.problem.widths[self.full_terms()].sum())

    def setting(self, criteria: Sequence[Criterion]) -> CriterionContext:
        sigma2 = self.sigma2
        # With far more columns than rows the full model is saturated, and costly to confirm so.
        hopeless = self.columns > 2 * self.n > 400
        if sigma2 is None and not hopeless and any(c in NEED_SIGMA for c in criteria):
            rss, size = self._full_fit
            sigma2 = rss / (self.n - size) if size < self.n else None
        tss = float(self.problem.norms[-1] ** 2)
        return CriterionContext(float(self.n), self.intercept, tss, self.columns, sigma2 or np.nan)

    def require(self, criterion: Criterion) -> None:
        """Refuse a criterion that would be undefined for every model."""
        if criterion in NEED_SIGMA and np.isnan(self.setting([criterion]).sigma2):
            self.require_full_model(f"`{criterion}`", "Give `sigma2=`, or use `ebic` or `cv`")

    def judge(self, criterion: Criterion) -> Judge:
        """What scores models by a criterion, signed so that less is better."""
        if criterion in FROM_ROWS:
            if criterion not in self._judges:
                self._judges[str(criterion)] = self._empirical(str(criterion))
            return self._judges[str(criterion)]
        setting, direction = self.setting([criterion]), sign(criterion)
        return Formula(
            lambda rss, rank: direction * evaluate(criterion, rss, rank + self.intercept, setting),
            rounding_scale(criterion, self.n),
        )

    def _empirical(self, name: str) -> Judge:
        if name == "press":
            rows = self.rows
            if rows is None:
                raise ArgumentError("`press` reads the rows, so it needs a frame; use `cv`")
            return Judge(lambda models: press(rows, self.design, models))
        if name == "validation":
            if self.validation is None:
                raise ArgumentError("the criterion `validation` needs rows in `validation=`")
            problem = replace(self.problem, held=self.design.project(self.validation.factor))
            weight = float(self.validation.squares[self.products.index[ONE]])
            return HeldOut([problem], [self.n - self.intercept], weight)
        problems, dfs = [], []
        for training, held in self.splits():
            design = Design(training, self.terms)
            problems.append(replace(design.problem, held=design.project(held.factor)))
            dfs.append(training.n - self.intercept)
        return HeldOut(problems, dfs, self.design.weight)

    def splits(self) -> list[tuple[CrossProducts, CrossProducts]]:
        """For each fold, the other folds and itself."""
        labels = list(self.products.folds)
        if len(labels) < 2:
            raise DataError(
                "cross-validation needs at least two folds with rows. "
                "Give `folds=` to `cross_products`, or check the column of folds"
            )
        only = self.products.only
        return [(only(k for k in labels if k != label), only([label])) for label in labels]

    def table(
        self,
        models: Sequence[Sequence[int]],
        rss: Array,
        rank: Array,
        criteria: Sequence[Criterion],
        known: dict[str, Array] | None = None,
    ) -> dict[str, object]:
        """The columns of a table with one row a model. `known` has criteria already computed."""
        features = pl.Series([[self.names[t] for t in m] for m in models], dtype=pl.List(pl.String))
        columns: dict[str, object] = {
            "features": features,
            "n_params": rank + self.intercept,
            "rss": rss,
        }
        return columns | self.values(models, rss, rank, ["r2", *criteria], known)

    def values(
        self,
        models: Sequence[Sequence[int]],
        rss: Array,
        rank: Array,
        criteria: Sequence[Criterion],
        known: dict[str, Array] | None = None,
    ) -> dict[str, Array]:
        setting, values = self.setting(criteria), {}
        for criterion in criteria:
            name = name_of(criterion)
            if name in values and callable(criterion):
                raise ArgumentError(
                    f"two criteria are both called {name!r}; define them with `def`"
                )
            if known and name in known:
                values[name] = known[name]
            elif criterion in FROM_ROWS:
                values[name] = self.judge(criterion).models(models, rss, rank)
            else:
                values[name] = evaluate(criterion, rss, rank + self.intercept, setting)
        return values

    def model(
        self,
        terms: Sequence[int],
        criteria: Sequence[Criterion] = (),
        known: dict[str, Array] | None = None,
        *,
        searched: bool = False,
    ) -> LinearModel:
        factor = self.fit(terms)
        coefficients, predictor = estimates(self.design, terms, factor)
        rss, rank = np.array([factor.rss]), np.array([factor.rank])
        del factor  # The full model may yet be fitted, and both can be large.
        values = self.values([terms], rss, rank, [*FORMULAS, *criteria], known)
        assert self.products.target is not None
        return LinearModel(
            self.products.target,
            [self.names[term] for term in terms],
            coefficients,
            {name: None if np.isnan(v[0]) else float(v[0]) for name, v in values.items()},
            self.n,
            int(rank[0]) + self.intercept,
            float(rss[0]),
            self.design.positive_class,
            excluded_table(self.set_aside),
            searched,
            predictor,
        )
