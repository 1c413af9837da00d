"""Running a score: now or on collection, on all the rows or on each group."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_fsel.core.columns import FrameT, col, series, unused_name
from polars_fsel.scan.levels import MAX_GROUPS, too_many_groups
from polars_fsel.scan.source import HELD_CELLS, Source
from polars_fsel.tables.builder import LAST_FIELDS, Fields, ScoreTable, key_names, with_keys


class Score(NamedTuple):
    """A score table's own columns, and how to fill them."""

    fields: Fields
    fill: Callable[[Source], ScoreTable]
    knows_groups: bool = False


def score_table(frame: FrameT, source: Source, score: Score) -> FrameT:
    schema: Fields = {"feature": pl.String, **score.fields, **LAST_FIELDS}

    def compute(rows: Source) -> pl.DataFrame:
        return score.fill(rows).table(score.fields)

    return any_table(frame, source, schema, compute, knows_groups=score.knows_groups)


def any_table(
    frame: FrameT,
    source: Source,
    fields: Fields,
    compute: Callable[[Source], pl.DataFrame],
    *,
    knows_groups: bool = False,
) -> FrameT:
    """`compute(source)` for a DataFrame; for a LazyFrame, a plan that will call it."""
    keys = source.roles.get("group_by", [])
    names = key_names(keys, list(fields))
    schema: dict[str, Any] = {
        **{name: source.dtypes[key] for name, key in zip(names, keys, strict=True)},
        **fields,
    }

    def run() -> pl.DataFrame:
        if knows_groups or not keys:
            return compute(source.over(source.frame))
        heads, tables = [], []
        for key, rows in _each_group(source, keys):
            tables.append(compute(rows))
            heads.append(key[np.zeros(tables[-1].height, np.intp)])
        if not tables:
            return pl.DataFrame(schema=schema)
        return with_keys(pl.concat(heads), pl.concat(tables))

    if isinstance(frame, pl.DataFrame):
        return run()
    return pl.defer(run, schema=schema).cache()


def _each_group(source: Source, keys: list[str]) -> Iterator[tuple[pl.DataFrame, Source]]:
    """Each group's key and rows. A lazy frame is read in runs of groups that fit in memory."""
    used = [*keys, *source.features, *source.unsuited_text()]
    frame = source.frame.lazy().select(cs.by_name(source.empty(used).columns))
    by = [col(k).fill_nan(None) if source.dtypes[k].is_float() else col(k) for k in keys]
    frame = frame.with_columns(by)
    size = unused_name("size", keys)
    sizes = frame.group_by(cs.by_name(keys)).len(size).head(MAX_GROUPS + 1).collect()
    if sizes.height > MAX_GROUPS:
        raise too_many_groups(keys)
    most = np.inf if isinstance(source.frame, pl.DataFrame) else HELD_CELLS / len(used)
    sizes = sizes.sort(size)
    counts = sizes[size].to_numpy().astype(np.int64)
    runs = np.where(counts > most, -1 - np.arange(len(counts)), np.cumsum(counts) // most)
    for run in np.unique(runs):
        chosen = sizes.filter(runs == run)[keys]
        rows = frame
        if chosen.height < sizes.height:
            on = [col(key) for key in keys]
            # The filter does nothing that the join does not, but the reader can apply it.
            near = [col(k).is_in(series(chosen, k).implode(), nulls_equal=True) for k in keys]
            rows = frame.filter(near).join(
                chosen.lazy(), on, "semi", nulls_equal=True, maintain_order="left"
            )
        if run < 0:
            yield chosen, replace(source, frame=rows, roles={})
        else:
            held = Source(rows, source.dtypes, None, [])
            for group in held.whole(source.empty(used).columns).partition_by(cs.by_name(keys)):
                yield group[keys].head(1), replace(source, frame=group, roles={})
