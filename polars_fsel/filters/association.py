"""How features relate to the target and to each other, worked out only as a search asks."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from polars_fsel.core.errors import DataError
from polars_fsel.core.numerics import Array
from polars_fsel.core.pvalues import q_values
from polars_fsel.filters.report import refuse_bad_data, require_two_rows, unscored
from polars_fsel.results.selection import no_features
from polars_fsel.scan.source import Source, infinite
from polars_fsel.scores.anova import anova_score
from polars_fsel.scores.chi2 import chi2_test
from polars_fsel.scores.r2 import r2_score
from polars_fsel.stats.binning import ByValue, Uncountable
from polars_fsel.stats.contingency import Contingency
from polars_fsel.stats.counts import Batch, Coded
from polars_fsel.stats.pairs import correlate
from polars_fsel.tables.builder import CONSTANT, CONSTANT_TARGET

_PREFETCH = 32
_FALSE_DISCOVERIES = 0.05


def measures(
    source: Source, classes: bool, bins: int | None, *, counts: bool | None
) -> "Linear | Information":
    """Counts or correlations, as asked; or if `counts` is None, counts only for categories."""
    texts = [name for name in source.features if source.is_text(name)]
    set_aside: dict[str, str] = {}
    if counts is None and texts:
        # Text that is set aside, such as an ID, must not change the method.
        set_aside = Information(replace(source, features=texts), classes, bins).set_aside
        counts = len(set_aside) < len(texts)
    if counts:
        information = Information(source, classes, bins)
        _usable(source, information.set_aside)
        return information
    linear = Linear(source, classes, set_aside)
    source.rows = linear.source.rows
    return linear


def evident(measure: "Linear | Information") -> Array:
    """Which features relate to the target beyond chance; all of them, if none does."""
    found = q_values(measure.p) <= _FALSE_DISCOVERIES
    return found if found.any() else ~found


def _usable(source: Source, set_aside: dict[str, str]) -> list[str]:
    names = [name for name in source.features if name not in set_aside]
    if not names:
        raise no_features(set_aside | source.unsuited_reasons())
    return names


class Linear:
    """Correlations between numeric features, each pair on the rows that have both."""

    def __init__(self, source: Source, classes: bool, set_aside: dict[str, str]) -> None:
        source = replace(source, features=_usable(source, set_aside))
        scores = (anova_score("target") if classes else r2_score()).fill(source)
        refuse_bad_data(scores)
        scores["key"][np.isnan(scores["f"])] = np.nan
        self.source, self.set_aside = source, set_aside | unscored(scores)
        self.names = _usable(source, self.set_aside)
        rows = scores.rows(self.names)
        self.f, self.p = scores["f"][rows, 0], scores["p_value"][rows, 0]
        # As if gaps held the mean: a chance fit on a few rows is no strong correlation.
        self.r = (np.abs(scores["r"]) * np.sqrt(scores["n"] / source.rows))[rows, 0]
        self._known: dict[int, Array] = {}

    def between(self, feature: int, likely: Sequence[int] | Array) -> Array:
        """abs(r) of a feature with all. A scan also serves the features `likely` to come next."""
        if feature not in self._known:
            wanted = [feature, *(i for i in likely if i != feature and i not in self._known)]
            wanted = wanted[: _PREFETCH if len(wanted) > 2 * _PREFETCH else None]
            r, _ = correlate(self.source, [self.names[i] for i in wanted], self.names)
            self._known.update(zip(wanted, np.abs(np.nan_to_num(r)), strict=True))
        return self._known[feature]


class Information:
    """Tables of counts between features as classes. A gap is a class, so all use the same rows."""

    def __init__(self, source: Source, classes: bool, bins: int | None) -> None:
        assert source.target is not None
        self.source, self.target = source, source.target
        self._coded = coded = Coded(
            source, source.features, source.height(), bins, classes, pairwise=False
        )
        counts = coded.tables(source.features, coded.against_target)
        source.refuse_misread()
        require_two_rows(source)
        for name, coder in coded.coders.items():
            if not coder.finite:
                raise infinite(name)
        tables = Contingency.of(counts, skip_missing=False)
        if len(counts) and tables.y.levels[0] < 2:
            raise DataError(f"{CONSTANT_TARGET}: {self.target!r}")
        self.set_aside: dict[str, str] = {}
        for name, levels in zip(source.features, tables.x.levels, strict=True):
            coder = coded.coders[name]
            many = isinstance(coder, ByValue | Uncountable) and source.too_many_levels(
                name, coder.size - 1
            )
            if many or levels < 2:
                self.set_aside[name] = many or CONSTANT
        self.names = [name for name in source.features if name not in self.set_aside]
        kept = [
            c for name, c in zip(source.features, counts, strict=True) if name not in self.set_aside
        ]
        self.with_target = Contingency.of(kept, skip_missing=False)
        self.p = np.exp(chi2_test(self.with_target).log_p)
        self.target_size = coded.size(self.target)

    def between(
        self, feature: int, others: Sequence[int] | Array, *, jointly: bool = False
    ) -> Contingency:
        """The tables of `others` against a feature, or `jointly` against it and the target."""
        name, width = self.names[feature], self.target_size if jointly else 1
        size = self._coded.size(name) * width

        def against(batch: Batch) -> Callable[[str], tuple[Array, int]]:
            codes = batch.codes(name)
            if jointly:
                kind = "uint8" if size < 256 else "uint32" if size < 2**32 else "int64"
                codes = codes.astype(kind) * width + batch.codes(self.target)
            return lambda _: (codes, size)

        counts = self._coded.tables([self.names[i] for i in others], against, [name])
        return Contingency.of(counts, skip_missing=False)
