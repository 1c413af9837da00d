"""The error and stability of a whole selection procedure."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.errors import ArgumentError, ArgumentTypeError, DataError
from polars_fsel.fitting.arguments.options import Options
from polars_fsel.fitting.arguments.stand_in import ModelData
from polars_fsel.fitting.models.criteria import FROM_ROWS
from polars_fsel.fitting.resampling.rerun import FoldResult, require_same_family, rerun
from polars_fsel.fitting.search.choose import choose
from polars_fsel.fitting.search.result import SearchResult, run_search
from polars_fsel.results.selection import Selection
from polars_fsel.results.summary import Summarised, number, text_table
from polars_fsel.scan.splitters import DEFAULT_FOLDS, in_runs
from polars_fsel.stats.families import FamilyName
from polars_fsel.stats.products.cross_products import CrossProducts


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Summarised):
    """What `validate` found."""

    loss: float | None
    """The mean deviance over all held-out rows. For least squares it is the mean squared error."""
    mse: float | None
    """The mean squared error of the predictions. For classes it is the Brier score."""
    std_error: float | None
    """The standard deviation of the folds' losses, over the root of their number."""
    frequency: pl.DataFrame
    """`feature`, and the `share` of folds that chose it, most often first."""
    folds: pl.DataFrame
    """`fold`, its held-out `n`, `loss` and `mse`, and the `features` chosen without it."""
    reason: str | None = None
    """Why there is no error figure, if there is none."""

    def __repr__(self) -> str:
        name = "squared error" if self.loss == self.mse else "deviance"
        head = (
            f"Mean {name} {number(self.loss)} +/- {number(self.std_error)}, with the "
            f"selection repeated in {self.folds.height} folds"
        )
        if self.reason is not None:
            head = f"No error figure: {self.reason}"
        return "\n".join([head, *text_table(self.frequency, ".frequency")])


def validate(
    frame: ModelData,
    search: Selection | Callable[..., Selection],
    *,
    folds: int | IntoColumn = DEFAULT_FOLDS,
    groups: IntoColumn | None = None,
    seed: int = 0,
    family: FamilyName = "auto",
    exposure: IntoColumn | None = None,
    executor: Executor | None = None,
) -> Validation:
    """Cross-validate the choice itself, by repeating it without each fold.

    `search` is the result of a search, or a function from a frame to a `Selection`, which can
    cover the filters before a search too. It may choose columns and rows, but must not change
    values: give transforms as expressions. Given parts, it gets a list of parts.
    A filter's selection is judged by a linear fit. A
    search's own `groups` or column of `folds` is used again, and cross-products keep their folds.

    A result costs the scans of `cross_products`, usually one, unless its criterion is "press",
    "cv" or "validation". Those, and a function, are run on all the rows, to learn which they
    use, and then on each fold's training rows. Finding the folds costs a scan, and testing each
    fold one more; a function that ends in a filter adds a fit to each.

    >>> df = pl.DataFrame({"a": range(20), "y": [2 * i + i % 2 for i in range(20)]})
    >>> df.fsel.validate(df.fsel.stepwise("y"), folds=5).frequency.rows()
    [('a', 1.0)]
    """
    options = Options(folds=folds, groups=groups, seed=seed, family=family, exposure=exposure)
    if isinstance(search, SearchResult):
        results = list(_of_result(frame, search, options, executor))
    elif not callable(search):
        raise ArgumentTypeError(
            "`search` must be the result of a search, or a function from a frame to a Selection, "
            'such as `lambda rows: rows.fsel.screen("y", k=5)`'
        )
    elif isinstance(frame, CrossProducts):
        raise ArgumentError("a function needs a frame, not cross-products")
    else:
        results = list(rerun(frame, search, options, executor))

    results = [result for result in results if result.n]
    weights = np.array([result.weight for result in results])
    losses = np.array([result.deviance for result in results]) / weights
    errors = np.array([result.errors for result in results]) / weights
    if len(errors) < 2:
        raise DataError("cross-validation needs at least two folds with rows")
    counts = Counter(feature for result in results for feature in result.features).most_common()
    reason = None
    if unfitted := np.count_nonzero(np.isnan(errors)):
        reason = (
            f"in {unfitted} of {len(errors)} folds the choice was too wide for a fit to its "
            "rows. Choose fewer features, or end the function with a search"
        )
    return Validation(
        None if reason else float(np.average(losses, weights=weights)),
        None if reason else float(np.average(errors, weights=weights)),
        None if reason else float(losses.std(ddof=1) / np.sqrt(len(errors))),
        pl.DataFrame(
            [(feature, count / len(errors)) for feature, count in counts],
            {"feature": pl.String, "share": pl.Float64},
            orient="row",
        ),
        pl.DataFrame(
            [
                (o.fold, o.n, *own, o.features)
                for o, *own in zip(results, losses, errors, strict=True)
            ],
            {
                "fold": pl.String,
                "n": pl.Int64,
                "loss": pl.Float64,
                "mse": pl.Float64,
                "features": pl.List(pl.String),
            },
            orient="row",
        ).with_columns(pl.col("loss", "mse").fill_nan(None)),
        reason,
    )


def _of_result(
    data: ModelData, result: SearchResult, folding: Options, executor: Executor | None
) -> Iterator[FoldResult]:
    require_same_family(result, folding)
    own = replace(result._request.options, family=result.model.family)
    request = replace(result._request, options=own)
    if request.lost:
        raise ArgumentError(f"this result does not keep {request.lost}; give `validate` a function")
    if isinstance(data, CrossProducts):
        if (data.target, data.n) != (result.target, result.n) or not own.suit_cross_products:
            raise ArgumentError(
                "this result is not of these cross-products; run the search on them"
            )
    elif result._of_cross_products:
        raise ArgumentError("this result is of cross-products; give `validate` those, with folds")
    else:
        if not folding.fold_columns:
            folding = replace(folding, **own.fold_columns)  # type: ignore[arg-type]
        # The search's own column of folds or groups is no feature, even if others are asked for.
        other_folds = any(folding.columns.get(r) is not c for r, c in own.fold_columns.items())
        from_rows = request.criterion in FROM_ROWS or own.family != "gaussian"
        if other_folds or from_rows or own.validation is not None:
            yield from rerun(
                data, partial(run_search, request=request, executor=executor), folding, executor
            )
            return
        options = replace(own, folds=folding.folds, groups=folding.groups, seed=folding.seed)
        request = replace(request, options=options)

    evaluator = request.prepare(data, executor, folded=True)
    blocks = evaluator.fitter.blocks
    for split in evaluator.splitter.splits(blocks):
        fitter = evaluator.fitter.on_split(split, screen_again=True)
        terms = choose(replace(evaluator, fitter=fitter), request).terms
        features = [fitter.candidates.names[term] for term in terms]
        loss = fitter.fit(terms).held_out_loss()
        yield FoldResult(
            in_runs(blocks, split.test)[0], *fitter.held_out_size, loss, loss, features
        )
