"""The error and stability of a whole selection procedure."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_fsel.columns import Frame, IntoColumn, col, is_present, unused_name, values_of
from polars_fsel.errors import ArgumentError, ArgumentTypeError, DataError
from polars_fsel.fitting.criteria import FROM_ROWS
from polars_fsel.fitting.fits import fit
from polars_fsel.fitting.folds import DEFAULT_FOLDS
from polars_fsel.fitting.options import ModelOptions, check_options, is_column
from polars_fsel.fitting.prepare import Data
from polars_fsel.fitting.products import CrossProducts
from polars_fsel.fitting.recipe import SearchResult, choose, search
from polars_fsel.fitting.scan import folding_for
from polars_fsel.fitting.terms import ONE
from polars_fsel.resolve import resolve, schema_of
from polars_fsel.selection import Selection
from polars_fsel.summary import Summarised, number, text_table
from polars_fsel.threads import few_blas_threads


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Summarised):
    """What `validate` found."""

    mse: float
    """The mean squared error over all held-out rows."""
    std_error: float
    """The standard deviation of the folds' errors, over the root of their number."""
    frequency: pl.DataFrame
    """`feature`, and the `share` of folds that chose it, most often first."""
    folds: pl.DataFrame
    """`fold`, its held-out `n` and `mse`, and the `features` chosen without it."""

    def __repr__(self) -> str:
        head = (
            f"Mean squared error {number(self.mse)} ± {number(self.std_error)}, with the "
            f"selection repeated in {self.folds.height} folds"
        )
        return "\n".join([head, *text_table(self.frequency, ".frequency")])


class _Outcome(NamedTuple):
    fold: str
    n: int
    weight: float
    errors: float
    features: list[str]


def validate(
    frame: Data,
    search: Selection | Callable[..., Selection],
    *,
    folds: int | IntoColumn = DEFAULT_FOLDS,
    groups: IntoColumn | None = None,
    seed: int = 0,
) -> Validation:
    """Cross-validate the choice itself, by repeating it without each fold.

    `search` is the result of a search, or a function from a frame to a `Selection`, which can
    cover the filters before a search too. It may choose columns and rows, but must not change
    values: give transforms as expressions. A filter's selection is judged by a linear fit. A
    search's own `groups` or column of `folds` is used again, and cross-products keep their folds.

    A result costs the scans of `cross_products`, usually one, unless its criterion is "press",
    "cv" or "validation". Those, and a function, are run on each fold's training rows, and each
    fold costs two scans more.

    >>> df = pl.DataFrame({"a": range(20), "y": [2 * i + i % 2 for i in range(20)]})
    >>> df.fsel.validate(df.fsel.stepwise("y"), folds=5).frequency.rows()
    [('a', 1.0)]
    """
    options: ModelOptions = {"folds": folds, "groups": groups, "seed": seed}
    check_options(options, validate)
    if isinstance(search, SearchResult):
        outcomes = list(_of_result(frame, search, options))
    elif not callable(search):
        raise ArgumentTypeError(
            "`search` must be the result of a search, or a function from a frame to a Selection, "
            'such as `lambda rows: rows.fsel.screen("y", k=5)`'
        )
    elif isinstance(frame, CrossProducts):
        raise ArgumentError("a function needs a frame, not cross-products")
    else:
        outcomes = list(_of_function(frame, search, options))

    outcomes = [outcome for outcome in outcomes if outcome.n]
    errors = np.array([outcome.errors / outcome.weight for outcome in outcomes])
    if len(errors) < 2:
        raise DataError("cross-validation needs at least two folds with rows")
    counts = Counter(feature for outcome in outcomes for feature in outcome.features).most_common()
    return Validation(
        float(np.average(errors, weights=[outcome.weight for outcome in outcomes])),
        float(errors.std(ddof=1) / np.sqrt(len(errors))),
        pl.DataFrame(
            [(feature, count / len(errors)) for feature, count in counts],
            {"feature": pl.String, "share": pl.Float64},
            orient="row",
        ),
        pl.DataFrame(
            [(o.fold, o.n, error, o.features) for o, error in zip(outcomes, errors, strict=True)],
            {"fold": pl.String, "n": pl.Int64, "mse": pl.Float64, "features": pl.List(pl.String)},
            orient="row",
        ),
    )


def _roles(options: ModelOptions) -> list[str]:
    """Which of `folds` and `groups` are given as columns."""
    return [role for role in ("folds", "groups") if is_column(options.get(role))]


def _of_result(data: Data, result: SearchResult, options: ModelOptions) -> Iterator[_Outcome]:
    recipe = result._recipe
    if recipe.lacks:
        raise ArgumentError(f"this result does not keep {recipe.lacks}; give `validate` a function")
    own: Any = {role: recipe.options.get(role) for role in _roles(recipe.options)}
    if isinstance(data, CrossProducts):
        if (data.target, data.n) != (result.target, result.n) or not (
            recipe.on_products or recipe.options.keys() <= {"intercept", "sigma2"}
        ):
            raise ArgumentError(
                "this result is not of these cross-products; run the search on them"
            )
    elif recipe.on_products:
        raise ArgumentError("this result is of cross-products; give `validate` those, with folds")
    else:
        options = options if _roles(options) else options | own
        clash = any(options.get(role) is not recipe.options.get(role) for role in own)
        if clash or recipe.criterion in FROM_ROWS or recipe.options.get("validation") is not None:
            yield from _of_function(data, lambda rows: search(rows, recipe), options)
            return
        recipe = replace(recipe, options=recipe.options | options)
    study = recipe.study(data, folded=True)
    with few_blas_threads(study.problem.matrix.size):
        for training, held in study.splits():
            fold = replace(study, products=training, rows=None)
            path = choose(fold, recipe)[1]
            terms = path.models[path.chosen or 0]
            tested = replace(fold.problem, held=fold.design.project(held.factor)).fit(terms)
            weight = float(held.squares[held.index[ONE]])
            names = [fold.names[term] for term in terms]
            yield _Outcome(next(iter(held.folds)), held.n, weight, tested.held_error(), names)


def _of_function(
    frame: Frame, select: Callable[..., Selection], options: ModelOptions
) -> Iterator[_Outcome]:
    roles = {role: options.get(role) for role in _roles(options)}
    source = resolve(frame, None, [], target_kinds=None, **roles)  # type: ignore[arg-type]
    folding = folding_for([source], options)
    # The target is not known until the function has run, so only blank rows can be passed over.
    filled = pl.any_horizontal(pl.all().is_not_null())
    name = unused_name("fold", source.dtypes)
    label = folding.label(filled.cast(pl.Int64).cum_sum() - 1).cast(pl.String).alias(name)
    labelled = source.frame.filter(filled).with_columns(label)
    labels = labelled.lazy().select(col(name).unique().sort()).collect().to_series()
    hidden = {root for names in source.roles.values() for n in names for root in source.roots(n)}
    own = pl.selectors.by_name(schema_of(frame))

    for fold in map(folding.name, labels):
        training = labelled.filter(col(name) != fold).select(own)
        selection = select(training)
        if isinstance(selection, Selection) and hidden & set(selection._candidates):
            # The function would take the fold or group column for a feature.
            selection = select(training.drop(pl.selectors.by_name(hidden)))
        yield _test(selection, training, labelled.filter(col(name) == fold).select(own), fold)


def _test(selection: Selection, training: Frame, held: Frame, fold: str) -> _Outcome:
    options: ModelOptions = {}
    if isinstance(selection, SearchResult):
        model, options = selection.model, selection._recipe.options
        target = selection._recipe.target
    elif isinstance(selection, Selection) and selection._inputs is not None:
        target, features = selection._inputs
        model = fit(training, target, features)
    else:
        raise ArgumentTypeError(
            "the function must return a Selection that was made with a target: "
            "end it with a search, or with `screen` rather than `keep_best`"
        )
    complete = set(selection._candidates) - set(selection.excluded["feature"])

    def score(rows: Frame) -> tuple[int, float, float]:
        source = resolve(rows, target, [], weights=options.get("weights"))
        assert source.target is not None
        y, w = values_of(source.original(source.target)), pl.lit(1.0)
        if model.positive_class is not None:
            y = (y.cast(pl.String) == model.positive_class).cast(pl.Float64)
        for name in source.roles["weights"]:
            w = values_of(source.original(name))
        for name in complete if options.get("missing") == "drop" else ():
            rows = rows.filter(is_present(source.original(name)))
        scored = rows.lazy().select(error=(y - model.predict()) ** 2, w=w)
        scored = scored.filter(pl.col("error").is_not_null(), pl.col("w") > 0)
        totals = scored.select(pl.len(), pl.col("w").sum(), pl.col("error").dot("w"))
        return totals.collect().row(0)

    # Held-out rows do not pass through the function, so the model must take rows as they are.
    changed = not schema_of(training).keys() >= {*selection.columns, *selection._spared}
    if not changed:
        n, _, rss = score(training)
        tss = model.rss / max(1 - (model.criteria["r2"] or 0), 1e-12) or rss * 1e12
        changed = n == model.n and abs(rss - model.rss) > 1e-4 * model.rss + 1e-9 * tss
    if changed:
        raise ArgumentError(
            "the function changes or adds columns, which held-out rows would not get. Do that "
            "before `validate`, or give expressions as the target and features"
        )
    return _Outcome(fold, *score(held), selection.features)
