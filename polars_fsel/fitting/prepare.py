"""From a model call's arguments to a fitter: scan the frame, or take the cross-products."""

from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import polars as pl

from polars_fsel.core.arguments import as_list, not_found, pick
from polars_fsel.core.columns import Data, IntoColumn, col
from polars_fsel.core.errors import ArgumentError, ColumnTypeError, DataError
from polars_fsel.core.limits import check_square
from polars_fsel.fitting.arguments.candidates import Candidates
from polars_fsel.fitting.arguments.curves import with_knots
from polars_fsel.fitting.arguments.options import OF_CROSS_PRODUCTS, Options, ScanOptions
from polars_fsel.fitting.arguments.specify import specify
from polars_fsel.fitting.arguments.stand_in import ModelData
from polars_fsel.fitting.arguments.target import (
    check_family_options,
    class_family,
    count_and_stratify,
    takes_likelihood,
)
from polars_fsel.fitting.arguments.terms import expressions_of, find_terms, with_parents
from polars_fsel.fitting.models.evaluator import Evaluator
from polars_fsel.fitting.models.fitter import Fitter
from polars_fsel.fitting.models.glm.passes import Blocks
from polars_fsel.fitting.models.least_squares.fitter import LeastSquares
from polars_fsel.fitting.models.least_squares.press import TrainingRows
from polars_fsel.fitting.products import scan_usable, splitter_for
from polars_fsel.scan.collect import IN_MEMORY_CELLS, Collect
from polars_fsel.scan.driver import scan
from polars_fsel.scan.parts import common_schema, conformed, parts_of
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import HELD_OUT, Splitter, is_fitted
from polars_fsel.scan.time_folds import TIME_ORDER, TimeFolds
from polars_fsel.stats.families import Family, Gaussian, Poisson
from polars_fsel.stats.products.compute import model_rows, scan_products
from polars_fsel.stats.products.cross_products import CrossProducts
from polars_fsel.stats.products.design import require_rows, require_two_classes
from polars_fsel.stats.products.terms import ModelSpec, Term, Variable, term_names


def prepare(
    data: ModelData,
    target: IntoColumn | None,
    features: object,
    options: Options,
    executor: Executor | None,
    *,
    also: Sequence[object] = (),
    folded: bool = False,
    all_pairs: bool = True,
) -> Evaluator:
    """`also` has terms beyond the features. Without `all_pairs`, few rows may have many columns."""
    if isinstance(data, CrossProducts):
        in_time = data.folding.startswith(TIME_ORDER)
        splitter = TimeFolds.from_rule(data.folding) if in_time else Splitter()
        return Evaluator(
            _of_products(data, target, features, options, also), splitter, options.sigma2
        )
    source, spec = specify(data, target, features, options, also, executor)  # type: ignore[arg-type]
    schema = source.dtypes | common_schema(data)
    find_terms(also, schema, source.computed)  # Fail before any row is read.
    source, held_rows = _training_and_held_out(source, spec, options)
    splitter = splitter_for(source, options, folded=folded)
    spec = with_knots(source, spec, splitter)
    if all_pairs:
        check_square(len(spec.terms), splitter.least_blocks)

    census, products, dropped = scan_usable(source, spec, splitter, options.engine)
    require_rows(products)
    source = replace(model_rows(source, products.spec), census=census)
    family: Family = Gaussian()
    if takes_likelihood(source, census, options):
        source, splitter, products, family = _for_likelihood(
            source, splitter, products, options, folded
        )
    check_family_options(family, options)

    held_out = None
    if held_rows is not None:
        products, held_out = _with_validation(products, held_rows, options)
    elif options.validation_share is not None:
        held_out = products.only(label for label in products.folds if label == HELD_OUT)
        products = products.only(filter(is_fitted, products.folds))
    if held_out is not None and not held_out.n:
        raise DataError(f"`validation` holds no usable row with {products.target!r}")
    candidates = replace(
        _candidates(products, spec.terms, schema, options.weights, source.schema),
        dropped=dropped,
        exposure=None if source.exposure is None else Variable.of(source, source.exposure),
    )
    linear = LeastSquares(products, candidates, held_out, TrainingRows(source, splitter))
    if family.is_least_squares:
        require_two_classes(products)
        return Evaluator(linear, splitter, options.sigma2)
    return Evaluator(_glm(linear, family, source, splitter, held_rows, options), splitter)


def _for_likelihood(
    source: Source, splitter: Splitter, products: CrossProducts, options: Options, folded: bool
) -> tuple[Source, Splitter, CrossProducts, Family]:
    """Find the classes, and deal each evenly. Few rows are read once more, and kept."""
    names = [*products.spec.scanned(), *splitter.columns]
    if not source.is_in_memory and products.n * len(names) <= IN_MEMORY_CELLS:
        source = source.in_memory(scan(source, Collect(source, names)).rows)
    family: Family = Poisson()
    if options.family != "poisson":
        counts, splitter = count_and_stratify(source, splitter, folded=folded)
        family = class_family(source, counts, options)
    if splitter.by_position:
        products = scan_products(source, products.spec, splitter)[1]
    return source, splitter, products, family


def _glm(
    linear: LeastSquares,
    family: Family,
    source: Source,
    splitter: Splitter,
    held_rows: Source | None,
    options: Options,
) -> Fitter:
    from polars_fsel.fitting.models.glm.fitter import Glm  # It imports Numba.

    held_out = None
    if held_rows is not None:
        held_out = Blocks(model_rows(held_rows, linear.products.spec), Splitter(), frozenset())
    elif options.validation_share is not None:
        held_out = Blocks(source, splitter, frozenset([HELD_OUT]))
    fitter = Glm(linear, family, Blocks(source, splitter, frozenset(linear.blocks)), held_out)
    if options.family == "poisson":
        fitter.settle_dispersion(options.dispersion)
    return fitter


def _training_and_held_out(
    source: Source, spec: ModelSpec, options: Options
) -> tuple[Source, Source | None]:
    """The second is there if `validation` is a frame or a column."""
    if options.validation_frame is not None:
        return source, _same_columns(options.validation_frame, source, spec)
    if "validation" not in source.roles:
        return source, None
    (flag,) = source.roles["validation"]
    return replace(source, flag=(flag, False)), replace(source, flag=(flag, True))


def _candidates(
    products: CrossProducts,
    terms: list[Term],
    schema: dict[str, pl.DataType],
    weights: IntoColumn | None,
    user_columns: Collection[str],
) -> Candidates:
    require_rows(products)
    return Candidates(
        products.spec,
        terms,
        products.set_aside(),
        schema,
        weights,
        products.origins,
        user_columns,
    )


def _of_products(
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
    return LeastSquares(products, _candidates(products, terms, schema, spec.weights, columns))


def _same_columns(held: Data, source: Source, spec: ModelSpec) -> Source:
    """Held-out rows, with the columns that the training rows have."""
    names = spec.scanned() + [name for name in (spec.weights, source.exposure) if name is not None]
    columns = {name: source.computed.get(name, name) for name in names}
    dtypes = [column.dtype for column in pick(list(columns.values()), common_schema(held))]
    selected = [(col(c) if isinstance(c, str) else c).alias(name) for name, c in columns.items()]
    parts = tuple(part.select(selected) for part in parts_of(conformed(held)))
    own = Source(
        parts,
        dict(zip(columns, dtypes, strict=True)),
        spec.target,
        [],
        executor=source.executor,
        exposure=source.exposure,
    )
    for name in spec.scanned():
        theirs, ours = Variable.of(own, name), spec.variables[name]
        if (theirs.text, theirs.unit) != (ours.text, ours.unit):
            raise ColumnTypeError(
                f"{name!r} is {own.dtypes[name]} in the validation frame, "
                f"and {source.dtypes[name]} in the training frame"
            )
    return own


def _with_validation(
    products: CrossProducts, held: Source, options: Options
) -> tuple[CrossProducts, CrossProducts]:
    """Scan the held-out rows for the training rows' terms, and give both the same columns."""
    products = products.without(products.set_aside())
    named = {name: replace(v, named=True) for name, v in products.spec.variables.items()}
    spec = replace(products.spec, variables=named)
    # The training rows have settled what the text is. These are checked for a row of totals.
    held = replace(
        held, features=[n for n in spec.scanned()[:-1] if not held.is_text(n)], unsuited=[]
    )
    return products.aligned(scan_products(held, spec, engine=options.engine)[1])
