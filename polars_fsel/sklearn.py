"""Any selector as a scikit-learn transformer. Needs the `sklearn` extra."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import polars as pl

from polars_fsel.core.columns import MAX_LABELS, are_class_codes, floats, unused_name, without_gaps
from polars_fsel.core.errors import ArgumentError, check_choice, needs_extra, warn
from polars_fsel.core.numerics import Array
from polars_fsel.filters.cfs import cfs
from polars_fsel.filters.mrmr import mrmr
from polars_fsel.filters.prune import prune
from polars_fsel.filters.screen import screen
from polars_fsel.filters.shortlist import shortlist
from polars_fsel.fitting.resampling.discover import discover
from polars_fsel.fitting.search.best_subset import best_subset
from polars_fsel.fitting.search.lasso import lasso
from polars_fsel.fitting.search.rfe import rfe
from polars_fsel.fitting.search.stepwise import stepwise
from polars_fsel.results.selection import Selection
from polars_fsel.scan.distinct import Distinct

with needs_extra("sklearn", "scikit-learn", "sklearn"):
    from sklearn.base import BaseEstimator
    from sklearn.feature_selection import SelectorMixin
    from sklearn.utils import check_array, check_consistent_length, column_or_1d
    from sklearn.utils.validation import check_is_fitted, validate_data

_METHODS: dict[str, Callable[..., Selection]] = {
    "shortlist": shortlist,
    "prune": prune,
    "screen": screen,
    "mrmr": mrmr,
    "cfs": cfs,
    "stepwise": stepwise,
    "best_subset": best_subset,
    "lasso": lasso,
    "rfe": rfe,
    "discover": discover,
}


class Selector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Keeps the columns that `method(frame, target, **options)` chooses.

    `method` is a selector's name, or any function like one. Every option is a parameter, so a
    grid search can set it; a selector's own `method` option is spelled `variant`. X may be a
    Polars or pandas frame, with text and gaps, or an array. A frame comes back as a frame.
    After `fit`, `selection_` is the `Selection`.

    >>> X = pl.DataFrame({"a": [1, 3, 2, 5, 4], "b": [2, 1, 1, 2, 1]})
    >>> Selector("screen", k=1).fit_transform(X, [1.5, 2, 3, 4, 5]).columns
    ['a']
    """

    def __init__(self, method: str | Callable[..., Selection] = "stepwise", **options: Any) -> None:
        self.method, self._options = method, options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"method": self.method, **self._options}

    def set_params(self, **params: Any) -> Self:
        self.method = params.pop("method", self.method)
        self._options = self._options | params
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        options = self.get_params()
        select = options.pop("method")
        if not callable(select):
            check_choice("method", select, _METHODS)
            select = _METHODS[select]
        if "variant" in options:
            options["method"] = options.pop("variant")
        frame = self._frame(X)
        if y is not None:
            target = unused_name("target", frame.columns)
            column = _series(y if _is_frame(y) and np.ndim(y) == 1 else column_or_1d(y, warn=True))
            check_consistent_length(frame, column)
            options["target"] = target
            if select in (stepwise, best_subset, lasso, rfe, discover) and _may_be_codes(column):
                options.setdefault("family", "multinomial")
            self.selection_ = select(frame.with_columns(column.alias(target)), **options)
        elif select is prune:
            self.selection_ = select(frame, **options)
        else:
            raise ArgumentError("Selector requires y to be passed, but the target y is None")
        chosen = set(self.selection_.columns)
        self.support_ = np.array([name in chosen for name in frame.columns])
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        if not self.support_.any():  # The next step of a pipeline would fail, and not say why.
            warn("no feature was chosen, so there are no columns to give. See `selection_`")
        if not _is_frame(X):
            array = validate_data(self, X, reset=False, dtype=None, ensure_all_finite=False)
            return array[:, self.support_]
        validate_data(self, X, reset=False, skip_check_array=True)
        columns = np.flatnonzero(self.support_).tolist()
        return (
            X.drop(~pl.selectors.by_index(columns))
            if isinstance(X, pl.DataFrame)
            else X.iloc[:, columns]
        )

    def _frame(self, X: Any) -> pl.DataFrame:
        if isinstance(X, pl.LazyFrame):
            raise ArgumentError("scikit-learn needs its rows in memory: collect X first")
        if not _is_frame(X):
            X = check_array(X, ensure_all_finite=False, ensure_min_samples=2)
        validate_data(self, X, skip_check_array=True)
        if isinstance(X, pl.DataFrame):
            return X
        columns = [column for _, column in X.items()] if _is_frame(X) else X.T
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(len(columns))])
        return pl.DataFrame(dict(zip(names, map(_series, columns), strict=True)))

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = self.method not in ("prune", prune)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _may_be_codes(y: pl.Series) -> bool:
    """Whether a search would ask what the numbers are. scikit-learn takes them as classes."""
    if not y.dtype.is_numeric():
        return False
    values = without_gaps(y)
    distinct = floats(Distinct.of(values, MAX_LABELS).values)
    return len(distinct) > 2 and are_class_codes(distinct, len(values))


def _is_frame(data: Any) -> bool:
    """Whether it is a frame or series of Polars or pandas."""
    return isinstance(data, pl.DataFrame | pl.Series) or hasattr(data, "iloc")


def _series(values: Any) -> pl.Series:
    if hasattr(values, "iloc") and values.dtype == "category":
        # Its categories may be numbers or intervals, and are classes all the same.
        labels = pl.Series(list(map(str, values.cat.categories)), dtype=pl.String)
        codes = pl.Series(values.cat.codes.to_numpy()).replace(-1, None)
        return labels.gather(codes).cast(pl.Enum(labels.unique(maintain_order=True)))
    if isinstance(values, np.ndarray) and values.dtype == object:
        return pl.Series(values.tolist(), nan_to_null=True)
    return values if isinstance(values, pl.Series) else pl.Series(values)
