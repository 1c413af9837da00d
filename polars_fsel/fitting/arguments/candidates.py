"""The terms that a call's models are made from."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from polars_fsel.core.columns import IntoColumn, roots_of
from polars_fsel.fitting.arguments.terms import (
    Curve,
    Interaction,
    IntoTerm,
    expressions_of,
    find_terms,
    parents_of,
    with_parents,
)
from polars_fsel.results.model import DroppedRows
from polars_fsel.results.selection import ModelInputs, added_columns, labels_of, no_features
from polars_fsel.stats.families import FamilyName
from polars_fsel.stats.products.cross_products import CrossProducts
from polars_fsel.stats.products.design import require_rows
from polars_fsel.stats.products.terms import ModelSpec, Term, Variable, term_names


@dataclass(frozen=True, eq=False)
class Candidates:
    """Fitters and searches know a term by its position in `terms`."""

    spec: ModelSpec
    offered: list[Term]
    set_aside: dict[str, str]
    """The features that cannot be used, each with the reason."""
    schema: dict[str, pl.DataType]
    """What the names and expressions in arguments are looked up in."""
    weights: IntoColumn | None
    """As the user gave them."""
    origins: dict[str, float]
    """For each number, a value that was seen in it."""
    user_columns: Collection[str]
    dropped: DroppedRows | None = None
    exposure: Variable | None = None

    @classmethod
    def of(
        cls,
        products: CrossProducts,
        terms: list[Term],
        schema: dict[str, pl.DataType],
        weights: IntoColumn | None,
        user_columns: Collection[str],
    ) -> Candidates:
        require_rows(products)
        set_aside, origins = products.set_aside(), products.origins
        return cls(products.spec, terms, set_aside, schema, weights, origins, user_columns)

    @property
    def target(self) -> str:
        assert self.spec.target is not None
        return self.spec.target

    @property
    def variables(self) -> dict[str, Variable]:
        return self.spec.variables

    @cached_property
    def terms(self) -> list[Term]:
        aside = self.set_aside.keys()
        return [
            term for term in self.offered if not aside or aside.isdisjoint(self.spec.reads(term))
        ]

    @cached_property
    def names(self) -> list[str]:
        return term_names(self.terms)

    @cached_property
    def _term_index(self) -> dict[frozenset[str], int]:
        return {frozenset(term): number for number, term in enumerate(self.terms)}

    @cached_property
    def parents(self) -> list[tuple[int, ...]]:
        return [
            tuple(self._term_index[frozenset(p)] for p in parents_of(term)) if len(term) > 1 else ()
            for term in self.terms
        ]

    @cached_property
    def lines(self) -> dict[int, int]:
        """For each curve whose line is a candidate too, that line."""
        curves = (variable for variable in self.variables.values() if variable.line is not None)
        pairs = (
            [self._term_index.get(frozenset([n])) for n in (c.name, c.read_as)] for c in curves
        )
        return {curve: line for curve, line in pairs if curve is not None and line is not None}

    def require_any(self) -> None:
        if not self.terms:
            raise no_features(self.set_aside)

    def find(self, items: object) -> list[int]:
        """The numbers of the terms that arguments name, each after its parents."""
        found = find_terms(items, self.schema, expressions_of(self.variables))
        keys = map(frozenset, with_parents(term for term, _ in found))
        return [self._term_index[key] for key in keys if key in self._term_index]

    def columns(self, names: Iterable[str]) -> list[str]:
        """The columns of the user's frame that these variables are made from."""
        return roots_of(
            column
            for name in self.spec.reads(tuple(names))
            for column in self.variables[name].columns
        )

    def variables_of(self, terms: Sequence[int]) -> list[Variable]:
        names = dict.fromkeys(name for term in terms for name in self.spec.reads(self.terms[term]))
        return [self.variables[name] for name in names]

    def _argument(self, term: int) -> IntoTerm:
        """The term as a user could give it."""
        variable, *others = (self.variables[name] for name in self.terms[term])
        if variable.line is not None:
            return Curve(self.variables[variable.line].argument, max(len(variable.knots) - 1, 1))
        return (
            Interaction(tuple(v.argument for v in (variable, *others)))
            if others
            else variable.argument
        )

    def selected(self, terms: Sequence[int], family: FamilyName) -> dict[str, Any]:
        """The fields of a `Selection` that follow from its terms."""
        considered = [name for term in self.offered for name in term]
        considered += [name for name in self.set_aside if name in self.variables]
        used = self.variables_of(terms)
        return {
            "target": self.target,
            "n_candidates": len(self.terms) - len(self.lines),
            "features": [self.names[term] for term in terms],
            "columns": self.columns(variable.name for variable in used),
            "_candidates": self.columns(considered),
            "_spared": self.columns([self.target]),
            "_labels": labels_of([self.variables[self.target], *used]),
            "_added": added_columns(used, self.user_columns),
            "_inputs": self._inputs(terms)._replace(family=family, intercept=self.spec.intercept),
        }

    def _inputs(self, terms: Sequence[int]) -> ModelInputs:
        """What a model of these terms reads."""
        used = {self.target, *(variable.name for variable in self.variables_of(terms))}
        complete = self.spec.scanned()[:-1] if self.spec.missing == "drop" else []
        return ModelInputs(
            target=self.variables[self.target].argument,
            features=list(map(self._argument, terms)),
            weights=self.weights,
            exposure=None if self.exposure is None else self.exposure.argument,
            complete=[self.variables[name].argument for name in complete],
            seen=[
                (self.variables[name], origin)
                for name, origin in self.origins.items()
                if name in used and self.variables[name].roots is None and not math.isnan(origin)
            ],
        )
