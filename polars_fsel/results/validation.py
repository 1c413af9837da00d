"""What `validate` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from polars_fsel.results.summary import Summarised, number, text_table, wrapped

# Altair is optional, and a lazy import would make `help()` and `inspect` need it.
if TYPE_CHECKING:
    import altair as alt


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Summarised):
    """How well a procedure's choices predicted rows that it had not seen, and how they varied."""

    loss: float | None
    """The mean deviance over all held-out rows. For least squares it is the mean squared error."""
    std_error: float | None
    """The standard deviation of the folds' losses, over the root of their number."""
    baseline: float
    """The loss of a model with no features."""
    mse: float | None
    """The mean squared error of the predictions. For classes it is the Brier score."""
    metrics: pl.DataFrame | None
    """One row, as `LinearModel.score` gives it. `auc` is the mean of the folds'."""
    frequency: pl.DataFrame
    """`feature`, and the `share` of folds that chose it, most often first."""
    folds: pl.DataFrame
    """`fold`, its held-out `n`, `mse`, `features` chosen without it, `loss` and `baseline`."""
    reason: str | None = None
    """Why there is no loss, if there is none."""
    _timing: str = ""

    def plot(self) -> "alt.TopLevelMixin":  # noqa: UP037
        """An Altair chart of how often each feature was chosen."""
        from polars_fsel.results.charts import scores

        return scores(self.frequency, "share").properties(
            title=f"Share of {self.folds.height} folds that chose each"
        )

    def __repr__(self) -> str:
        lines = [f"No error figure: {self.reason}"]
        if self.metrics is not None:
            name = "squared error" if self.loss == self.mse else "deviance"
            row = self.metrics.drop("n", "unseen", "mse", "deviance", strict=False).row(
                0, named=True
            )
            others = [
                f"{metric} {number(value)}" for metric, value in row.items() if value is not None
            ]
            worse = self.loss is not None and self.loss > self.baseline
            lines = [
                f"Mean {name} {number(self.loss)} +/- {number(self.std_error)}, with the "
                f"selection repeated in {self.folds.height} folds",
                *[self._timing] * bool(self._timing),
                f"With no features: {number(self.baseline)}" + ", which is better" * worse,
                *(wrapped("Held out:", others) if others else []),
            ]
        return "\n".join([*lines, *text_table(self.frequency, ".frequency")])
