"""The curves among a call's terms, and their knots."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from polars_fsel.core.columns import NUMERIC, floats, require_kind, without_gaps
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.arguments.terms import Curve, as_terms, find_terms
from polars_fsel.scan.collect import IN_MEMORY_CELLS
from polars_fsel.scan.driver import count_rows, scan
from polars_fsel.scan.reducer import Together
from polars_fsel.scan.sampling import RandomRows, Shares
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import Splitter
from polars_fsel.stats.products.terms import ModelSpec, Term, Variable
from polars_fsel.stats.splines import DEFAULT_DF, knots_at_quantiles

_KNOT_ROWS = 100_000  # Of more rows than this, a sample places the knots.
_FEW = 50  # values in a sample, from which knots would fall by chance


def with_curves(
    source: Source, spec: ModelSpec, items: Sequence[object], *, all_lines: bool, every: bool
) -> ModelSpec:
    """Add the curves that `items` ask for, or with `every` one for each number.

    Unless `all_lines`, a column that only a curve has asked for is not offered as a line.
    """
    schema = source.dtypes | source.schema
    items = as_terms(items, schema)
    asked: dict[str, Variable] = {}
    for item in (item for item in items if isinstance(item, Curve)):
        for (line,), named in find_terms(item.column, schema, source.computed):
            if named:
                require_kind(line, source.dtypes[line], NUMERIC, "the curve's column")
            if line in source.features and not source.is_text(line):
                name = item.name(line, schema)
                asked[name] = Variable(name, False, True, line=line, knots=item.knots, df=item.df)
    if not (asked or every):
        return spec
    lines = set(source.features)
    if asked and not all_lines:
        others = find_terms([i for i in items if not isinstance(i, Curve)], schema, source.computed)
        lines = {name for term, _ in others for name in term}
    numbers = [n for n in source.features if every and n in lines and not source.is_text(n)]
    offered = (Variable(Curve(n).name(n, schema), False, line=n, df=DEFAULT_DF) for n in numbers)
    curves = {variable.name: variable for variable in offered} | asked

    curves_of = defaultdict(list)
    for variable in curves.values():
        curves_of[variable.read_as].append((variable.name,))
    terms: list[Term] = []
    for term in spec.terms:
        terms += [term] * lines.issuperset(term) + curves_of[term[0]] * (len(term) == 1)
    return replace(spec, variables=spec.variables | curves, terms=terms)


def with_knots(source: Source, spec: ModelSpec, splitter: Splitter) -> ModelSpec:
    """Place the knots that were not given, by the rows that will be fitted. It costs a scan.

    A curve that nobody asked for goes, if its column has too few values to bend.
    """
    if not (unplaced := [variable for variable in spec.curves() if not variable.knots]):
        return spec
    values = _sampled_values(source, [variable.read_as for variable in unplaced], splitter)
    variables = dict(spec.variables)
    for variable in unplaced:
        knots = knots_at_quantiles(values[variable.read_as], variable.df)
        variables[variable.name] = replace(variable, knots=knots)
        if len(knots) < 3 and not variable.named:
            del variables[variable.name]
    return replace(spec, variables=variables, terms=[t for t in spec.terms if t[0] in variables])


def _sampled_values(source: Source, names: list[str], splitter: Splitter) -> dict[str, Array]:
    """A column that is nearly always missing is sampled again, more densely, in one more scan."""
    share = min(_KNOT_ROWS, max(IN_MEMORY_CELLS // len(names), 1000)) / max(count_rows(source), 1)
    rows = scan(source, RandomRows(source, names, Shares(share), splitter))
    values = {name: floats(without_gaps(rows.column(name))) for name in names}
    if share < 1 and (sparse := [name for name, own in values.items() if len(own) < _FEW]):
        denser = {name: Shares(share * 5 * _FEW / max(len(values[name]), 1)) for name in sparse}
        again = Together(*(RandomRows(source, [n], denser[n], splitter, n) for n in sparse))
        for name, more in zip(sparse, scan(source, again), strict=True):
            values[name] = floats(more.column(name))
    return values
