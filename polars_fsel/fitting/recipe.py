"""Running a search on a study, and reporting what it found."""

import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_fsel.core.arguments import as_list
from polars_fsel.core.columns import roots_of
from polars_fsel.core.errors import ArgumentError, DataError, check_count, warn
from polars_fsel.core.numerics import Array, best_first, first_best
from polars_fsel.fitting.arguments.options import ModelOptions
from polars_fsel.fitting.models.criteria import (
    FROM_ROWS,
    USUAL,
    Criterion,
    check_criterion,
    name_of,
    sign,
)
from polars_fsel.fitting.prepare import Data, prepare, shift_arguments
from polars_fsel.fitting.search.rules import Constraints, HeldOut, Judge, Path
from polars_fsel.fitting.search.stepwise import Thresholds
from polars_fsel.fitting.study import Study
from polars_fsel.results.model import LinearModel
from polars_fsel.results.selection import Selection
from polars_fsel.results.summary import number
from polars_fsel.scan.threads import few_blas_threads
from polars_fsel.stats.products.cross_products import CrossProducts
from polars_fsel.stats.products.terms import ModelSpec


@dataclass(frozen=True, eq=False)
class Recipe:
    """A search with all its arguments, but not its data, so that it can be repeated."""

    method: str
    run: Callable[..., Path]
    target: Any
    features: Any
    criterion: Criterion
    include: list[object]
    min_features: int | None
    max_features: int | None
    options: ModelOptions
    start: list[object] | None = field(default_factory=list)
    """None starts from the full model."""
    thresholds: Thresholds | None = None
    steps: bool = False
    """Whether the search judges each move itself."""
    square: bool = True
    on_products: bool = False
    lacks: str | None = None
    """What a result does not keep, and so cannot be repeated without."""

    def __post_init__(self) -> None:
        check_criterion(self.criterion, "auto", *["p_value"] * self.steps)
        check_count("min_features", self.min_features, optional=True)
        check_count("max_features", self.max_features, optional=True)
        if self.max_features is not None and (self.min_features or 0) > self.max_features:
            raise ArgumentError("`min_features` is above `max_features`")
        if self.criterion == "validation" and self.options.get("validation") is None:
            raise ArgumentError("the criterion `validation` needs rows in `validation=`")

    def study(self, data: Data, *, folded: bool = False) -> Study:
        return prepare(
            data,
            self.target,
            self.features,
            self.options,
            also=[*self.include, *(self.start or [])],
            folded=folded or self.criterion == "cv",
            square=self.square,
        )

    def kept(self) -> "Recipe":
        """What a result may hold: no rows."""
        if isinstance(self.options.get("validation"), pl.DataFrame | pl.LazyFrame):
            options: ModelOptions = {**self.options, "validation": None}
            return replace(self, options=options, criterion="auto", lacks="its validation frame")
        return self

    def __getstate__(self) -> dict[str, object]:
        try:
            pickle.dumps(self.criterion)
        except (pickle.PicklingError, AttributeError):  # A lambda must not stop a result's pickle.
            return self.__dict__ | {"criterion": "auto", "lacks": "its criterion, once pickled"}
        return self.__dict__


@dataclass(frozen=True, eq=False, repr=False)
class SearchResult(Selection):
    """The `Selection` that a search returns."""

    model: LinearModel
    criterion: str
    stop_reason: str
    candidates: pl.DataFrame | None
    """For `stepwise`, every move weighed at every step."""
    exact: bool | None
    """For `best_subset`, whether the whole path is proven."""
    _recipe: Recipe
    _spec: ModelSpec
    _origins: dict[str, float]
    """For each number, a value that the search saw."""

    def _headline(self) -> str:
        return f"{super()._headline()}, by {self.criterion}"

    def _details(self) -> list[str]:
        fit = self.model.fit_line()
        for name in dict.fromkeys([self.criterion, "validation"]):
            if name in self.model.criteria and name not in ("adj_r2", "aic", "bic"):
                fit += f", {name} {number(self.model.criteria[name])}"
        return [f"Fit: {self.model.n_params} parameters, {fit}", f"Stopped: {self.stop_reason}"]

    def _notes(self) -> list[str]:
        return self.model.notes()


def search(data: Data, recipe: Recipe) -> SearchResult:
    target, features = shift_arguments(data, recipe.target, recipe.features)
    features = None if features is None else as_list(features)  # An iterator would run dry.
    recipe = replace(
        recipe, target=target, features=features, on_products=isinstance(data, CrossProducts)
    )
    study = recipe.study(data)
    study.require_terms()
    with few_blas_threads(study.problem.matrix.size):
        criterion, path, values = choose(study, recipe)
        return _result(study, recipe, criterion, path, values)


def choose(study: Study, recipe: Recipe) -> tuple[Criterion, Path, Array]:
    """Run the search. Returns the criterion in use, the path with its choice, and its values."""
    criterion, rules = _rules(study, recipe)
    if recipe.start is None:
        way_out = "Search forward, or narrow the features first with `screen` or `mrmr`"
        study.require_full_model(recipe.method, way_out)
    study.require(criterion)
    judge = recipe.thresholds if criterion == "p_value" else study.judge(criterion)
    run = partial(recipe.run, judge=judge)
    path = run(study.problem, rules)
    rss, rank = np.array(path.rss), np.array(path.rank)
    allowed = np.array([rules.least <= len(model) <= rules.most for model in path.models], bool)
    allowed &= rank < rules.df
    if not allowed.any():
        raise DataError(
            f"no model of {rules.least} to {rules.most} terms was found: too few of the features "
            f"are independent, or there are too few rows ({study.n:,})"
        )
    if path.values is not None:
        values = np.array(path.values)
    elif criterion == "cv":
        assert isinstance(judge, HeldOut)
        values = _error_by_size(path, judge, rules, run)
    else:
        assert isinstance(judge, Judge)
        values = judge.models(path.models, rss, rank)
    if criterion != "p_value" and np.isnan(values[allowed]).all():
        raise DataError(f"`{name_of(criterion)}` is undefined for every model, on {study.n:,} rows")
    if path.chosen is None:
        assert isinstance(judge, Judge)
        # Of tied models the least rank wins, then the best fit, then the fewest terms.
        order = np.argsort([len(model) for model in path.models], kind="stable")
        order = order[best_first(rss[order], 0)]
        order = order[np.argsort(rank[order], kind="stable")]
        order = order[allowed[order]]
        path.chosen = int(order[first_best(values[order], judge.scale) or 0])
    if path.exact is False:
        warn(f"{recipe.method} is not exact: {path.stop_reason}. Raise it, or lower `max_features`")
    return criterion, path, values * sign(criterion)


def _rules(study: Study, recipe: Recipe) -> tuple[Criterion, Constraints]:
    criterion, count = recipe.criterion, len(study.terms)
    include, least, most = study.find(recipe.include), recipe.min_features or 0, recipe.max_features
    start = (
        list(range(count)) if recipe.start is None else study.find(recipe.include + recipe.start)
    )
    if least > count:
        raise ArgumentError(f"`min_features` is {least}, but there are only {count} candidates")
    if most is not None and len(include) > most:
        raise ArgumentError(f"`include` has {len(include)} terms, but `max_features` is {most}")
    df = study.n - study.intercept
    if criterion == "auto":
        criterion = "ebic" if study.columns > study.n / 2 else "bic"
        if criterion == "ebic" and most is None:
            most = max(int(study.n / math.log(study.n)), least, len(include))
            if not least and not include:  # A few wide terms could still use up the rows.
                df = min(df, study.n // 2 + 1)
    most = count if most is None else min(most, count)
    return criterion, Constraints(
        study.parents, include, least, most, df, start, study.design.categoricals
    )


def _error_by_size(
    path: Path, folds: HeldOut, rules: Constraints, run: Callable[..., Path]
) -> Array:
    """Repeat the search in each training fold, and test its best model of at most each size."""
    errors = np.zeros(len(path.models))
    for problem, df in zip(folds.problems, folds.dfs, strict=True):
        own = run(problem, replace(rules, df=df))
        if own.exact is False:
            path.exact, path.stop_reason = False, "time_limit ran out in a fold"
        order = np.lexsort((-np.array(own.rss), np.array(own.rank)))
        places = np.searchsorted(np.array(own.rank)[order], path.rank, "right") - 1
        picks = order[places.clip(0)].tolist() if own.models else []
        tested = {pick: problem.fit(own.models[pick]).held_error() for pick in set(picks)}
        errors += [tested[pick] for pick in picks] or np.nan
    return errors / folds.weight


def _result(
    study: Study, recipe: Recipe, criterion: Criterion, path: Path, values: Array
) -> SearchResult:
    assert path.chosen is not None
    name, names = name_of(criterion), pl.Series(study.names, dtype=pl.String)
    extra = [criterion] + ["validation"] * (study.validation is not None)
    known = {name: values} if name in (*FROM_ROWS, "p_value") else {}
    steps = {
        column: pl.Series(
            entries, dtype={"action": pl.String, "alpha": pl.Float64}.get(column, pl.Int64)
        )
        for column, entries in path.extra.items()
    }
    if "feature" in steps:
        steps["feature"] = names.gather(steps["feature"])
    if "alpha" in steps:  # For columns of variance 1, as scikit-learn scales it.
        steps["alpha"] /= math.sqrt(study.design.weight)
    terms = path.models[path.chosen]
    own = {key: column[[path.chosen]] for key, column in known.items()}
    model = study.model(terms, [c for c in extra if c != "p_value"], own, searched=True)
    table = study.table(
        path.models, np.array(path.rss), np.array(path.rank), [*USUAL, *extra], known
    )
    table["chosen"] = np.arange(len(path.models)) == path.chosen
    variables = study.products.spec.variables

    def columns_of(names: list[str]) -> list[str]:
        return roots_of(column for name in names for column in variables[name].columns)

    assert study.products.target is not None
    return SearchResult(
        method=recipe.method,
        target=model.target,
        n=study.n,
        n_candidates=len(study.terms),
        features=model.features,
        columns=columns_of([name for term in terms for name in study.terms[term]]),
        path=pl.DataFrame({**steps, **table}, nan_to_null=True),
        excluded=model.excluded,
        _candidates=columns_of(
            [name for term in study.candidates for name in term]
            + [name for name in study.set_aside if name in variables]
        ),
        _spared=columns_of([model.target]),
        _inputs=None,
        model=model,
        criterion=name,
        stop_reason=path.stop_reason,
        candidates=_candidates(path, names, name, sign(criterion), study.intercept)
        if recipe.steps
        else None,
        exact=path.exact,
        _recipe=recipe.kept(),
        _spec=study.products.spec,
        _origins=study.products.origins,
    )


def _candidates(
    path: Path, names: pl.Series, criterion: str, sign: int, intercept: int
) -> pl.DataFrame:
    def column(name: str, dtype: type) -> Array:
        return np.concatenate([np.zeros(0, dtype), *(step[name] for step in path.candidates)])

    step, feature = column("step", np.int64), column("feature", np.int64)
    made = np.array([-1 if term is None else term for term in path.extra["feature"]] + [-1])
    columns = {
        "step": step,
        "action": pl.Series(["drop", "add"]).gather(column("adding", np.int64)),
        "feature": names.gather(feature),
        "n_params": column("rank", np.int64) + intercept,
        "rss": column("rss", np.float64),
        criterion: column("value", np.float64) * sign,
        "chosen": made[step] == feature,
    }
    return pl.DataFrame(columns, nan_to_null=True)
