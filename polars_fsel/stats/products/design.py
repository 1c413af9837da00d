"""From raw columns to the columns of a model: centred, with gaps filled and a reference level."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from polars_fsel.core.errors import DataError, NothingToLearn, listing, one_line_hint
from polars_fsel.core.numerics import EPSILON, Array, slices
from polars_fsel.stats.products.cross_products import CrossProducts
from polars_fsel.stats.products.terms import (
    ONE,
    VALUE,
    Atom,
    Expansion,
    Key,
    Term,
    Variable,
    key_of,
    linear_map,
    shifted,
)
from polars_fsel.stats.qr import LeastSquaresProblem

_STORED = 16 * EPSILON  # Relative rounding in the data, which may have been saved to 15 digits.
COMPUTED = 1e-12  # Relative rounding in the factor.


def stored_rounding(mean: Any, spread: Any) -> Any:
    """The rounding in a number's saved values, as a share of their spread."""
    return _STORED * abs(mean) / spread


class Coding(NamedTuple):
    """How a model sees one variable."""

    variable: Variable
    atoms: list[Atom]
    """Those that get a column."""
    centre: float = 0
    mean: float = 0
    shares: dict[str | None, float] | None = None
    """Of each level, in order; the first is the reference."""
    spread: float = 0
    """A number's standard deviation."""
    bend_means: tuple[float, ...] = ()
    """For a curve, what stands in for a gap, as `mean` does in its line."""


class Design:
    """The model columns of these terms on these rows, as a `LeastSquaresProblem`."""

    def __init__(self, products: CrossProducts, terms: Sequence[Term]) -> None:
        self.products, self.terms = products, list(terms)
        self.intercept, self.n = products.spec.intercept, products.n
        index, factor = products.index, products.factor
        self._one = index[ONE]
        self.weight = products.weight
        self._raw_means = (factor[:, self._one] @ factor / self.weight).tolist()
        self._expansion: dict[Atom, list[tuple[Atom | None, float]]] = {}
        self._rounding: dict[Atom, float] = {}
        names = [term[0] for term in terms if len(term) == 1]
        read = dict.fromkeys(products.spec.variables[name].read_as for name in names)
        self.codings = {name: self._code(name) for name in read}
        self.codings |= {name: self._code_curve(name) for name in names if name not in read}
        self.classes: tuple[str | None, ...] = ()
        """Of a text target. The last is fitted as 1."""

        self.columns: list[Sequence[Atom]] = []
        widths = []
        for term in terms:
            cells = product(*(self.codings[name].atoms for name in term))
            own = [cell for cell in cells if len(term) == 1 or self._occurs(cell)]
            self.columns += own
            widths.append(len(own))
        keys = [*map(key_of, self.columns), self._target()]
        self.to_raw = linear_map(keys, self._expansion, index)
        """By (raw column, model column), before the means are taken off. The target is last."""
        self._from_raw = self.to_raw.T  # SciPy would make it anew for each product.
        matrix = (self._from_raw @ factor.T).T
        self.averages = self._from_raw @ np.array(self._raw_means)
        self.means = self.averages * self.intercept  # What is taken off each column.
        if self.intercept:
            matrix -= np.outer(self.means, factor[:, self._one]).T

        squares = products.squares if products.whole_squares is None else products.whole_squares
        self.raw_sizes = np.sqrt(squares)
        sizes = abs(self._from_raw) @ self.raw_sizes
        rounding = [sum([self._rounding.get(atom, 0) for atom in key]) for key in keys]
        every = np.arange(len(keys))
        spans = [every[span] for span in slices(widths)]
        self.problem = LeastSquaresProblem(matrix, sizes * (COMPUTED + np.array(rounding)), spans)

    @cached_property
    def categoricals(self) -> list[int]:
        plain = (i for i, term in enumerate(self.terms) if len(term) == 1 and self.intercept)
        return [i for i in plain if self.codings[self.terms[i][0]].shares]

    def project(self, raw: Array) -> Array:
        """Other rows' raw columns as model columns. An unseen level takes the mean effect."""
        return np.asarray((self._from_raw @ raw.T).T - np.outer(raw[:, self._one], self.means))

    def raw_weights(self, columns: Array, weights: Array) -> tuple[list[Key], Array]:
        """Sums of model columns, with weights by (column, sum), as sums of the raw ones in them."""
        starts, parts = self.to_raw.indptr, self.to_raw
        entries = np.concatenate([np.arange(starts[c], starts[c + 1]) for c in columns.tolist()])
        of_entry = np.repeat(weights, np.diff(starts)[columns], axis=0) * parts.data[entries, None]
        used, places = np.unique(np.append(parts.indices[entries], self._one), return_inverse=True)
        raw = np.zeros((len(used), weights.shape[1]))
        np.add.at(raw, places, np.vstack([of_entry, -self.means[columns] @ weights]))
        return [self.products.keys[index] for index in used.tolist()], raw

    def _occurs(self, atoms: Sequence[Atom]) -> bool:
        position = self.products.index.get(key_of([atom for atom in atoms if atom[1] != VALUE]))
        return position is not None and self.products.squares[position] > 0

    def _code(self, name: str) -> Coding:
        variable, parts = self.products.spec.variables[name], self.products.parts[name]
        if variable.text:
            seen = [None if p is None else str(p) for p, weight in parts.items() if weight > 0]
            shares = {level: parts[level] / self.weight for level in variable.sorted_levels(seen)}
            if len(seen) < len(parts):
                unseen = [None if p is None else str(p) for p in parts if p not in shares]
                for level, share in shares.items():
                    self._expansion[name, level] = [
                        ((name, level), 1.0),
                        *(((name, other), share) for other in unseen),
                    ]
            reference, *others = shares
            # Without an intercept the reference comes last, and gets a column if it is needed.
            levels = others if self.intercept else [*others, reference]
            return Coding(variable, [(name, level) for level in levels], shares=shares)

        value: Atom = (name, VALUE)
        origin, known = self.products.origins[name], 1 - parts.get(None, 0) / self.weight
        origin = 0.0 if np.isnan(origin) else origin
        offset = self._raw_means[self.products.index[value,]] / known if parts[VALUE] else 0.0
        mean = origin + offset
        if self.intercept:
            self._expansion[value] = shifted(name, -offset)
            spread = (parts[VALUE] / self.weight) ** 0.5
            self._rounding[value] = stored_rounding(mean, spread) if spread else 0
        else:
            self._expansion[value] = shifted(name, origin, mean)
        atoms = [value, (name, None)] if parts.get(None) else [value]
        variance = parts[VALUE] / (self.weight * known) - offset**2 if parts[VALUE] else 0
        return Coding(variable, atoms, mean * self.intercept, mean, spread=max(variance, 0) ** 0.5)

    def _code_curve(self, name: str) -> Coding:
        """The columns of its line, with the bends between the value and any flag."""
        variable, index = self.products.spec.variables[name], self.products.index
        value, *flag = self.codings[variable.read_as].atoms
        known = 1 - self.products.parts[variable.read_as].get(None, 0) / self.weight
        means = [self._raw_means[index[bend,]] / max(known, 1e-13) for bend in variable.bends]
        for bend, mean in zip(variable.bends, means, strict=True):
            self._expansion[bend] = [(bend, 1.0), ((variable.read_as, None), mean)]
        return Coding(variable, [value, *variable.bends, *flag], bend_means=tuple(means))

    def _target(self) -> tuple[Atom, ...]:
        name, self.target_centre = self.products.spec.target, 0.0
        if name is None:
            return ONE
        variable = self.products.spec.variables[name]
        if not variable.text:
            self.target_centre = self._code(name).centre
            return ((name, VALUE),)
        self.classes = tuple(variable.sorted_levels(map(str, self.products.parts[name])))
        return ((name, self.classes[-1]),)

    def uncentring(self) -> Expansion:
        """Centred values in terms of the values that the user knows."""
        return {
            (name, VALUE): [((name, VALUE), 1.0), (None, -coding.centre)]
            for name, coding in self.codings.items()
            if coding.shares is None
        }


def require_rows(products: CrossProducts) -> None:
    """Refuse what no model can be fitted to."""
    target = products.spec.target
    if products.n < 2:
        hint = one_line_hint(products.spec.variables)
        raise DataError(
            f"a model needs at least 2 rows that have {target!r}; got {products.n}{hint}"
        )
    assert target is not None
    varied = sum(square > 0 for square in products.parts[target].values())
    if products.spec.variables[target].text:
        varied -= 1
    elif not products.spec.intercept:
        varied += products.origins[target] != 0
    if not varied:
        label = products.spec.variables[target].label
        raise NothingToLearn(f"the target {label!r} is constant, so there is nothing to explain")


def require_two_classes(products: CrossProducts) -> None:
    """Least squares takes a number, or two classes as 0 and 1."""
    target = products.spec.target
    assert target is not None
    variable = products.spec.variables[target]
    if variable.text and len(classes := products.parts[target]) > 2:
        raise DataError(
            f"the target {variable.label!r} has more than two classes "
            f"({listing(variable.sorted_levels(map(str, classes)))}), which least squares cannot "
            'fit. Give the frame to the model or search, with family="multinomial"'
        )
