"""The error and stability of a whole selection procedure."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_fsel.columns import Frame, IntoColumn, values_of
from polars_fsel.errors import ArgumentError, ArgumentTypeError, DataError
from polars_fsel.fitting.criteria import FROM_ROWS
from polars_fsel.fitting.fits import fit
from polars_fsel.fitting.folds import DEFAULT_FOLDS
from polars_fsel.fitting.model import LinearModel
from polars_fsel.fitting.options import ModelOptions, check_options, is_column, specify
from polars_fsel.fitting.prepare import Data
from polars_fsel.fitting.products import CrossProducts
from polars_fsel.fitting.recipe import SearchResult, choose, search
from polars_fsel.fitting.rows import Rows
from polars_fsel.fitting.scan import folding_for
from polars_fsel.fitting.terms import ONE
from polars_fsel.resolve import resolve, schema_of
from polars_fsel.selection import Selection
from polars_fsel.summary import Summarised, number, text_table
from polars_fsel.threads import few_blas_threads

_CHANGED = (
    "the function changes or adds columns, which held-out rows would not get. Do that before "
    "`validate`, or give expressions as the target and features"
)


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
    "cv" or "validation". Those, and a function, are run once on all the rows, to learn which
    they use, and then on each fold's training rows; each fold costs two scans more.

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
    ids = source.roots(*(name for names in source.roles.values() for name in names))
    shown, whole = cs.by_name(schema_of(frame)), _run(select, frame)
    if not set(ids).isdisjoint(whole._candidates):
        shown -= cs.by_name(ids)  # The function would take the fold or group for a feature.
        whole = _run(select, frame.select(shown))

    rows = _rows(frame, whole, options)
    source, folding = rows.source, folding_for([rows.source], options)
    numbered, position = rows.numbered(frame, original=True)  # type: ignore[type-var]
    label = folding.label(position, lambda ids: source.original(ids)[0]).cast(pl.String)
    labels = numbered.lazy().select(label.unique().sort()).collect().to_series()
    for fold in map(folding.name, labels):
        training = numbered.filter(label != fold).select(shown)
        selection = _run(select, training)
        if isinstance(selection, SearchResult):
            model = selection.model
        else:
            model = fit(training, *_inputs(selection))
        _require_unchanged(model, _errors(model, rows, training))
        held = numbered.filter(label == fold)
        yield _Outcome(fold, *_errors(model, rows, held), selection.features)


def _run(select: Callable[..., Selection], frame: Frame) -> Selection:
    selection = select(frame)
    if not isinstance(selection, Selection) or selection.target is None:
        raise ArgumentTypeError(
            "the function must return a Selection that was made with a target: "
            "end it with a search, or with `screen` rather than `keep_best`"
        )
    if not schema_of(frame).keys() >= {*selection.columns, *selection._spared}:
        raise ArgumentError(_CHANGED)
    return selection


def _inputs(selection: Selection) -> tuple[IntoColumn, list[IntoColumn]]:
    assert selection._inputs is not None
    return selection._inputs


def _rows(frame: Frame, selection: Selection, options: ModelOptions) -> Rows:
    """The rows of the frame that a model of this selection's kind uses."""
    if isinstance(selection, SearchResult):
        own = selection._recipe.options
        target, complete = selection._recipe.target, selection._complete
        options = options | {"weights": own.get("weights"), "missing": "drop"}
    else:
        target, complete = _inputs(selection)[0], []
    return Rows(*specify(frame, target, complete, options))


def _errors(model: LinearModel, rows: Rows, frame: Frame) -> tuple[int, float, float]:
    """The number of a frame's rows, their weight, and their sum of squared errors."""
    source, spec = rows.source, rows.spec
    assert spec.target is not None
    y = values_of(source.original(spec.target))
    if model.positive_class is not None:
        y = (y.cast(pl.String) == model.positive_class).cast(pl.Float64)
    w = pl.lit(1.0) if spec.weights is None else values_of(source.original(spec.weights))
    scored = frame.lazy().select(error=(y - model.predict()) ** 2, w=w)
    totals = scored.select(pl.len(), pl.col("w").sum(), pl.col("error").dot("w"))
    return totals.collect().row(0)


def _require_unchanged(model: LinearModel, training: tuple[int, float, float]) -> None:
    """Held-out rows do not pass through the function, so the model must take rows as they are."""
    n, _, rss = training
    tss = model.rss / max(1 - (model.criteria["r2"] or 0), 1e-12) or rss * 1e12
    if n == model.n and abs(rss - model.rss) > 1e-4 * model.rss + 1e-9 * tss:
        raise ArgumentError(_CHANGED)
