"""A fitted linear model."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import polars as pl

from polars_fsel.core.errors import check_choice
from polars_fsel.results.predictor import Predictor
from polars_fsel.results.summary import Summarised, describe_excluded, number, text_table, wrapped


class DroppedRows(NamedTuple):
    rows: int
    columns: list[str]
    """Those whose gaps cost the rows, the most first."""


class Estimates(NamedTuple):
    """What a fitter gives for a model that users will see."""

    coefficients: pl.DataFrame
    predictor: Predictor
    positive_class: str | None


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
    dropped: DroppedRows | None
    """What `missing="drop"` cost, if anything."""
    _labels: dict[str, str]
    _null_deviance: float
    _predictor: Predictor

    def predict(self, *, unseen: Literal["mean", "null"] = "mean") -> pl.Expr:
        """The fitted value, as a native expression named `prediction`.

        A level or a gap that the model never saw takes its term's mean effect, or with
        `unseen="null"` makes the prediction null. A column of another kind than in the fit, such
        as integers for text, is an error when the expression runs.

        >>> model = pl.DataFrame({"x": [0, 1, 2], "y": [1, 3, 5]}).fsel.fit("y")
        >>> pl.DataFrame({"x": [10, None]}).select(model.predict().round(6)).rows()
        [(21.0,), (3.0,)]
        """
        check_choice("unseen", unseen, ("mean", "null"))
        return self._predictor.expression(unseen == "null")

    def fit_line(self) -> str:
        shown = {"R2": "r2", "adjusted R2": "adj_r2", "AIC": "aic", "BIC": "bic"}
        return ", ".join(f"{label} {number(self.criteria[name])}" for label, name in shown.items())

    def notes(self) -> list[str]:
        lines = []
        if self.positive_class is not None:
            lines.append(f"The target is 1 for {self.positive_class!r}, and 0 for the other class.")
        if aliased := self.coefficients.filter(pl.col("estimate").is_null())["term"].to_list():
            lines += wrapped("Aliased (explained by other columns): ", aliased)
        if self.dropped is not None:
            lines += wrapped(
                f"Left out {self.dropped.rows:,} rows, for gaps in:", self.dropped.columns
            )
        if self.searched:
            lines.append("P-values ignore the search, so they overstate the evidence.")
        return lines

    def __repr__(self) -> str:
        target = self._labels.get(self.target, self.target)
        stand_for = [
            f"{name} = {label}" for name, label in self._labels.items() if name != self.target
        ]
        return "\n".join(
            [
                f"Linear model of {target!r}: {self.n:,} rows, {self.n_params:,} parameters",
                self.fit_line(),
                *text_table(self.coefficients, ".coefficients"),
                *(wrapped("Expressions:", stand_for) if stand_for else []),
                *describe_excluded(self.excluded),
                *self.notes(),
            ]
        )
