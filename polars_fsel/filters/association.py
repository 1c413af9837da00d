"""How features relate to the target and to each other, worked out only as a search asks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np

from polars_fsel.core.errors import DataError, infinite
from polars_fsel.core.numerics import Array
from polars_fsel.core.pvalues import q_values
from polars_fsel.filters.report import refuse_bad_data, require_two_rows, unscored
from polars_fsel.results.selection import no_features
from polars_fsel.scan.driver import count_rows
from polars_fsel.scan.source import Source
from polars_fsel.scores.anova import anova_score
from polars_fsel.scores.r2 import r2_score
from polars_fsel.scores.rank import rank_score
from polars_fsel.stats.chi_square import chi2_test
from polars_fsel.stats.contingency import Contingency
from polars_fsel.stats.counts import BinnedColumns
from polars_fsel.stats.pairs import filled_correlations
from polars_fsel.stats.task import Task
from polars_fsel.tables.builder import CONSTANT, CONSTANT_TARGET, ScoreTable

UNRELATED = "no relation to the target beyond chance"

_PREFETCH = 32
_PAIRS = 400  # Counting so many takes about as long as a scan.
_FEW_ROWS = 10_000  # Below this, a test of binned numbers misses much that a line would show.
_FALSE_DISCOVERIES = 0.05
_BEYOND_DOUBT = 0.001  # The chance that any noise passes for such a relation.
_ROUGH = 20.0  # rows in a cell, past which a series gives chance information to about 0.1%


def measures(
    source: Source,
    classes: bool,
    bins: int | None,
    *,
    counts: bool | None,
    adjusted: bool,
    k: int = 1,
) -> Linear | Information:
    """Counts or correlations, as asked; or if `counts` is None, counts only if text needs them.

    Counts see less in a number than correlations do. So text that is set aside does not change the
    method, nor, if `adjusted` and there are `k` numbers, does text that is unrelated to the target.
    """
    texts = [name for name in source.features if source.is_text(name)]
    set_aside: dict[str, str] = {}
    if counts is None and texts:
        scores = _rank(source, texts, classes)
        refuse_bad_data(scores)
        set_aside = unscored(scores)
        if adjusted and len(source.features) - len(texts) >= k:
            unrelated = scores["p_value"][:, 0] * len(source.features) > _FALSE_DISCOVERIES
            set_aside |= dict.fromkeys(compress(texts, unrelated), UNRELATED)
        counts = len(set_aside) < len(texts)
    return Information(source, classes, bins) if counts else Linear(source, classes, set_aside)


def _rank(source: Source, names: list[str], classes: bool) -> ScoreTable:
    task: Task = "classification" if classes else "regression"
    return rank_score(task).compute(replace(source, features=names))


def doubt(p: Array) -> Array:
    """For each test: 0 if its relation is beyond doubt, 1 if it is a discovery, and otherwise 2."""
    return np.where(
        p * len(p) <= _BEYOND_DOUBT, 0, np.where(q_values(p) <= _FALSE_DISCOVERIES, 1, 2)
    )


def chance_of(tables: Contingency, adjusted: bool) -> Array:
    """The information to take off each table's: what shuffling gives, or nothing."""
    return tables.chance_information(_ROUGH) if adjusted else np.zeros(len(tables.n))


def _usable(source: Source, set_aside: dict[str, str]) -> list[str]:
    names = [name for name in source.features if name not in set_aside]
    if not names:
        raise no_features(set_aside | source.unsuited_reasons())
    return names


class Linear:
    """Correlations between numeric features. A gap holds the mean, and counts as a flag too."""

    def __init__(self, source: Source, classes: bool, set_aside: dict[str, str]) -> None:
        source = replace(source, features=_usable(source, set_aside))
        scores = (
            anova_score("target", "indicator") if classes else r2_score("pearson", "indicator")
        ).compute(source)
        refuse_bad_data(scores)
        scores["key"][np.isnan(scores["f"])] = np.nan
        self.source, self.census = scores.source, scores.census
        self.set_aside = set_aside | unscored(scores)
        self.names = _usable(source, self.set_aside)
        rows = scores.rows(self.names)
        self.p, df = scores["p_value"][rows, 0], scores["df_between"][rows, 0]
        self.r2, self.adjusted_r2 = scores["r2"][rows, 0], scores["effect"][rows, 0]
        self.f = scores["f"][rows, 0]
        self.columns = df / df.min()
        """How many columns each has, in terms of the plainest: a flag for gaps makes two."""
        self._known: dict[int, Array] = {}

    def between(self, feature: int, likely: Sequence[int] | Array) -> Array:
        """abs(r) of a feature with all. A scan also serves the features `likely` to come next."""
        if feature not in self._known:
            wanted = [feature, *(i for i in likely if i != feature and i not in self._known)]
            wanted = wanted[: _PREFETCH if len(wanted) > 2 * _PREFETCH else None]
            r, _, _ = filled_correlations(self.source, [self.names[i] for i in wanted], self.names)
            self._known.update(zip(wanted, np.abs(np.nan_to_num(r)), strict=True))
        return self._known[feature]


class Information:
    """Tables of counts between features as classes. A gap is a class, so all use the same rows."""

    def __init__(self, source: Source, classes: bool, bins: int | None) -> None:
        assert source.target is not None
        names, self.target, self._classes = source.features, source.target, classes
        self._binned = BinnedColumns.of(
            source, names, count_rows(source), bins, target_is_classes=classes
        )
        self.census = self._binned.census
        self.source = source.with_census(self.census)
        self.census.refuse_misread()
        require_two_rows(source, self.census)
        counts = dict(zip(names, self._binned.count(names, [self.target])[0], strict=True))
        for name, table in counts.items():
            if not (table.feature_is_finite and table.other_is_finite):
                raise infinite(source.label(name if table.other_is_finite else self.target))
        tables = Contingency.of([*counts.values()], skip_missing=False)
        if names and tables.y.levels[0] < 2:
            raise DataError(f"{CONSTANT_TARGET}: {source.label(self.target)!r}")

        reasons = dict.fromkeys(compress(names, tables.x.levels < 2), CONSTANT)
        reasons |= {name: source.past_level_limit(name) for name in self._binned.uncountable}
        reasons |= source.set_aside(self.census)
        self.set_aside = {name: reasons[name] for name in names if name in reasons}
        self.names = _usable(source, self.set_aside)
        self.with_target = Contingency.of([counts[name] for name in self.names], skip_missing=False)
        self.target_size = counts[names[0]].width

    @cached_property
    def p(self) -> Array:
        """Of each feature's relation to the target."""
        p = np.exp(chi2_test(self.with_target).log_p)
        if self.census.rows >= _FEW_ROWS:
            return np.asarray(p)
        by_rank = _rank(self.source, self.names, self._classes)["p_value"][: len(p), 0]
        return np.asarray(np.minimum(2 * np.fmin(p, by_rank), 1))  # The better of two tries.

    def between(
        self, features: Sequence[int], others: Array, *, jointly: bool = False
    ) -> dict[int, Contingency]:
        """The tables of `others` against the first feature, or `jointly` against it and the target.

        The next few features get theirs too, if that spares scans.
        """
        features = features[: 1 if self._binned.is_held else max(_PAIRS // len(others), 1)]
        againsts = ([self.names[i]] + [self.target] * jointly for i in features)
        counts = self._binned.count([self.names[i] for i in others], *againsts)
        tables = (Contingency.of(own, skip_missing=False) for own in counts)
        return dict(zip(features, tables, strict=True))
