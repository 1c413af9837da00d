"""The `.fsel` namespaces. Each method is a function of the package, bound to its frame."""

from collections.abc import Callable
from types import MethodType
from typing import Any

import polars as pl

import polars_fsel.fitting as fitting
from polars_fsel.filters import cfs, mrmr, prune, screen, shortlist, verbs
from polars_fsel.scores import (
    anova,
    chi2,
    correlations,
    entropy,
    information_gain,
    mutual_info,
    profile,
    r2,
    rank,
    variance,
    vif,
)


class _Method:
    """Binds a function to the namespace's subject, keeping its signature and docstring."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __get__(self, namespace: _Namespace | None, owner: type) -> Callable[..., Any]:
        return (
            self._function if namespace is None else MethodType(self._function, namespace._subject)
        )


class _Namespace:
    def __init__(self, subject: object) -> None:
        self._subject = subject


class ExprNamespace(_Namespace):
    """Scores as native expressions."""

    variance = _Method(variance.variance_expr)
    r2 = _Method(r2.r2_expr)
    anova_f = _Method(anova.anova_f_expr)
    chi2 = _Method(chi2.chi2_expr)
    entropy = _Method(entropy.entropy_expr)
    mutual_info = _Method(mutual_info.mutual_info_expr)


class FrameNamespace(_Namespace):
    """Score tables, filters, models and searches."""

    variance = _Method(variance.variance)
    r2 = _Method(r2.r2)
    anova_f = _Method(anova.anova_f)
    chi2 = _Method(chi2.chi2)
    entropy = _Method(entropy.entropy)
    mutual_info = _Method(mutual_info.mutual_info)
    information_gain = _Method(information_gain.information_gain)
    rank = _Method(rank.rank)
    correlations = _Method(correlations.correlations)
    vif = _Method(vif.vif)
    profile = _Method(profile.profile)

    shortlist = _Method(shortlist.shortlist)
    prune = _Method(prune.prune)
    screen = _Method(screen.screen)
    mrmr = _Method(mrmr.mrmr)
    cfs = _Method(cfs.cfs)
    drop_low_variance = _Method(verbs.drop_low_variance)
    drop_correlated = _Method(verbs.drop_correlated)
    drop_collinear = _Method(verbs.drop_collinear)
    keep_best = _Method(verbs.keep_best)

    cross_products = _Method(fitting.cross_products)
    fit = _Method(fitting.fit)
    compare = _Method(fitting.compare)
    stepwise = _Method(fitting.stepwise)
    best_subset = _Method(fitting.best_subset)
    lasso = _Method(fitting.lasso)
    rfe = _Method(fitting.rfe)
    discover = _Method(fitting.discover)
    validate = _Method(fitting.validate)


def register() -> None:
    pl.api.register_expr_namespace("fsel")(ExprNamespace)
    pl.api.register_dataframe_namespace("fsel")(FrameNamespace)
    pl.api.register_lazyframe_namespace("fsel")(FrameNamespace)
    # Polars caches a namespace on its frame, a cycle that would keep large frames alive.
    for frame in (pl.DataFrame, pl.LazyFrame):
        setattr(frame, "fsel", property(FrameNamespace))  # noqa: B010
