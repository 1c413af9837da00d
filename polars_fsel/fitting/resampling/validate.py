"""The error and stability of a whole selection procedure."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.errors import ArgumentError, ArgumentTypeError, DataError
from polars_fsel.fitting.arguments.options import ModelOptions, check_options
from polars_fsel.fitting.models.criteria import FROM_ROWS
from polars_fsel.fitting.prepare import Data
from polars_fsel.fitting.recipe import SearchResult, choose, search
from polars_fsel.fitting.resampling.rerun import Outcome, column_roles, rerun
from polars_fsel.results.selection import Selection
from polars_fsel.results.summary import Summarised, number, text_table
from polars_fsel.scan.splitters import DEFAULT_FOLDS
from polars_fsel.scan.threads import few_blas_threads
from polars_fsel.stats.products.cross_products import CrossProducts
from polars_fsel.stats.products.terms import ONE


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
    "cv" or "validation". Those, and a function, are run on all the rows, to learn which they
    use, and then on each fold's training rows. Finding the folds costs a scan, and each fold two
    more; three if the function drops rows, and a fit besides if it ends in a filter.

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
        outcomes = list(rerun(frame, search, options))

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


def _of_result(data: Data, result: SearchResult, options: ModelOptions) -> Iterator[Outcome]:
    recipe = result._recipe
    if recipe.lacks:
        raise ArgumentError(f"this result does not keep {recipe.lacks}; give `validate` a function")
    own: Any = {role: recipe.options.get(role) for role in column_roles(recipe.options)}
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
        options = options if column_roles(options) else options | own
        clash = any(options.get(role) is not recipe.options.get(role) for role in own)
        if clash or recipe.criterion in FROM_ROWS or recipe.options.get("validation") is not None:
            yield from rerun(data, lambda rows: search(rows, recipe), options)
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
            yield Outcome(next(iter(held.folds)), held.n, weight, tested.held_error(), names)
