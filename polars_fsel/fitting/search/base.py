"""What every search is, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.constraints import Constraints
from polars_fsel.fitting.models.fitter import Fit, Fitter, Moves
from polars_fsel.fitting.models.scorers import Scorer

OUT_OF_ROWS = "the rows allow no more parameters"


class WeighedMoves(NamedTuple):
    """Every move that a search considered at one step."""

    terms: Array
    adding: Array
    outcomes: Moves
    values: Array


@dataclass
class Path:
    """The models that a search went through."""

    stop_reason: str = ""
    models: list[list[int]] = field(default_factory=list)
    deviance: list[float] = field(default_factory=list)
    rank: list[int] = field(default_factory=list)
    details: dict[str, list[object]] = field(default_factory=dict)
    """More columns for the table; `feature` holds a term's number."""
    exact: bool | None = None
    values: list[float] | None = None
    """Each model's score, if the search has worked it out."""
    chosen: int | None = None
    """The position of the choice, if the search has made it."""
    weighed: list[WeighedMoves] | None = None

    def append(self, terms: Sequence[int], deviance: float, rank: int, **details: object) -> None:
        self.models.append(list(terms))
        self.deviance.append(deviance)
        self.rank.append(rank)
        for name, value in details.items():
            self.details.setdefault(name, []).append(value)

    def append_move(self, fit: Fit, action: str, term: int | None) -> None:
        step = len(self.models)
        self.append(fit.terms, fit.deviance, fit.rank, step=step, action=action, feature=term)


class Search(ABC):
    """A way to walk through models. A subclass is a frozen dataclass of its own settings."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def start(self) -> list[object] | None:
        """The terms to start from, as the user gave them; None for the full model."""
        return []

    @property
    def needs_all_pairs(self) -> bool:
        """Whether it needs the cross-products of every pair of candidates."""
        return self.start is None

    @property
    def own_criteria(self) -> tuple[str, ...]:
        """Criteria that it applies itself, without a scorer."""
        return ()

    @abstractmethod
    def run(self, fitter: Fitter, constraints: Constraints, scorer: Scorer | None) -> Path: ...


def reached_max_features(constraints: Constraints) -> str:
    return f"reached max_features ({constraints.max_terms})"
