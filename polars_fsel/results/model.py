"""A fitted linear or generalised linear model."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import polars as pl

from polars_fsel.core.arguments import pick
from polars_fsel.core.columns import Data, IntoColumn, raise_where
from polars_fsel.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    DataError,
    check_choice,
    check_number,
    nearest,
)
from polars_fsel.core.numerics import Array
from polars_fsel.results.json_format import (
    Json,
    family_from_json,
    family_to_json,
    number_to_json,
    predictors_from_json,
    predictors_to_json,
    refuse_expression,
    table_from_json,
    table_to_json,
    write_document,
)
from polars_fsel.results.predictor import Predictor
from polars_fsel.results.summary import Summarised, describe_excluded, number, text_table, wrapped
from polars_fsel.scan.driver import scan
from polars_fsel.scan.parts import common_schema, conformed
from polars_fsel.scan.resolve import resolve
from polars_fsel.stats.families import Family, FamilyName
from polars_fsel.stats.metrics import ErrorReducer
from polars_fsel.stats.products.terms import Variable

# Altair is optional, and a lazy import would make `help()` and `inspect` need it.
if TYPE_CHECKING:
    import altair as alt

# What a file stores as it is, and as tables. The names are part of the format.
_PLAIN_FIELDS = (
    "target",
    "features",
    "n",
    "n_params",
    "deviance",
    "separated",
    "searched",
    "_labels",
    "_null_deviance",
)
_TABLES = ("coefficients", "terms", "excluded")


class DroppedRows(NamedTuple):
    rows: int
    columns: list[str]
    """Those whose gaps cost the rows, the most first."""


class Estimates(NamedTuple):
    """What a fitter gives for a model that users will see."""

    coefficients: pl.DataFrame
    predictors: list[Predictor]
    separated: list[str]
    wald: Array | None = None
    """Each term's Wald statistic and degrees of freedom, if the model is too large to refit."""


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel(Summarised):
    """A fitted model of any family. It holds no rows."""

    target: str
    features: list[str]
    coefficients: pl.DataFrame
    """`term`, `estimate`, `std_error`, `t` or `z`, `p_value`, and a 95% interval from `lower` to
    `upper`; null for an aliased column. A multinomial model has these for each `class` but one."""
    terms: pl.DataFrame
    """For dropping each `term` whole: its `df`, and the `test`, its `statistic` and `p_value`."""
    criteria: dict[str, float | None]
    n: int
    n_params: int
    deviance: float
    separated: list[str]
    """The terms or levels that predict some rows perfectly, and so were given a weak prior."""
    excluded: pl.DataFrame
    searched: bool
    """Whether a search chose the terms, which the p-values do not allow for."""
    dropped: DroppedRows | None
    """What `missing="drop"` cost, if anything."""
    _labels: dict[str, str]
    _null_deviance: float
    _family: Family
    _predictors: list[Predictor]
    _target: Variable
    _exposure: Variable | None

    @property
    def family(self) -> FamilyName:
        return self._family.name

    @property
    def rss(self) -> float:
        """The deviance of a least-squares fit."""
        if not self._family.is_least_squares:
            raise AttributeError(f"a {self.family} model has no `rss`; see `deviance`")
        return self.deviance

    @property
    def classes(self) -> list[Any]:
        """The target's values, if they are classes. The first is the reference."""
        return list(self._family.classes)

    @property
    def positive_class(self) -> Any:
        """For a target of two classes, the one whose probability is predicted; otherwise None."""
        return self.classes[1] if len(self.classes) == 2 and self.family != "multinomial" else None

    @property
    def dispersion(self) -> float:
        """What a Poisson model's variances are multiplied by; otherwise 1."""
        return self._family.scale

    def predict(self, frame: None = None, *, unseen: Literal["mean", "null"] = "mean") -> pl.Expr:
        """The expected response, as a native expression named `prediction`.

        It is a fitted value, the probability of `positive_class`, a mean count, or a struct with
        the probability of each class. It takes no `frame`: give it to that frame's `select`.

        A level or a gap that the model never saw takes its term's mean effect, or with
        `unseen="null"` makes the prediction null. A column of another kind than in the fit, such
        as integers for text, is an error when the expression runs.

        >>> model = pl.DataFrame({"x": [0, 1, 2], "y": [1, 3, 5]}).fsel.fit("y")
        >>> pl.DataFrame({"x": [10, None]}).select(model.predict().round(6)).rows()
        [(21.0,), (3.0,)]
        """
        _refuse_frame(frame, "predict")
        return self._family.expected(self._for_each_row(unseen)).alias("prediction")

    def classify(
        self, threshold: float = 0.5, *, unseen: Literal["mean", "null"] = "mean"
    ) -> pl.Expr:
        """The predicted class, as a native expression named `class`.

        It is `positive_class` where its probability is at least `threshold`; or among more than
        two classes, the likeliest.

        >>> df = pl.DataFrame({"x": [1, 2, 3, 4], "y": ["no", "yes", "no", "yes"]})
        >>> pl.DataFrame({"x": [0, 9]}).select(df.fsel.fit("y").classify()).rows()
        [('no',), ('yes',)]
        """
        if isinstance(threshold, pl.DataFrame | pl.LazyFrame):
            _refuse_frame(threshold, "classify")
        check_number("threshold", threshold, 0, 1)
        if not self.classes:
            raise ArgumentError(
                f"the target {self.target!r} was not fitted as classes; use `predict`"
            )
        if self.positive_class is not None:
            position = (self.predict(unseen=unseen) >= threshold).cast(pl.UInt32)
        elif threshold != 0.5:
            raise ArgumentError(
                "`threshold` is for a binomial model; this one takes the likeliest class"
            )
        else:
            predictors = self._for_each_row(unseen)
            position = pl.concat_arr(predictors[0] * 0, *predictors).arr.arg_max()
        return position.replace_strict(range(len(self.classes)), self.classes, default=None).alias(
            "class"
        )

    def score(
        self, frame: Data, *, weights: IntoColumn | None = None, executor: Executor | None = None
    ) -> pl.DataFrame:
        """How well the model predicts the target in other rows. One scan, in flat memory.

        Parameters
        ----------
        frame
            A DataFrame, a LazyFrame, or a list of parts. Rows without the target are left out.
        weights
            A column of weights for these rows.
        executor
            Runs the parts.

        Returns
        -------
        One row: `n`; then `mse`, `mae` and `r2`, or for classes `log_loss`, `auc` (of two), `brier`
        and `accuracy`, or for counts the mean `deviance`, `mse` and `mae`; and `unseen`, the number
        of rows with a level that the fit did not see.

        Examples
        --------
        >>> model = pl.DataFrame({"x": [0, 1, 2], "y": [1, 3, 5]}).fsel.fit("y")
        >>> new = pl.DataFrame({"x": [3, 4], "y": [8, 8]})
        >>> model.score(new).select("n", pl.col("mae").round(6)).row(0)
        (2, 1.0)
        """
        target = pl.when(self._target.kind_check().is_null()).then(self._target.on_new_rows())
        roles = {
            "weights": weights,
            "exposure": None if self._exposure is None else self._exposure.argument,
        }
        frame = conformed(frame)
        read = [
            c.variable.argument
            for c in self._predictors[0].codings.values()
            if c.variable.line is None
        ]
        pick([self._target.argument, *read], common_schema(frame))  # It names any that is absent.
        given = {role: column for role, column in roles.items() if column is not None}
        source = resolve(frame, target.alias(self.target), [], roles=given, executor=executor)
        source = replace(source, **{role: names[0] for role, names in source.roles.items()})  # type: ignore[arg-type]
        source, names = source.with_expressions(frame, self._for_errors())
        sums = scan(source, ErrorReducer(source, self._family, names))
        if not sums.n:
            needed = [self.target, *filter(None, (source.exposure, source.weights))]
            raise DataError(f"there is no row with {' and '.join(map(repr, needed))} to score")
        return sums.table(self._family)

    def _for_errors(self) -> list[pl.Expr]:
        """The columns of an `ErrorReducer`."""
        return [*self._linear_predictors(), self._predictors[0].has_unseen()]

    def write_json(self, path: str | PathLike[str]) -> None:
        """Store the model for `read_json`, in a file that every later release opens.

        It holds no rows and no code, so a term that is an expression is refused. The file is
        replaced whole, or not at all.
        """
        write_document(path, "model", self._to_json())

    def _to_json(self) -> Json:
        if self._exposure is not None and self._exposure.roots is not None:
            raise refuse_expression(self._exposure.label)
        return {
            "family": family_to_json(self._family),
            **{name.lstrip("_"): getattr(self, name) for name in _PLAIN_FIELDS},
            "criteria": {name: number_to_json(value) for name, value in self.criteria.items()},
            **{name: table_to_json(getattr(self, name)) for name in _TABLES},
            "dropped": self.dropped,
            "target_column": self._target.stored(),
            "exposure": None if self._exposure is None else self._exposure.stored(),
            "predictor": predictors_to_json(self._predictors),
        }

    @classmethod
    def _from_json(cls, stored: Json) -> LinearModel:
        return cls(
            **{name: stored[name.lstrip("_")] for name in _PLAIN_FIELDS},
            **{name: table_from_json(stored[name]) for name in _TABLES},  # type: ignore[arg-type]
            criteria={
                name: None if v is None else float(v) for name, v in stored["criteria"].items()
            },
            dropped=stored["dropped"] and DroppedRows(*stored["dropped"]),
            _family=family_from_json(stored["family"]),
            _target=Variable.from_stored(stored["target_column"]),
            _exposure=stored["exposure"] and Variable.from_stored(stored["exposure"]),
            _predictors=predictors_from_json(stored["predictor"]),
        )

    def effect(self, term: str) -> pl.DataFrame:
        """A term's part of the linear predictor, measured from its mean.

        Parameters
        ----------
        term
            One of `features`, but no interaction. A curve is also found by its column's name.

        Returns
        -------
        `value` and `effect`, for each level, for 0 and 1 if those are the only values, along a
        curve's knots, or within two standard deviations of a line's mean. A multinomial model adds
        `class`.

        Examples
        --------
        >>> df = pl.DataFrame({"g": ["a", "a", "b", "b"], "y": [1.0, 2.0, 4.5, 6.5]})
        >>> df.fsel.fit("y").effect("g").select("value", pl.col("effect").round(6)).rows()
        [('a', -2.0), ('b', 2.0)]
        """
        codings = self._predictors[0].codings
        names = {name: name for name in codings} | {
            c.variable.read_as: n for n, c in codings.items()
        }
        if term not in names:
            raise ArgumentError(
                f"{term!r} is no single column or curve in this model. {nearest(term, names)}"
            )
        tables = [predictor.effect(names[term]) for predictor in self._predictors]
        if self.family != "multinomial":
            return tables[0]
        classes = map(pl.lit, self.classes[1:])
        return pl.concat(
            t.insert_column(0, c.alias("class")) for t, c in zip(tables, classes, strict=True)
        )

    def plot(self, term: str) -> "alt.TopLevelMixin":  # noqa: UP037
        """An Altair chart of `effect(term)`."""
        from polars_fsel.results.charts import effect_chart

        return effect_chart(
            self.effect(term), self._labels.get(term, term), self._family.effect_label(self.target)
        )

    def _for_each_row(self, unseen: str) -> list[pl.Expr]:
        """The linear predictors, for a user's own query."""
        predictors = self._linear_predictors(unseen)
        if self._exposure is not None:
            message = f"the exposure {self._exposure.label!r} must not be negative"
            check = raise_where(self._exposure.on_new_rows() < 0, message).fill_null(0)
            return [predictor + check for predictor in predictors]
        if self._predictors[0].slopes:
            return predictors
        # A model that reads no column would give a `select` one row. Only then is a repeat added,
        # since it makes Polars hold the columns beside it.
        return [pl.repeat(predictor, pl.len()) for predictor in predictors]

    def _linear_predictors(self, unseen: str = "mean") -> list[pl.Expr]:
        check_choice("unseen", unseen, ("mean", "null"))
        predictors = [predictor.expression(unseen == "null") for predictor in self._predictors]
        if self._exposure is None:
            return predictors
        offset = self._exposure.on_new_rows().log() + self._exposure.kind_check().fill_null(0)
        return [predictor + offset for predictor in predictors]

    def fit_line(self) -> str:
        shown = {"R2": "r2", "adjusted R2": "adj_r2", "AIC": "aic", "BIC": "bic"}
        if not self._family.is_least_squares:
            shown = {"deviance explained": "r2", "AIC": "aic", "BIC": "bic"}
        return ", ".join(f"{label} {number(self.criteria[name])}" for label, name in shown.items())

    def notes(self) -> list[str]:
        lines = self._family.notes()
        if self._exposure is not None:
            lines.append(f"Counts are in proportion to {self._exposure.label!r}.")
        if self.separated:
            lines += wrapped(
                "Separation (some rows are predicted perfectly) by:", self.separated, 12
            )
            lines.append(
                "  A weak prior keeps those estimates finite. AIC and the like leave it out."
            )
        unestimated = self.coefficients.filter(pl.col("estimate").is_null())
        if aliased := unestimated["term"].unique(maintain_order=True).to_list():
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
        references = self._predictors[0].references()
        stand_for = [
            f"{name} = {label}" for name, label in self._labels.items() if name != self.target
        ]
        return "\n".join(
            [
                f"{self._family.title} model of {target!r}: {self.n:,} rows, "
                f"{self.n_params:,} parameters",
                self.fit_line(),
                *text_table(self.coefficients.drop("lower", "upper"), ".coefficients"),
                *(wrapped("Reference levels:", references) if references else []),
                *(wrapped("Expressions:", stand_for) if stand_for else []),
                *describe_excluded(self.excluded),
                *self.notes(),
            ]
        )


def _refuse_frame(frame: object, method: str) -> None:
    """People expect scikit-learn's form of the call."""
    if frame is not None:
        raise ArgumentTypeError(
            f"`{method}` takes no frame. It gives an expression: `frame.select(model.{method}())`"
        )
