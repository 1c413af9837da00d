"""Running a function again on each fold's training rows, and testing its choice on the rest."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
import polars.selectors as cs

from polars_fsel.core.arguments import pick
from polars_fsel.core.columns import Data, roots_of
from polars_fsel.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    ColumnNotFoundError,
    NothingToLearn,
    listing,
    reordered,
)
from polars_fsel.core.limits import MAX_SQUARE
from polars_fsel.fitting.arguments.options import Options
from polars_fsel.fitting.fits import fit
from polars_fsel.fitting.resampling.held_out import BlockErrors, ErrorScan
from polars_fsel.fitting.resampling.time_check import refuse_series
from polars_fsel.fitting.search.result import SearchResult
from polars_fsel.results.model import LinearModel
from polars_fsel.results.selection import ModelInputs, Selection
from polars_fsel.scan.parts import common_schema, conformed, map_parts
from polars_fsel.scan.splitters import Split, in_runs
from polars_fsel.stats.families import Family
from polars_fsel.stats.metrics import ErrorSums

_CHANGED = (
    "the function changes or adds columns, which held-out rows would not get. Do that before "
    "`validate`, or give expressions as the target and features"
)


class FoldResult(NamedTuple):
    fold: str
    features: list[str]
    family: Family
    errors: ErrorSums | None
    """None if the choice was too wide to fit."""
    empty: ErrorSums
    """Those of the empty model. Only its size and deviance are used."""


def rerun(
    data: Data, select: Callable[..., Selection], folding: Options, executor: Executor | None
) -> list[FoldResult]:
    data = conformed(data)
    # A first run on all the rows shows what the model reads, and so which rows can be dealt.
    schema, whole = common_schema(data), _run(select, data)
    ids = roots_of(column.given for column in pick(folding.fold_columns.values(), schema))
    hidden = cs.by_name([name for name in ids if name in whole._candidates])
    if not set(ids).isdisjoint(whole._candidates):  # It took the fold or group for a feature.
        whole = _run(select, map_parts(data, lambda part: part.drop(hidden)))
    inputs = _inputs(whole, folding)
    searched = [whole.model] if isinstance(whole, SearchResult) else []
    try:
        family = (searched[0] if searched else _fit(data, inputs, [], executor))._family
        inputs = inputs._replace(family=family.name)
        if folding.is_random:
            refuse_series(data, inputs.target, executor)
        classes = bool(family.classes) and not family.is_least_squares
        rows = ErrorScan.of(data, inputs, folding, executor, classes=classes)
    except ColumnNotFoundError:
        raise ArgumentError(_CHANGED) from None
    blocks = rows.errors(searched, seen=True)
    if searched and not _left_values_alone(searched[0], blocks.values()):
        raise ArgumentError(_CHANGED)
    labels = list(blocks)

    def without(split: Split) -> FoldResult:
        training = rows.only(in_runs(labels, split.training))
        training = map_parts(training, lambda part: part.drop(hidden))
        empty = _fit(training, inputs, [], executor)
        if absent := [value for value in family.classes if value not in empty.classes]:
            raise NothingToLearn(f"no row has {listing(absent)} in the target. Merge rare classes")
        selection = _run(select, training)
        if selection.n > sum(blocks[label].n for label in in_runs(labels, split.training)):
            raise ArgumentError(
                "the function used more rows than it was given, so it has seen those held out. "
                "Run it on its own argument, as in `lambda rows: rows.fsel.stepwise(...)`"
            )
        model = _model(selection, training, inputs, executor)
        tested = rows.errors([empty] if model is None else [empty, model])
        if {k: v.checksum for k, v in tested.items()} != {k: v.checksum for k, v in blocks.items()}:
            raise reordered()
        held = zip(*(tested[label].of_models for label in in_runs(labels, split.test)), strict=True)
        baseline, *own = (sum(sums, ErrorSums()) for sums in held)
        return FoldResult(split.name, selection.features, family, next(iter(own), None), baseline)

    return rows.splitter.for_each_split(labels, without)


def _inputs(whole: Selection, given: Options) -> ModelInputs:
    """What the selection's model reads. A filter has no family, and takes the one given."""
    assert whole._inputs is not None
    if whole._inputs.family == "auto":
        return whole._inputs._replace(family=given.family, exposure=given.exposure)
    require_same_family(whole._inputs.family, given)
    return whole._inputs


def _fit(
    data: Data, inputs: ModelInputs, features: Sequence[Any], executor: Executor | None
) -> LinearModel:
    return fit(
        data,
        inputs.target,
        features,
        weights=inputs.weights,
        intercept=inputs.intercept,
        family=inputs.family,
        exposure=inputs.exposure,
        executor=executor,
    )


def require_same_family(family: str, given: Options) -> None:
    if given.family not in ("auto", family) or given.exposure is not None:
        raise ArgumentError(
            f"the search has its own family, {family}. Give `family` and `exposure` "
            "to the search; here they are for judging a filter's choice"
        )


def _run(select: Callable[..., Selection], data: Data) -> Selection:
    selection = select(data)
    if not isinstance(selection, Selection) or selection.target is None:
        raise ArgumentTypeError(
            "the function must return a Selection that was made with a target: "
            "end it with a search, or with `screen` rather than `keep_best`"
        )
    if selection._inputs is None:
        raise ArgumentError("a selection that was read from a file cannot be repeated")
    if not common_schema(data).keys() >= {*selection.columns, *selection._spared}:
        raise ArgumentError(_CHANGED)
    return selection


def _model(
    selection: Selection, training: Data, inputs: ModelInputs, executor: Executor | None
) -> LinearModel | None:
    """None if a filter has chosen so much that a fit would only reproduce the training rows."""
    if isinstance(selection, SearchResult):
        return selection.model
    assert selection._inputs is not None
    if len(selection.features) + 1 >= min(selection.n, MAX_SQUARE):
        return None
    model = _fit(training, inputs, selection._inputs.features, executor)
    return model if model.n_params < model.n * model._family.outputs else None


def _left_values_alone(model: LinearModel, blocks: Collection[BlockErrors]) -> bool:
    """Whether the function fitted the frame's own values, as held-out rows will have them."""
    if model.separated or sum(block.n for block in blocks) != model.n:
        # A prior or other rows change the deviance. A value that it saw must still be in the frame.
        return bool(np.sum([block.seen for block in blocks], axis=0).all())
    deviance = sum(block.of_models[0].deviance for block in blocks)
    return abs(deviance - model.deviance) <= 1e-4 * model.deviance + 1e-9 * model._null_deviance
