"""The error and stability of a whole selection procedure."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.columns import Frame, IntoColumn, col, is_present, unused_name, values_of
from polars_fsel.errors import ArgumentError, ArgumentTypeError, DataError
from polars_fsel.fitting.fits import fit
from polars_fsel.fitting.folds import DEFAULT_FOLDS
from polars_fsel.fitting.options import ModelOptions, check_options, is_column
from polars_fsel.fitting.products import CrossProducts
from polars_fsel.fitting.recipe import Recipe, SearchResult, choose, search
from polars_fsel.fitting.scan import folding_for
from polars_fsel.fitting.study import Data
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
    cover the filters before a search too. A filter's selection is judged by a linear fit.

    A result costs the scans of `cross_products`, usually one, unless its criterion is "press",
    "cv" or "validation". Those, and a function, are run on each fold's training rows, and each
    fold costs a scan more.

    >>> df = pl.DataFrame({"a": range(20), "y": [2 * i + i % 2 for i in range(20)]})
    >>> df.fsel.validate(df.fsel.stepwise("y"), folds=5).frequency.rows()
    [('a', 1.0)]
    """
    options: ModelOptions = {"folds": folds, "groups": groups, "seed": seed}
    check_options(options)
    if isinstance(search, SearchResult):
        outcomes = list(_of_result(frame, search._recipe, options))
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


def _of_result(data: Data, recipe: Recipe, options: ModelOptions) -> Iterator[_Outcome]:
    if recipe.lacks:
        raise ArgumentError(f"this result does not keep {recipe.lacks}; give `validate` a function")
    if isinstance(data, CrossProducts):
        kept = {k: v for k, v in recipe.options.items() if k in ("intercept", "sigma2")}
        target = None if isinstance(recipe.target, pl.Expr) else recipe.target
        recipe = replace(recipe, options=kept, target=target)  # type: ignore[arg-type]
    elif recipe.criterion in ("press", "cv") or recipe.options.get("validation") is not None:
        yield from _of_function(data, lambda rows: search(rows, recipe), options)
        return
    else:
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
    roles = {r: options.get(r) for r in ("folds", "groups") if is_column(options.get(r))}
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
        raise ArgumentTypeError("the function must return a Selection that was made with a target")
    source = resolve(held, target, [], weights=options.get("weights"))
    assert source.target is not None
    y = values_of(
        (source.computed.get(source.target, col(source.target)), source.dtypes[source.target])
    )
    if model.positive_class is not None:
        y = (y.cast(pl.String) == model.positive_class).cast(pl.Float64)
    w = pl.lit(1.0)
    for name in source.roles["weights"]:
        w = values_of((source.computed.get(name, col(name)), source.dtypes[name]))
    if options.get("missing") == "drop":
        for name in set(selection._candidates) - set(selection.excluded["feature"]):
            held = held.filter(is_present(source.typed(name)))
    scored = held.lazy().select(error=(y - model.predict()) ** 2, w=w)
    scored = scored.filter(pl.col("error").is_not_null(), pl.col("w") > 0)
    totals = scored.select(pl.len(), pl.col("w").sum(), pl.col("error").dot("w")).collect()
    n, weight, errors = totals.row(0)
    return _Outcome(fold, n, weight, errors, selection.features)
