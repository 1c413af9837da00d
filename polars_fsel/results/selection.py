"""What filters and searches return."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import polars as pl
import polars.selectors as cs

from polars_fsel.core.arguments import not_found, schema_of, spelling
from polars_fsel.core.columns import DataT, Frame, IntoColumn, unused_name
from polars_fsel.core.errors import DataError
from polars_fsel.results.json_format import (
    Json,
    refuse_expression,
    table_from_json,
    table_to_json,
    write_document,
)
from polars_fsel.results.summary import Summarised, describe_excluded, wrapped
from polars_fsel.scan.parts import map_parts
from polars_fsel.stats.families import FamilyName
from polars_fsel.stats.products.terms import Variable

# Altair is optional, and a lazy import would make `help()` and `inspect` need it.
if TYPE_CHECKING:
    import altair as alt

# What a file stores as it is. The names are part of the format.
_PLAIN_FIELDS = (
    "method",
    "target",
    "n",
    "n_candidates",
    "features",
    "columns",
    "_candidates",
    "_spared",
    "_labels",
)


class Exclusion(NamedTuple):
    reason: str
    partner: str | None = None
    value: float | None = None


class ModelInputs(NamedTuple):
    """What a model of a selection reads from the user's frame."""

    target: IntoColumn
    features: Sequence[Any] = ()
    """The choice, as arguments for a fit."""
    weights: IntoColumn | None = None
    exposure: IntoColumn | None = None
    family: FamilyName = "auto"
    intercept: bool = True
    complete: Sequence[IntoColumn] = ()
    """The columns in which a gap costs its row."""
    seen: Sequence[tuple[Variable, float]] = ()
    """A value that the search met in each of the plain numbers that it used."""


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Summarised):
    """The chosen features, and how they came to be chosen. It holds no rows."""

    method: str
    target: str | None
    n: int
    """The number of rows used."""
    n_candidates: int
    features: list[str]
    """The names of the chosen terms."""
    columns: list[str]
    """The columns of the frame that they are made from."""
    path: pl.DataFrame
    excluded: pl.DataFrame
    """What was set aside or filtered out: `feature`, `reason`, `partner` and `value`."""
    _candidates: list[str]
    """Every column that was considered, or set aside."""
    _spared: list[str]
    """The target's columns."""
    _labels: dict[str, str]
    """How the summary shows the target and the features that are expressions."""
    _added: dict[str, pl.Expr]
    """The chosen expressions, under the names that `transform` gives them."""
    _inputs: ModelInputs | None
    """For `validate`; None without a target."""

    def transform(self, frame: DataT) -> DataT:
        """Drop the candidates that were not chosen, and keep every other column.

        A chosen expression is added as a column, spelled out if its name is already taken.
        It reads no rows, and does not need the target. Parts come back as a list.
        """
        return map_parts(frame, self._transform)

    def _transform(self, frame: Frame) -> Frame:
        schema = schema_of(frame)
        for name in self.columns:
            if name not in schema:
                raise not_found(name, schema)
        unchosen = set(self._candidates) - {*self.columns, *self._spared}
        if self._added:
            frame = frame.with_columns(e.alias(name) for name, e in self._added.items())
        return frame.drop(cs.by_name([name for name in schema if name in unchosen]))

    def plot(self, kind: Literal["path", "inclusion", "cp"] = "path") -> "alt.TopLevelMixin":  # noqa: UP037
        """An Altair chart: the criterion along the path, which terms each model has, or Cp."""
        from polars_fsel.results.charts import path_chart

        return path_chart(self.path, self._criterion(), kind)

    def write_json(self, path: str | PathLike[str]) -> None:
        """Store the selection, and a search's model, for `read_json`.

        Every later release opens the file. It holds no rows and no code, so a chosen expression is
        refused. The file is replaced whole, or not at all.
        """
        write_document(
            path, "selection" if self._criterion() is None else "search", self._to_json()
        )

    def _to_json(self) -> Json:
        for expression in self._added.values():
            raise refuse_expression(spelling(expression))
        plain = {name.lstrip("_"): getattr(self, name) for name in _PLAIN_FIELDS}
        return plain | {"path": table_to_json(self.path), "excluded": table_to_json(self.excluded)}

    @classmethod
    def _from_json(cls, stored: Json, **more: Any) -> Self:
        return cls(
            **{name: stored[name.lstrip("_")] for name in _PLAIN_FIELDS},
            path=table_from_json(stored["path"]),
            excluded=table_from_json(stored["excluded"]),
            _added={},
            _inputs=None,
            **more,
        )

    def _criterion(self) -> str | None:
        """The column of `path` that a search minimised."""
        return None

    def _headline(self) -> str:
        target = (
            "" if self.target is None else f" for {self._labels.get(self.target, self.target)!r}"
        )
        return (
            f"{self.method} chose {len(self.features):,} of {self.n_candidates:,} features"
            f"{target} on {self.n:,} rows"
        )

    def _details(self) -> list[str]:
        return []

    def _notes(self) -> list[str]:
        return []

    def __repr__(self) -> str:
        chosen = wrapped("Chosen:", [self._labels.get(name, name) for name in self.features])
        rest = [*self._details(), *describe_excluded(self.excluded), *self._notes()]
        return "\n".join([self._headline(), *chosen, *rest])


def labels_of(variables: Iterable[Variable]) -> dict[str, str]:
    return {v.name: v.label for v in variables if v.label != v.name}


def added_columns(variables: Iterable[Variable], taken: Collection[str]) -> dict[str, pl.Expr]:
    """The expressions among these, by names that overwrite none of the `taken`."""
    added: dict[str, pl.Expr] = {}
    for variable in variables:
        if (expression := variable.expression) is not None:
            name = variable.name
            if name in taken:
                name = unused_name(spelling(expression.meta.undo_aliases()), [*taken, *added])
            added[name] = expression
    return added


def excluded_table(reasons: Mapping[str, str | Exclusion]) -> pl.DataFrame:
    rows = [
        (name, *(Exclusion(why) if isinstance(why, str) else why)) for name, why in reasons.items()
    ]
    schema = {"feature": pl.String, "reason": pl.String, "partner": pl.String, "value": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def no_features(set_aside: Mapping[str, str]) -> DataError:
    reasons = "; ".join(f"{name!r}: {why}" for name, why in list(set_aside.items())[:5])
    return DataError("there is no usable feature" + (f" ({reasons})" if reasons else ""))
