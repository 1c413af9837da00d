"""The rule by which `shortlist` takes features, one step at a time."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_fsel.core.numerics import Array, best_first, slices
from polars_fsel.scan.progress import progress
from polars_fsel.scan.threads import drain
from polars_fsel.stats.bases import Basis
from polars_fsel.stats.wilks import ForwardRegression, Tests

_PRICE = 2  # Of a parameter, when steps are compared. It is AIC's, since the aim is prediction.
_FALSE_SHARE = 0.1  # Of the chosen, that may be expected to be noise.
_MOST_P = 0.01  # for a feature whose only evidence is what it adds
_RELATED_P = 0.2  # for one that plainly relates to the target by itself
_MANY_RELATED = 30  # Among more of those, the best passes by chance, so the bar rises.
_PLAINLY = 0.01  # The chance that any noise column, or any product, passes for plainly related.
_NEAR_COPY = 0.99  # correlation
_DISTINCT = 0.05  # A near-copy that explains this share of what is left differs where it matters.
_MOST_PAIRED = 300
_MOST_CHOSEN = 200  # unless more are asked for


class Entry(NamedTuple):
    feature: int
    shape: str
    partner: int | None
    explained: float
    log_p: float
    priority: float


class Shortlisting:
    """Features are numbered. `count` is how many were looked at, which may be more than these."""

    def __init__(
        self, responses: Array, bases: list[Basis], is_text: Sequence[bool], count: int
    ) -> None:
        """It uses up `bases`, which can be large."""
        self._is_text, self._count = is_text, count
        self._spans = slices([len(basis.columns) for basis in bases])
        # A number is offered as a line, and as a curve.
        forms = [
            (feature, range(span.start, span.start + width))
            for feature, (span, basis) in enumerate(zip(self._spans, bases, strict=True))
            for width in sorted({basis.plain, len(basis.columns)} - {0})
        ]
        self._owners = np.array([feature for feature, _ in forms])
        self._is_curve = np.array([len(span) > bases[feature].plain for feature, span in forms])
        columns = np.empty((self._spans[-1].stop, responses.shape[1]))
        for span, basis in zip(self._spans, drain(bases), strict=True):
            columns[span] = basis.columns
        self._fit = ForwardRegression(responses, columns, [span for _, span in forms])
        self._empty = ForwardRegression(responses, columns, [])
        self._alone = self._fit.test_sets()
        self.entries: dict[int, Entry] = {}
        self.copies: dict[int, tuple[int, float]] = {}
        """The features passed over, each with the chosen one that it repeats, and how closely."""
        self._tried_pairs: list[tuple[int, int]] = []

    def _columns(self, form: int) -> Array:
        span = self._fit.sets[form]
        return self._fit.columns[span.start : span.stop]

    def _log_p(self, tests: Tests, forms: Array | int | slice = slice(None)) -> Array:
        """Paying for the two tries that a number gets."""
        return np.asarray(np.minimum(tests.log_p + np.where(self._is_curve[forms], 0.7, 0.3), 0))

    @cached_property
    def log_p_alone(self) -> Array:
        """For each feature, with no other in the model."""
        log_p = np.zeros(len(self._spans))
        np.minimum.at(log_p, self._owners, self._log_p(self._alone))
        return log_p

    @cached_property
    def _lines(self) -> Array:
        """One column for each feature: a number's line, or the levels' effect on the target."""
        lines = self._fit.columns[[span.start for span in self._spans]]
        for feature in np.flatnonzero(self._is_text):
            columns = self._fit.columns[self._spans[feature]]
            lines[feature] = (
                np.linalg.svd(columns @ self._empty.residuals.T, False)[0][:, 0] @ columns
            )
        return lines

    def run(self, k: int | None) -> list[Entry]:
        """Best first."""
        most = max(k or 0, min(_MOST_CHOSEN, self._fit.n // 4 + 1))
        with progress("Choosing", "steps") as advance:
            while len(self.entries) < most and (self._add_feature() or self._add_product()):
                advance(1)
        # Short of k, those that at least relate to the target are the best that is left.
        for feature in best_first(self.log_p_alone).tolist() if k else ():
            if (
                len(self.entries) < (k or 0)
                and feature not in self.entries
                and not self._repeats(feature)
            ):
                self.entries[feature] = Entry(feature, "filler", None, np.nan, np.nan, -np.inf)
        return sorted(self.entries.values(), key=lambda entry: -entry.priority)[:k]

    def _repeats(self, feature: int) -> bool:
        chosen = list(self.entries)
        likeness = np.abs(self._lines[chosen] @ self._lines[feature])
        if likeness.max(initial=0) > _NEAR_COPY:
            self.copies[feature] = chosen[likeness.argmax()], min(float(likeness.max()), 1)
        return feature in self.copies

    def _add_feature(self) -> bool:
        """Take the best line, curve or categorical that passes its test, if any does."""
        tests, chosen = self._fit.test_sets(), len(self.entries)
        # The more that have proved real, the less a next one must show (Benjamini and Gavrilov).
        strict = math.log(min(_FALSE_SHARE * (chosen + 1) / max(self._count - chosen, 1), _MOST_P))
        plainly = math.log(_PLAINLY / self._count)
        is_new = ~np.isin(self._owners, list(self.entries))
        lenient = is_new & (self.log_p_alone[self._owners] < plainly)
        related = len(set(self._owners[lenient].tolist()))
        mild = max(math.log(_RELATED_P * _MANY_RELATED / max(related, _MANY_RELATED)), strict)
        passing = self._log_p(tests) < np.where(lenient, mild, strict)
        gains = np.where(passing, tests.statistic - _PRICE * tests.df, np.nan)
        for form in best_first(-gains, 1e3)[: passing.sum()].tolist():
            feature, columns = int(self._owners[form]), self._columns(form)
            if is_new[form] and tests.explained[form] < _DISTINCT and self._repeats(feature):
                continue
            log_p = float(self._log_p(self._fit.test_closely(columns), form)[0])
            if log_p < strict or (
                lenient[form] and log_p < mild and self._is_related(feature, plainly)
            ):
                self._fit.add(columns)
                shape = "curve" if self._is_curve[form] else "line"
                shape = "levels" if self._is_text[feature] else shape
                # Never ahead of an earlier one, which it may need.
                priority = min(
                    [gains[form], *(e.priority for e in self.entries.values() if e.partner is None)]
                )
                entry = Entry(feature, shape, None, tests.explained[form], log_p, priority)
                self.entries[feature] = self.entries.get(feature, entry)._replace(shape=shape)
                return True
        return False

    def _is_related(self, feature: int, threshold: float) -> bool:
        forms = np.flatnonzero(self._owners == feature).tolist()
        return any(
            self._log_p(self._empty.test_closely(self._columns(f)), f)[0] < threshold for f in forms
        )

    def _add_product(self) -> bool:
        """Take products that plainly matter, with their features."""
        if not len(self._fit.residuals):
            return False
        likely = [*self.entries, *best_first(self.log_p_alone)[:_MOST_PAIRED].tolist()]
        features = np.array(list(dict.fromkeys(likely)))
        first, second = np.triu_indices(len(features), 1)
        log_p = self._fit.product_log_p(self._lines[features])[first, second]
        # Pairs of chosen features are few, so they need less evidence than those with a new one.
        newcomers = (first >= len(self.entries)) * 1 + (second >= len(self.entries))
        limits = np.log(
            _PLAINLY * np.array([10, 1, 1]) / np.bincount(newcomers, minlength=3).clip(1)
        )
        passing, added = np.flatnonzero(log_p < limits[newcomers]), False
        for index in passing[np.lexsort((log_p[passing], newcomers[passing]))].tolist():
            a, b = sorted(features[[first[index], second[index]]].tolist())
            new = [feature for feature in (a, b) if feature not in self.entries]
            if (a, b) in self._tried_pairs or (added and new) or any(map(self._repeats, new)):
                continue
            self._tried_pairs.append((a, b))
            if abs(self._lines[a] @ self._lines[b]) > _NEAR_COPY:
                continue
            product = self._lines[a] * self._lines[b] * self._fit.n**0.5
            columns = np.vstack([product - product.mean(), self._lines[new]])
            test, limit = self._fit.test_closely(columns), limits[newcomers[index]]
            if test.log_p[0] < limit and self._adds_to_levels(columns[0], new, limit):
                self._fit.add(columns)
                added, gain = True, (test.statistic[0] - _PRICE * test.df[0]) / max(len(new), 1)
                for feature in new:
                    self.entries[feature] = Entry(
                        feature,
                        "interaction",
                        a + b - feature,
                        test.explained[0],
                        test.log_p[0],
                        gain,
                    )
        return added

    def _adds_to_levels(self, product: Array, new: list[int], limit: float) -> bool:
        """A categorical's line was fitted to the target, so a product gets no credit for that."""
        fitted = self._lines[[feature for feature in new if self._is_text[feature]]]
        if not len(fitted):
            return True
        lines = self._fit.unexplained(fitted)
        rest = product - (lines @ product) @ lines
        return bool(self._fit.test_closely(rest[None]).log_p[0] < limit)
