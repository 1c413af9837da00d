"""A fitted linear model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from polars_fsel.core.errors import check_choice
from polars_fsel.core.pvalues import f_log_p
from polars_fsel.results.predictor import Predictor
from polars_fsel.results.summary import Summarised, describe_excluded, number, text_table, wrapped
from polars_fsel.stats.products.design import Design
from polars_fsel.stats.products.terms import ONE, Atom, column_names, key_of, linear_map
from polars_fsel.stats.qr import UpdatableQR


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel(Summarised):
    """A least-squares fit. It holds no rows."""

    target: str
    features: list[str]
    coefficients: pl.DataFrame
    """`term`, `estimate`, `std_error`, `t` and `p_value`; null for an aliased column."""
    criteria: dict[str, float | None]
    n: int
    n_params: int
    rss: float
    positive_class: str | None
    """For a target of two classes, the one fitted as 1."""
    excluded: pl.DataFrame
    searched: bool
    """Whether a search chose the terms, which the p-values do not allow for."""
    _predictor: Predictor

    def predict(self, *, unseen: Literal["mean", "null"] = "mean") -> pl.Expr:
        """The fitted value, as a native expression named `prediction`.

        A level or a gap that the model never saw takes its term's mean effect, or with
        `unseen="null"` makes the prediction null.

        >>> model = pl.DataFrame({"x": [0, 1, 2], "y": [1, 3, 5]}).fsel.fit("y")
        >>> pl.DataFrame({"x": [10, None]}).select(model.predict().round(6)).rows()
        [(21.0,), (3.0,)]
        """
        check_choice("unseen", unseen, ("mean", "null"))
        return self._predictor.expression(unseen == "null")

    def fit_line(self) -> str:
        shown = {"R²": "r2", "adjusted R²": "adj_r2", "AIC": "aic", "BIC": "bic"}
        return ", ".join(f"{label} {number(self.criteria[name])}" for label, name in shown.items())

    def notes(self) -> list[str]:
        lines = []
        if self.positive_class is not None:
            lines.append(f"The target is 1 for {self.positive_class!r}, and 0 for the other class.")
        if aliased := self.coefficients.filter(pl.col("estimate").is_null())["term"].to_list():
            lines += wrapped("Aliased (explained by other columns): ", aliased)
        if self.searched:
            lines.append("P-values ignore the search, so they overstate the evidence.")
        return lines

    def __repr__(self) -> str:
        return "\n".join(
            [
                f"Linear model of {self.target!r}: {self.n:,} rows, {self.n_params:,} parameters",
                self.fit_line(),
                *text_table(self.coefficients, ".coefficients"),
                *describe_excluded(self.excluded),
                *self.notes(),
            ]
        )


@np.errstate(all="ignore")
def estimates(
    design: Design, terms: Sequence[int], qr: UpdatableQR
) -> tuple[pl.DataFrame, Predictor]:
    """The table of coefficients and the predictor, from `design.problem.fit(terms)`."""
    columns, basis = design.problem.columns(terms), qr.basis
    atoms = [design.columns[column] for column in columns]
    df = design.n - design.intercept - qr.rank

    # Row 0 is the constant. Each row has an estimate, and then the root of its covariance.
    centred = np.zeros((len(columns) + 1, qr.rank + 2))
    centred[1:][basis, 0], centred[1:][basis, 2:] = qr.coefficients(), qr.inverse()
    if design.intercept:
        centred[0] = -design.means[columns] @ centred[1:]
        centred[0, :2] += design.target_centre + design.means[-1], design.weight**-0.5
    names = {name for term in terms for name in design.terms[term]}
    predictor = Predictor(
        float(centred[0, 0]),
        list(zip(atoms, centred[1:, 0].tolist(), strict=True)),
        {name: coding for name, coding in design.codings.items() if name in names},
    )

    keys = [ONE, *map(key_of, atoms)]
    index = {key: place for place, key in enumerate(keys)}
    plain = linear_map(keys, design.uncentring(), index) @ centred
    plain[1:][qr.aliased] = np.nan
    rows = _shown_rows(design, atoms, set(qr.aliased))
    labels = column_names([atoms[row] for row in rows], design.intercept)
    shown = [0] * design.intercept + [row + 1 for row in rows]
    variances = np.vecdot(plain[:, 1:], plain[:, 1:])[shown] * (qr.rss / df if df else np.nan)
    estimate, error = plain[shown, 0], np.sqrt(variances)
    t = np.where(error > 0, estimate / error, np.nan)
    values = {"estimate": estimate, "std_error": error, "t": t}
    values["p_value"] = np.exp(f_log_p(t * t, 1, df))
    terms_column = pl.Series(["intercept"] * design.intercept + labels, dtype=pl.String)
    return pl.DataFrame({"term": terms_column, **values}, nan_to_null=True), predictor


def _shown_rows(design: Design, atoms: list[Sequence[Atom]], aliased: set[int]) -> list[int]:
    """Without an intercept a reference level comes last; show it first, or not if unneeded."""
    if design.intercept:
        return list(range(len(atoms)))
    references = {(n, next(iter(c.shares))) for n, c in design.codings.items() if c.shares}
    starts: dict[tuple[str, ...], int] = {}
    order = []
    for row, column in enumerate(atoms):
        start = starts.setdefault(tuple(name for name, _ in column), row)
        ordinary = references.isdisjoint(column)
        if ordinary or row not in aliased:
            order.append((start, ordinary, row))
    return [row for _, _, row in sorted(order)]
