"""Which family a call's target gets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from polars_fsel.core.columns import are_class_codes, floats, names_classes
from polars_fsel.core.errors import ArgumentError, ColumnTypeError, DataError, listing
from polars_fsel.core.limits import MAX_CLASSES, too_many_classes
from polars_fsel.fitting.arguments.options import Options
from polars_fsel.scan.census import Census
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import Splitter
from polars_fsel.scan.strata import Strata
from polars_fsel.stats.families import Binomial, Family, Multinomial
from polars_fsel.stats.products.terms import Variable


def takes_likelihood(source: Source, census: Census, options: Options) -> bool:
    """Whether the model is a generalised linear one, rather than least squares."""
    assert source.target is not None
    dtype, values = source.dtypes[source.target], census.levels[source.target]
    label, family = source.label(source.target), options.family
    if family == "gaussian" or (family == "auto" and dtype.is_temporal()):
        return False
    if dtype.is_temporal() or (family == "poisson" and source.is_text(source.target)):
        wanted = "counts" if family == "poisson" else "classes"
        raise ColumnTypeError(
            f'family="{family}" takes {wanted}, but the target {label!r} is {dtype} '
            f"({listing(values[:5].cast(pl.Int64 if dtype == pl.Duration else pl.String))})"
        )
    if family == "poisson" or names_classes(dtype):
        return True
    numbers = floats(values)
    if family == "auto":
        if len(values) > 2 and are_class_codes(numbers, census.rows):
            raise DataError(
                f"the target {label!r} has the values {listing(values.sort(), 12)}, which could be "
                'classes, quantities or counts. Say which, with family="multinomial", '
                'family="gaussian" or family="poisson"'
            )
        return len(values) == 2 and are_class_codes(numbers, census.rows)
    if len(values) > 2 and (family == "binomial" or (numbers != np.floor(numbers)).any()):
        raise _not_classes(label, family, values.sort().to_list())
    if len(values) > MAX_CLASSES:
        raise too_many_classes(label, values.to_list())
    return True


def class_family(source: Source, counts: Mapping[Any, int], options: Options) -> Family:
    """The family for a target with these classes."""
    assert source.target is not None
    target, family = Variable.of(source, source.target), options.family
    classes: list[Any] = target.sorted_levels(counts) if target.text else sorted(counts)
    if source.dtypes[source.target].is_decimal():
        classes = list(map(float, classes))
    if len(classes) > 2 and family == "binomial":
        raise _not_classes(target.label, family, classes)
    if len(classes) > max(sum(counts.values()) / 2, 2):
        raise DataError(
            f"the target {target.label!r} has {len(classes)} classes in {sum(counts.values())} "
            f"rows ({listing(classes)}), like names or IDs"
        )
    if len(classes) > 2 or family == "multinomial":
        return Multinomial(tuple(classes))
    if options.positive_class is not None and options.positive_class not in classes:
        raise ArgumentError(
            f"`positive_class` must be one of {listing(classes)}; got {options.positive_class!r}"
        )
    return Binomial(tuple(sorted(classes, key=lambda value: value == options.positive_class)))


def check_family_options(family: Family, options: Options) -> None:
    if options.positive_class is not None and family.name != "binomial":
        raise ArgumentError(
            f"`positive_class` is for a binomial model, and this one is {family.name}"
        )
    if not family.is_least_squares and (options.sigma2 is not None or options.engine == "polars"):
        option = "`sigma2`" if options.sigma2 is not None else 'engine="polars"'
        raise ArgumentError(
            f"{option} is for least squares, and this model is {family.name}. Leave it out, or "
            'give family="gaussian"'
        )


def count_and_stratify(
    source: Source, splitter: Splitter, *, folded: bool
) -> tuple[dict[object, int], Splitter]:
    """The rows of each class, and a splitter that deals each evenly. One scan of the target."""
    assert source.target is not None
    strata = Strata.of(source, with_positions=splitter.by_position)
    if folded and (lone := [value for value, count in strata.counts.items() if count < 2]):
        raise DataError(
            f"the target {source.label(source.target)!r} has only 1 row of {listing(lone)}, so a "
            "fold would have none to learn from. Merge rare classes, or leave their rows out"
        )
    return strata.counts, splitter.stratified(strata)


def _not_classes(label: str, family: str, values: list[Any]) -> DataError:
    wanted = "two classes" if family == "binomial" else "classes"
    shown = listing(values) if len(values) <= MAX_CLASSES else listing(values[:5]) + " and more"
    return DataError(
        f'family="{family}" takes {wanted}, but the target {label!r} has the values {shown}. '
        "Give an expression such as `pl.col(name) > 0` as the target, or another family"
    )
