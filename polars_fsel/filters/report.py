"""What the filters share: refusing bad data, and reporting a choice."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from polars_fsel.core.errors import DataError, infinite, one_line_hint
from polars_fsel.results.selection import (
    Exclusion,
    ModelInputs,
    Selection,
    added_columns,
    excluded_table,
    labels_of,
)
from polars_fsel.scan.census import Census
from polars_fsel.scan.source import Source
from polars_fsel.stats.grouped_moments import scan_moments
from polars_fsel.stats.moments import MomentReducer
from polars_fsel.stats.products.terms import Variable
from polars_fsel.tables.builder import ScoreTable


def refuse_bad_data(scores: ScoreTable) -> None:
    """What a table only notes, a filter must not choose around."""
    source, target = scores.source, scores.source.target
    scores.census.refuse_misread(unless=source.unsuited)
    if names := scores.infinite():
        if target is not None and source.dtypes[target].is_float():
            _, _, (cells,) = scan_moments(source, MomentReducer(source, [target]))
            if not np.isfinite(cells.moments.ss).all():
                raise infinite(source.label(target))
        raise infinite(source.label(names[0]))
    require_two_rows(source, scores.census)


def require_two_rows(source: Source, census: Census) -> None:
    if census.rows < 2:
        having = "" if source.target is None else f" that have {source.target!r}"
        hint = one_line_hint(source.schema)
        raise DataError(f"a filter needs at least 2 rows{having}; got {census.rows}{hint}")


def unscored(scores: ScoreTable) -> dict[str, str]:
    """The features that a table has no score for, or that are constant, each with its note."""
    notes = scores.notes()
    rows = np.flatnonzero(np.isnan(scores["key"][:, 0]))
    return {scores.features[row]: notes[row] or "no score" for row in rows}


def selection(
    method: str,
    source: Source,
    census: Census,
    chosen: Sequence[str],
    path: pl.DataFrame,
    excluded: Mapping[str, str | Exclusion],
) -> Selection:
    target = source.target
    expressions = {name: Variable.of(source, name) for name in chosen if name in source.computed}
    variables = list(expressions.values())
    arguments = [expressions[name].argument if name in expressions else name for name in chosen]
    response = [Variable.of(source, name) for name in source.required]
    return Selection(
        method=method,
        target=target,
        n=census.rows,
        n_candidates=len(source.features),
        features=list(chosen),
        columns=source.roots(*chosen),
        path=path,
        excluded=excluded_table({**excluded, **source.unsuited_reasons(), **census.misread}),
        _candidates=source.roots(*source.features),
        _spared=[] if target is None else source.roots(target),
        _labels=labels_of(response + variables),
        _added=added_columns(variables, source.schema),
        _inputs=next((ModelInputs(y.argument, arguments) for y in response), None),
    )
