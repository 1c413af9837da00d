"""A search with all its arguments but not its data, so that `validate` can repeat it."""

import pickle
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from polars_fsel.core.arguments import as_list
from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.errors import ArgumentError, check_count
from polars_fsel.fitting.arguments.options import Options
from polars_fsel.fitting.arguments.stand_in import ModelData
from polars_fsel.fitting.arguments.terms import Curve, IntoTerms
from polars_fsel.fitting.models.criteria import Criterion, check_criterion
from polars_fsel.fitting.models.evaluator import Evaluator
from polars_fsel.fitting.prepare import prepare
from polars_fsel.fitting.search.base import Search


@dataclass(frozen=True, eq=False)
class SearchRequest:
    search: Search
    target: IntoColumn | None
    features: list[object] | None
    criterion: Criterion
    include: list[object]
    min_features: int | None
    max_features: int | None
    options: Options
    lost: str | None = None
    """Why `validate` cannot repeat it: the argument that a result could not keep."""

    @classmethod
    def of(
        cls,
        search: Search,
        target: IntoColumn | None,
        features: IntoTerms | None,
        criterion: Criterion,
        include: IntoTerms | None,
        min_features: int | None,
        max_features: int | None,
        options: Options,
    ) -> SearchRequest:
        """Check the arguments that all searches share."""
        check_criterion(criterion, "auto", *search.own_criteria)
        check_count("min_features", min_features, optional=True)
        check_count("max_features", max_features, optional=True)
        if max_features is not None and (min_features or 0) > max_features:
            raise ArgumentError("`min_features` is above `max_features`")
        if criterion == "validation" and options.validation is None:
            raise ArgumentError("the criterion `validation` needs rows in `validation=`")
        listed = None if features is None else as_list(features)  # An iterator would run dry.
        return cls(
            search, target, listed, criterion, as_list(include), min_features, max_features, options
        )

    def prepare(
        self, data: ModelData, executor: Executor | None, *, folded: bool = False
    ) -> Evaluator:
        return prepare(
            data,
            self.target,
            self.features,
            self.options,
            executor,
            also=[*self.include, *(self.search.start or [])],
            folded=folded or self.criterion == "cv",
            all_pairs=self.search.needs_all_pairs,
        )

    @property
    def has_curves(self) -> bool:
        items = [*(self.features or []), *self.include, *(self.search.start or [])]
        shown = any(isinstance(item, str) and item.startswith("curve(") for item in items)
        return self.options.curves or shown or any(isinstance(item, Curve) for item in items)

    def without_rows(self) -> SearchRequest:
        """What a result may hold."""
        if self.options.validation_frame is None:
            return self
        options = replace(self.options, validation=None)
        return replace(self, options=options, lost="its validation frame")

    def __getstate__(self) -> dict[str, object]:
        try:
            pickle.dumps(self.criterion)
        except pickle.PicklingError:  # A lambda must not stop a result's pickle.
            return self.__dict__ | {"criterion": "auto", "lost": "its criterion, once pickled"}
        return self.__dict__
