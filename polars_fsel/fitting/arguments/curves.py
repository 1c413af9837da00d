"""The curves among a call's terms, and their knots."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from polars_fsel.core.columns import NUMERIC, floats, require_kind
from polars_fsel.fitting.arguments.terms import Curve, as_terms, find_terms
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.collect import IN_MEMORY_CELLS, Collect
from polars_fsel.scan.driver import count_rows, scan
from polars_fsel.scan.source import Source
from polars_fsel.stats.products.terms import ModelSpec, Term, Variable
from polars_fsel.stats.splines import knots_at_quantiles

_KNOT_ROWS = 100_000  # Of more rows than this, evenly spaced ones place the knots.


def with_curves(
    source: Source, spec: ModelSpec, items: Sequence[object], *, all_lines: bool, every: bool
) -> ModelSpec:
    """Add the curves that `items` ask for, or with `every` one for each number. It may scan.

    Unless `all_lines`, a column that only a curve has asked for is not offered as a line.
    """
    schema = source.dtypes | source.schema
    items = as_terms(items, schema)
    asked: dict[str, tuple[str, Curve]] = {}
    for item in items:
        for (line,), named in (
            find_terms(item.column, schema, source.computed) if isinstance(item, Curve) else ()
        ):
            assert isinstance(item, Curve)
            if named:
                require_kind(line, source.dtypes[line], NUMERIC, "the curve's column")
            if line in source.features and not source.is_text(line):
                asked[item.name(line, schema)] = line, item
    if not (asked or every):
        return spec
    lines = set(source.features)
    if asked and not all_lines:
        others = find_terms([i for i in items if not isinstance(i, Curve)], schema, source.computed)
        lines = {name for term, _ in others for name in term}
    numbers = [name for name in source.features if name in lines and not source.is_text(name)]
    offered = {
        Curve(name).name(name, schema): (name, Curve(name)) for name in numbers if every
    } | asked

    values = _sample(source, [line for line, curve in offered.values() if not curve.knots])
    variables, curves_of = dict(spec.variables), defaultdict(list)
    for name, (line, curve) in offered.items():
        knots = curve.knots or knots_at_quantiles(floats(values.column(line)), curve.df)
        if len(knots) > 2 or name in asked:
            variables[name] = Variable(name, False, line=line, knots=knots)
            curves_of[line].append((name,))
    terms: list[Term] = []
    for term in spec.terms:
        terms += [term] * lines.issuperset(term) + curves_of[term[0]] * (len(term) == 1)
    return replace(spec, variables=variables, terms=terms)


def _sample(source: Source, names: list[str]) -> Batch:
    if not names:
        return Batch(pl.DataFrame())
    most = min(_KNOT_ROWS, max(IN_MEMORY_CELLS // len(names), 1000))
    return scan(source, Collect(source, names, max(-(-count_rows(source) // most), 1)))
