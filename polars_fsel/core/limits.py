"""The stated limits on size."""

from collections.abc import Sequence

from polars_fsel.core.errors import LimitError, listing

MAX_COLUMNS = 100_000
MAX_GROUPS = 1_000_000
MAX_SQUARE = 20_000
MAX_CLASSES = 100
MAX_PARAMETERS = 5_000  # In a model that is fitted by iteration.


def check_square(columns: int, copies: int = 1) -> None:
    """Refuse a matrix of all pairs of so many columns, or one for each fold, if it is too big."""
    if copies * columns**2 > MAX_SQUARE**2:
        folds = f" in {copies:,} folds" if copies > 1 else ""
        size = 8 * copies * columns**2 / 1e9
        raise LimitError(
            f"all pairs of {columns:,} columns{folds} need {size:,.1f} GB; "
            f"the limit is {int(MAX_SQUARE / copies**0.5):,} columns. Narrow the features first "
            "with `screen` or `mrmr`, or merge rare levels"
            + (", or use fewer folds" if folds else "")
        )


def too_many_groups(names: Sequence[str]) -> LimitError:
    return LimitError(
        f"{listing(names)} would make more than {MAX_GROUPS:,} groups, which is the limit. "
        "Bin or merge the values first, or treat them as numbers"
    )


def check_parameters(count: int, what: str) -> None:
    if count > MAX_PARAMETERS:
        raise LimitError(
            f"{what} would have {count:,} parameters; the limit for this family is "
            f"{MAX_PARAMETERS:,}. Narrow the features first with `screen` or `mrmr`, or merge rare "
            "levels or classes"
        )


def too_many_classes(target: str, values: Sequence[object]) -> LimitError:
    return LimitError(
        f"the target {target!r} has more than {MAX_CLASSES} classes ({listing(values[:5])}, ...), "
        "which is the limit for a model. Merge the rare ones, or use `rank`, `screen` or `mrmr`"
    )
