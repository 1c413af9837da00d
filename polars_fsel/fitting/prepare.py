"""From a model call's arguments to a fitter: scan the frame, or take the cross-products."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.errors import DataError
from polars_fsel.core.limits import check_square
from polars_fsel.fitting.arguments.candidates import Candidates
from polars_fsel.fitting.arguments.curves import with_knots
from polars_fsel.fitting.arguments.options import Options
from polars_fsel.fitting.arguments.specify import specify
from polars_fsel.fitting.arguments.stand_in import ModelData
from polars_fsel.fitting.arguments.target import (
    check_family_options,
    class_family,
    count_and_stratify,
    takes_likelihood,
)
from polars_fsel.fitting.arguments.terms import find_terms
from polars_fsel.fitting.from_products import fitter_of
from polars_fsel.fitting.hold_out import training_and_held_out, with_held_out
from polars_fsel.fitting.models.evaluator import Evaluator
from polars_fsel.fitting.models.fitter import Fitter
from polars_fsel.fitting.models.glm.passes import Blocks
from polars_fsel.fitting.models.least_squares.fitter import LeastSquares
from polars_fsel.fitting.models.least_squares.press import TrainingRows
from polars_fsel.fitting.products import scan_usable, splitter_for
from polars_fsel.scan.collect import IN_MEMORY_CELLS, Collect
from polars_fsel.scan.driver import scan
from polars_fsel.scan.parts import common_schema
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import HELD_OUT, Splitter, is_fitted
from polars_fsel.scan.time_folds import TIME_ORDER, TimeFolds
from polars_fsel.stats.families import Family, Gaussian, Poisson
from polars_fsel.stats.products.compute import model_rows, scan_products
from polars_fsel.stats.products.cross_products import CrossProducts
from polars_fsel.stats.products.design import require_rows, require_two_classes
from polars_fsel.stats.products.terms import Variable
lazy from polars_fsel.fitting.models.glm.fitter import Glm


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
        return Evaluator(fitter_of(data, target, features, options, also), splitter, options.sigma2)
    source, spec = specify(data, target, features, options, also, executor)  # type: ignore[arg-type]
    schema = source.dtypes | common_schema(data)
    find_terms(also, schema, source.computed)  # Fail before any row is read.
    source, held_rows = training_and_held_out(source, spec, options)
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
        products, held_out = with_held_out(products, held_rows, options)
    elif options.validation_share is not None:
        held_out = products.only(label for label in products.folds if label == HELD_OUT)
        products = products.only(filter(is_fitted, products.folds))
    if held_out is not None and not held_out.n:
        raise DataError(f"`validation` holds no usable row with {products.target!r}")
    candidates = replace(
        Candidates.of(products, spec.terms, schema, options.weights, source.schema),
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
    held_out = None
    if held_rows is not None:
        held_out = Blocks(model_rows(held_rows, linear.products.spec), Splitter(), frozenset())
    elif options.validation_share is not None:
        held_out = Blocks(source, splitter, frozenset([HELD_OUT]))
    fitter = Glm(linear, family, Blocks(source, splitter, frozenset(linear.blocks)), held_out)
    if options.family == "poisson":
        fitter.settle_dispersion(options.dispersion)
    return fitter
