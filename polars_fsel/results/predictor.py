"""A fitted model as a native expression."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.stats.products.design import Coding
from polars_fsel.stats.products.terms import VALUE, Atom


class Predictor(NamedTuple):
    """The constant, and the slope of each centred model column."""

    constant: float
    slopes: list[tuple[Sequence[Atom], float]]
    codings: dict[str, Coding]

    def expression(self, unseen_is_null: bool) -> pl.Expr:
        # Columns that differ only in their levels share one look-up.
        groups: dict[tuple[tuple[str, ...], tuple[Atom, ...]], dict[tuple[object, ...], float]] = {}
        for atoms, slope in self.slopes:
            levels = {name: part for name, part in atoms if self.codings[name].shares}
            numbers = tuple(atom for atom in atoms if atom[0] not in levels)
            groups.setdefault((tuple(levels), numbers), {})[tuple(levels.values())] = slope

        effects = [pl.lit(self.constant, pl.Float64)]
        if not groups:  # Only then, since a repeat beside columns makes Polars hold those.
            effects = [pl.repeat(self.constant, pl.len(), dtype=pl.Float64)]
        for (texts, numbers), slopes in groups.items():
            effect = self._look_up(texts, slopes) if texts else pl.lit(slopes[()])
            for name, part in numbers:
                coding = self.codings[name]
                x = coding.variable.on_new_rows()
                effect *= x.fill_null(coding.mean) - coding.centre if part == VALUE else x.is_null()
            effects.append(effect)
        checks = [coding.variable.kind_check() for coding in self.codings.values()]
        total = pl.sum_horizontal(*effects, *checks)  # The sum skips nulls.
        if unseen_is_null and self.codings:
            total = pl.when(pl.all_horizontal(map(_seen, self.codings.values()))).then(total)
        return total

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
