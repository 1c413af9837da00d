"""What a search returns."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from polars_fsel.core.numerics import Array
from polars_fsel.fitting.arguments.candidates import Candidates
from polars_fsel.fitting.arguments.stand_in import ModelData
from polars_fsel.fitting.models.criteria import (
    FROM_ROWS,
    USUAL_CRITERIA,
    criterion_name,
    criterion_sign,
    suited,
)
from polars_fsel.fitting.models.fitter import Fitter
from polars_fsel.fitting.search.choose import Choice, choose
from polars_fsel.fitting.search.request import SearchRequest
from polars_fsel.results.json_format import Json
from polars_fsel.results.model import LinearModel
from polars_fsel.results.selection import Selection
from polars_fsel.results.summary import number
from polars_fsel.stats.products.cross_products import CrossProducts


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
    _request: SearchRequest | None
    """None if it was read from a file."""
    _of_cross_products: bool

    def _to_json(self) -> Json:
        own = {"criterion": self.criterion, "stop_reason": self.stop_reason, "exact": self.exact}
        return super()._to_json() | own | {"model": self.model._to_json()}

    @classmethod
    def _from_json(cls, stored: Json, **more: Any) -> Self:
        own = {name: stored[name] for name in ("criterion", "stop_reason", "exact")}
        model = LinearModel._from_json(stored["model"])
        return super()._from_json(
            stored, **own, model=model, candidates=None, _request=None, _of_cross_products=False
        )

    def _criterion(self) -> str:
        return self.criterion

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


_DETAIL_TYPES = {"step": pl.Int64, "action": pl.String, "feature": pl.Int64, "alpha": pl.Float64}


def run_search(data: ModelData, request: SearchRequest, executor: Executor | None) -> SearchResult:
    """Reduce the rows, run the search, and report its choice."""
    evaluator = request.prepare(data, executor)
    fitter, candidates = evaluator.fitter, evaluator.fitter.candidates
    candidates.require_any()
    choice = choose(evaluator, request)
    path, name = choice.path, criterion_name(choice.criterion)

    shown = [choice.criterion] + ["validation"] * (request.options.validation is not None)
    known = {name: choice.values}
    with evaluator.limited_threads():
        model = evaluator.model(
            choice.terms,
            [criterion for criterion in shown if criterion not in request.search.own_criteria],
            {name: choice.values[[choice.position]]} if name in FROM_ROWS else {},
            searched=True,
        )
        table = evaluator.table(
            path.models,
            np.array(path.deviance),
            np.array(path.rank),
            [*suited(USUAL_CRITERIA, fitter.family), *shown],
            known if name in (*FROM_ROWS, *request.search.own_criteria) else {},
        )
    details = {key: pl.Series(v, dtype=_DETAIL_TYPES[key]) for key, v in path.details.items()}
    if "feature" in details:
        details["feature"] = _names(candidates, details["feature"])
    chosen = np.arange(len(path.models)) == choice.position
    return SearchResult(
        method=request.search.name,
        n=fitter.n,
        path=pl.DataFrame({**details, **table, "chosen": chosen}, nan_to_null=True),
        excluded=model.excluded,
        **candidates.selected(choice.terms, model.family),
        model=model,
        criterion=name,
        stop_reason=path.stop_reason,
        candidates=_weighed_moves(fitter, choice),
        exact=path.exact,
        _request=request.without_rows(),
        _of_cross_products=isinstance(data, CrossProducts),
    )


def _names(candidates: Candidates, terms: pl.Series | Array) -> pl.Series:
    return pl.Series(candidates.names, dtype=pl.String).gather(terms)


def _weighed_moves(fitter: Fitter, choice: Choice) -> pl.DataFrame | None:
    steps = choice.path.weighed
    if steps is None:
        return None

    def joined(arrays: Iterable[Array], dtype: type = np.int64) -> Array:
        return np.concatenate([np.zeros(0, dtype), *arrays])

    step = joined(np.full(len(moves.terms), number) for number, moves in enumerate(steps, 1))
    terms = joined(moves.terms for moves in steps)
    values = joined((moves.values for moves in steps), np.float64)
    # By step, the term that moved. None did at the start, or after the last step.
    moved = np.array([-1, *choice.path.details["feature"][1:], -1])
    name = criterion_name(choice.criterion)
    columns: dict[str, Any] = {
        "step": step,
        "action": pl.Series(["drop", "add"]).gather(joined(moves.adding for moves in steps)),
        "feature": _names(fitter.candidates, terms),
        "n_params": joined(moves.outcomes.rank for moves in steps) + fitter.intercept,
        fitter.family.deviance_name: joined((m.outcomes.deviance for m in steps), np.float64),
        name: values * criterion_sign(choice.criterion),
    }
    if fitter.iterates:  # A move that could not win was not refitted, and has only a bound.
        settled = joined((m.outcomes.settled for m in steps), np.bool_)
        columns["bound"] = columns[name]
        for key in (fitter.family.deviance_name, name):
            columns[key] = np.where(settled, columns[key], np.nan)
    columns["chosen"] = moved[step] == terms
    return pl.DataFrame(columns, nan_to_null=True)
