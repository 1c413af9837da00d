"""A fitted model as a native expression."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import sum_in_order
from polars_fsel.stats.products.design import Coding
from polars_fsel.stats.products.terms import VALUE, Atom, column_names


class Predictor(NamedTuple):
    """The constant, and the slope of each centred model column."""

    constant: float
    slopes: list[tuple[Sequence[Atom], float]]
    codings: dict[str, Coding]

    def expression(self, unseen_is_null: bool) -> pl.Expr:
        # Columns that differ only in their levels share one look-up.
        groups: dict[tuple[tuple[str, ...], tuple[Atom, ...]], dict[tuple[object, ...], float]] = {}
        bends: dict[str, list[float]] = {}
        for atoms, slope in self.slopes:
            if atoms[0] in self.codings[atoms[0][0]].variable.bends:
                bends.setdefault(atoms[0][0], []).append(slope)
                continue
            levels = {name: part for name, part in atoms if self.codings[name].shares}
            numbers = tuple(atom for atom in atoms if atom[0] not in levels)
            groups.setdefault((tuple(levels), numbers), {})[tuple(levels.values())] = slope

        effects = [pl.lit(self.constant, pl.Float64)]
        for (texts, numbers), slopes in groups.items():
            effect = self._look_up(texts, slopes) if texts else pl.lit(slopes[()])
            for name, part in numbers:
                coding = self.codings[name]
                x = coding.variable.on_new_rows()
                effect *= x.fill_null(coding.mean) - coding.centre if part == VALUE else x.is_null()
            effects.append(effect)
        for name, weights in bends.items():
            curve = self.codings[name]
            x = self.codings[curve.variable.read_as].variable.on_new_rows()
            bent = curve.variable.spline.expression(x, weights)
            effects.append(bent.fill_null(float(np.dot(weights, curve.bend_means))))
        read = [coding for coding in self.codings.values() if coding.variable.line is None]
        checks = (coding.variable.kind_check() for coding in read)
        total = sum_in_order([*effects, pl.coalesce(*checks, 0)])
        if unseen_is_null and read:
            total = pl.when(pl.all_horizontal(map(_seen, read))).then(total)
        return total

    def has_unseen(self) -> pl.Expr:
        """Whether a row has a level that the fit did not see."""
        return pl.any_horizontal(False, *(~_seen(c) for c in self.codings.values() if c.shares))

    def references(self) -> list[str]:
        """Each categorical's level that has no column."""
        firsts = (
            (name, next(iter(c.shares)), c.atoms) for name, c in self.codings.items() if c.shares
        )
        return column_names(
            [[(n, level)] for n, level, atoms in firsts if (n, level) not in atoms], False
        )

    def effect(self, name: str) -> pl.DataFrame:
        """One variable's own part of the prediction, less its mean: `value` and `effect`."""
        coding = self.codings[name]
        slopes = {atoms[0]: slope for atoms, slope in self.slopes if len(atoms) == 1}
        if coding.shares is not None:
            effects = np.array([slopes.get((name, level), 0) for level in coding.shares])
            effects = effects - effects @ list(coding.shares.values())
            return pl.DataFrame(
                {"value": pl.Series(list(coding.shares), dtype=pl.String), "effect": effects}
            )
        variable, line = coding.variable, self.codings[coding.variable.read_as]
        span = variable.knots or (line.mean - 2 * line.spread, line.mean + 2 * line.spread)
        x = np.interp(np.linspace(0, len(span) - 1, 101), range(len(span)), span)
        # The model keeps no range, but a variance of p(1 − p) marks a column of 0 and 1.
        if not variable.knots and math.isclose(line.spread**2, line.mean * (1 - line.mean)):
            x = np.array([0.0, 1.0])
        bends = variable.spline.bends(x).T - coding.bend_means
        effects = slopes[line.atoms[0]] * (x - line.mean) + bends @ [
            slopes[b] for b in variable.bends
        ]
        value = pl.Series(x)
        if line.variable.unit:
            value = value.round().cast(pl.Int64).cast(line.variable.temporal_type)
        return pl.DataFrame({"value": value, "effect": effects})

    def _look_up(self, names: Sequence[str], slopes: dict[tuple[object, ...], float]) -> pl.Expr:
        shares = [self.codings[name].shares or {} for name in names]
        places = [{level: place for place, level in enumerate(levels)} for levels in shares]
        table = np.zeros([len(levels) for levels in shares])
        for cell, slope in slopes.items():
            table[tuple(place[level] for place, level in zip(places, cell, strict=True))] = slope  # type: ignore[index]
        index = pl.lit(0, pl.Int64)
        for axis, (name, levels) in enumerate(zip(names, shares, strict=True)):
            mean = np.average(table, axis, list(levels.values()), keepdims=True)
            table = np.concatenate([table, mean], axis)  # The last place is for unseen levels.
            code = (
                self.codings[name]
                .variable.on_new_rows()
                .replace_strict(
                    pl.Series(list(levels), dtype=pl.String),
                    np.arange(len(levels)),
                    default=len(levels),
                )
            )
            index = index * (len(levels) + 1) + code
        return index.replace_strict(np.arange(table.size), table.ravel())


def _seen(coding: Coding) -> pl.Expr:
    x = coding.variable.on_new_rows()
    if coding.shares is None:
        return x.is_not_null() | (len(coding.atoms) > 1)
    return x.is_in(pl.Series(list(coding.shares), dtype=pl.String).implode(), nulls_equal=True)
