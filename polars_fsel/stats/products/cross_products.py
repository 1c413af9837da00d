"""Cross-products: all that linear models need to know of the rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike

import numpy as np

from polars_fsel.core.columns import EXACT_INTEGERS
from polars_fsel.core.errors import ArgumentError, listing
from polars_fsel.core.limits import check_square
from polars_fsel.core.numerics import Array
from polars_fsel.scan.source import names_or_ids
from polars_fsel.stats.products.folds import Fold, merge_folds, pool_folds, stacked
from polars_fsel.stats.products.storage import read_file, write_file
from polars_fsel.stats.products.terms import ONE, Key, ModelSpec, Variable, shift_map, term_names

_FAN = 8


@dataclass(frozen=True, eq=False, repr=False)
class CrossProducts:
    """The sums of products of a target and its candidate terms, kept as a factor for each fold.

    `cross_products` makes them. Any function of `polars_fsel.fitting` takes them in place of a
    frame and target, and then reads no rows. `a + b` gives those of the rows of both.
    """

    spec: ModelSpec
    keys: list[Key]
    origins: dict[str, float]
    folds: dict[str, Fold]
    folding: str = ""
    whole_squares: Array | None = None
    """In a subset of the folds, the `squares` of all the rows, which set its rounding."""

    @property
    def n(self) -> int:
        """The number of rows used."""
        return sum(fold.n for fold in self.folds.values())

    @property
    def weight(self) -> float:
        """The total weight of the rows used."""
        return float(self.squares[self.index[ONE]])

    @property
    def target(self) -> str | None:
        return self.spec.target

    @property
    def features(self) -> list[str]:
        """The names of the candidate terms."""
        return term_names(self.spec.without(self.set_aside()).terms)

    def __repr__(self) -> str:
        folds = f" in {len(self.folds)} folds" if self.folding else ""
        return f"CrossProducts({self.target!r} on {listing(self.features)}; {self.n:,} rows{folds})"

    @cached_property
    def index(self) -> dict[Key, int]:
        return {key: position for position, key in enumerate(self.keys)}

    @cached_property
    def factor(self) -> Array:
        return stacked([f.factor for f in self.folds.values()] or [np.zeros((0, len(self.keys)))])

    @cached_property
    def squares(self) -> Array:
        """Each raw column's weighted sum of squares; for an indicator, the weight of its rows."""
        return np.asarray(np.einsum("ij,ij->j", self.factor, self.factor))

    @cached_property
    def parts(self) -> dict[str, dict[str | int | None, float]]:
        """For each variable, the sum of squares of each of its atoms."""
        parts: dict[str, dict[str | int | None, float]] = {n: {} for n in self.spec.variables}
        for key, square in zip(self.keys, self.squares.tolist(), strict=True):
            if len(key) == 1:
                parts[key[0][0]][key[0][1]] = square
        return parts

    def only(self, labels: Iterable[str]) -> CrossProducts:
        folds = {label: self.folds[label] for label in labels}
        return replace(self, folds=folds, whole_squares=self.squares)

    def pooled(self, runs: Iterable[range]) -> CrossProducts:
        """Of the folds at these positions, as one."""
        fold = pool_folds([piece for run in runs for piece in self._pieces(run)])
        return replace(self, folds={"all": fold}, folding="", whole_squares=self.squares)

    @cached_property
    def _tree(self) -> list[list[Fold]]:
        """The folds, then those pooled in eights, and so on: any run is then a few pieces."""
        levels = [list(self.folds.values())]
        while len(below := levels[-1]) > 2 * _FAN:
            levels.append([pool_folds(below[i : i + _FAN]) for i in range(0, len(below), _FAN)])
        return levels

    def _pieces(self, run: range, depth: int = 0) -> list[Fold]:
        level = self._tree[depth]
        above = range(-(-run.start // _FAN), run.stop // _FAN)
        if depth + 1 == len(self._tree) or not above:
            return level[run.start : run.stop]
        before, after = level[run.start : above.start * _FAN], level[above.stop * _FAN : run.stop]
        return [*before, *self._pieces(above, depth + 1), *after]

    def set_aside(self) -> dict[str, str]:
        """The default features that are no candidates, each with the reason."""
        reasons, spec = dict(self.spec.set_aside), self.spec
        for name in spec.scanned():
            if name == spec.target or spec.variables[name].named:
                continue
            seen = [part for part, square in self.parts[name].items() if square > 0]
            levels = sum(isinstance(part, str) for part in seen)
            if not spec.variables[name].text:
                if self.parts[name].get(None, 0) > (1 - 1e-13) * self.squares[self.index[ONE]]:
                    reasons[name] = "all missing"
                elif not seen:
                    too_long = abs(self.origins[name]) >= EXACT_INTEGERS
                    reasons[name] = "constant" + " in the 15 digits that a model keeps" * too_long
            elif len(seen) < 2:
                reasons[name] = "constant" if levels else "all missing"
            elif levels > spec.max_levels:
                reasons[name] = many_levels(spec)
            elif reason := names_or_ids(levels, self.n):
                reasons[name] = reason
        return {name: reasons[name] for name in (*spec.variables, *reasons) if name in reasons}

    def without(self, reasons: dict[str, str]) -> CrossProducts:
        """The same, less the columns of these variables."""
        kept = [i for i, key in enumerate(self.keys) if all(n not in reasons for n, _ in key)]
        if len(kept) == len(self.keys):
            return replace(self, spec=self.spec.without(reasons))
        folds = {k: Fold(f.n, stacked([f.factor[:, kept]])) for k, f in self.folds.items()}
        keys = [self.keys[i] for i in kept]
        return replace(self, spec=self.spec.without(reasons), keys=keys, folds=folds)

    def aligned(self, other: CrossProducts) -> tuple[CrossProducts, CrossProducts]:
        """Both, with the same terms, columns and origins."""
        odd = self.spec.set_aside.keys() ^ other.spec.set_aside.keys()
        if odd and "drop" in (self.spec.missing, other.spec.missing):
            raise ArgumentError(
                f"cannot merge cross-products: only one set {listing(sorted(odd))} aside, so "
                '`missing="drop"` chose their rows differently. Name the features for both'
            )
        a, b = self.without(other.spec.set_aside), other.without(self.spec.set_aside)
        spec = _merged_spec(a.spec, b.spec)
        keys = list(dict.fromkeys(a.keys + b.keys))
        check_square(len(keys), max(len(a.folds.keys() | b.folds.keys()), 1))
        origins = b.origins | {name: at for name, at in a.origins.items() if not np.isnan(at)}
        origins = a.origins | origins

        def moved(side: CrossProducts) -> CrossProducts:
            shifts = {name: at - origins[name] for name, at in side.origins.items()}
            change = shift_map(keys, shifts, side.index)
            folds = {label: Fold(f.n, f.factor @ change) for label, f in side.folds.items()}
            return CrossProducts(spec, keys, origins, folds, side.folding)

        return moved(a), moved(b)

    def __add__(self, other: CrossProducts) -> CrossProducts:
        if not isinstance(other, CrossProducts):
            return NotImplemented
        if self.folding != other.folding:
            raise ArgumentError(
                f"cannot merge cross-products with {self.folding[:60] or 'no folds'} and with "
                f"{other.folding[:60] or 'no folds'}. Make both with the same `folds`; for "
                "groups or times across separate calls, give the fold ids as a column"
            )
        for variable in (*self.spec.variables.values(), *other.spec.variables.values()):
            variable.require_row_by_row("merge cross-products")
        a, b = self.aligned(other)
        return replace(a, folds=merge_folds(a.folds, b.folds))

    def __radd__(self, other: int) -> CrossProducts:
        return self if other == 0 else NotImplemented  # So that `sum` works.

    def write_parquet(self, path: str | PathLike[str]) -> None:
        """Store these for `read_cross_products`. The file is replaced whole, or not at all."""
        write_file(path, self.spec, self.keys, self.origins, self.folding, self.folds)


def read_cross_products(path: str | PathLike[str]) -> CrossProducts:
    """Read what `CrossProducts.write_parquet` stored, with this release or an earlier one.

    Parameters
    ----------
    path
        The file. One that is damaged, or from a newer release, is a `DataError`.

    Returns
    -------
    `CrossProducts`.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "sums.parquet"
    >>> pl.DataFrame({"x": [1, 2, 3], "y": [1, 3, 4]}).fsel.cross_products("y").write_parquet(path)
    >>> read_cross_products(path)
    CrossProducts('y' on 'x'; 3 rows)
    """
    spec, keys, origins, folding, folds = read_file(path)
    return CrossProducts(spec, keys, origins, {k: Fold(*f) for k, f in folds.items()}, folding)


def many_levels(spec: ModelSpec) -> str:
    return f"text with more than max_levels={spec.max_levels} levels"


def _merged_spec(a: ModelSpec, b: ModelSpec) -> ModelSpec:
    def refuse(what: str, left: object, right: object) -> ArgumentError:
        return ArgumentError(
            f"cannot merge cross-products: {what} is {left} in one, {right} in the other"
        )

    for option in ("target", "weights", "missing", "intercept"):
        if getattr(a, option) != getattr(b, option):
            raise refuse(f"`{option}`", repr(getattr(a, option)), repr(getattr(b, option)))
    if odd := {*map(frozenset, a.terms)} ^ {*map(frozenset, b.terms)}:
        names = sorted(":".join(sorted(term)) for term in odd)
        raise ArgumentError(f"cannot merge cross-products: only one has {listing(names)}")

    def describe(v: Variable) -> str:
        kind = "categorical" if v.text else v.unit or "numeric"
        return kind if v.roots is None else f"a {kind} expression of {listing(v.roots)}"

    variables = b.variables | a.variables
    for curve in a.curves():
        if curve.knots != b.variables[curve.name].knots:
            raise ArgumentError(
                f"cannot merge cross-products: each placed the knots of {curve.name!r} by its own "
                "rows. Give both the same, with `curve(name, knots=...)`"
            )
    for name in a.scanned():
        x, y = a.variables[name], b.variables[name]
        if describe(x) != describe(y):
            raise refuse(repr(name), describe(x), describe(y))
        if x.expression is None:
            x = replace(x, expression=y.expression)
        elif y.expression is not None and str(x.expression) != str(y.expression):
            raise refuse(repr(name), x.expression, y.expression)
        variables[name] = replace(x, named=x.named or y.named)
    return replace(a, variables={name: variables[name] for name in (*a.variables, *b.variables)})
