"""A fitter for cross-products that a call was given in place of a frame."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from polars_fsel.core.arguments import as_list, not_found
from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.errors import ArgumentError
from polars_fsel.fitting.arguments.candidates import Candidates
from polars_fsel.fitting.arguments.options import OF_CROSS_PRODUCTS, Options, ScanOptions
from polars_fsel.fitting.arguments.terms import expressions_of, find_terms, with_parents
from polars_fsel.fitting.models.least_squares.fitter import LeastSquares
from polars_fsel.stats.products.cross_products import CrossProducts
from polars_fsel.stats.products.design import require_two_classes
from polars_fsel.stats.products.terms import term_names


def fitter_of(
    products: CrossProducts,
    target: IntoColumn | None,
    features: object,
    options: Options,
    also: Sequence[object],
) -> LeastSquares:
    if target is not None and not (isinstance(target, str) and target == products.target):
        raise ArgumentError(f"these cross-products have the target {products.target!r}")
    if options.family not in ("auto", "gaussian"):
        raise ArgumentError(
            f'cross-products are for least squares; family="{options.family}" needs a frame'
        )
    require_two_classes(products)
    spec = products.spec
    for name in options.given - OF_CROSS_PRODUCTS:
        advice = ", or to be given to `cross_products`" * (name in ScanOptions.__annotations__)
        raise ArgumentError(f"`{name}` decides what is read, so it needs a frame{advice}")
    schema: dict[str, pl.DataType] = {
        name: pl.String() if variable.text else pl.Float64()
        for variable in spec.variables.values()
        if variable.line is None
        for name in (*variable.columns, variable.name)
    }
    terms, known = spec.terms, {frozenset(term): term for term in spec.terms}
    found = find_terms([*as_list(features), *also], schema, expressions_of(spec.variables))
    for term, named in found:
        if named and frozenset(term) not in known:
            if why := spec.set_aside.get(":".join(term)):
                raise ArgumentError(f"{term[0]!r} is not in these cross-products: {why}")
            raise not_found(":".join(term), term_names(spec.terms))
    if features is not None:
        terms = with_parents(known[key] for t, _ in found if (key := frozenset(t)) in known)
    named_now = {name for term, named in found if named for name in term}
    variables = {n: replace(v, named=v.named or n in named_now) for n, v in spec.variables.items()}
    intercept = options.intercept if "intercept" in options.given else spec.intercept
    products = replace(products, spec=replace(spec, variables=variables, intercept=intercept))
    columns = {name for variable in variables.values() for name in variable.columns}
    return LeastSquares(products, Candidates.of(products, terms, schema, spec.weights, columns))
