"""The one way that rows are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import polars as pl
import polars.selectors as cs

from polars_fsel.core.columns import Frame, are_plain, col, kind_of, present, roots_of, series
from polars_fsel.core.errors import ArgumentError, DataError, LimitError
from polars_fsel.scan.levels import MAX_GROUPS, too_many_groups
from polars_fsel.scan.misreads import NumberWatch, refuse_totals
from polars_fsel.scan.progress import progress
from polars_fsel.scan.streaming import stream

BATCH_ROWS = 100_000  # About a Parquet row group, as Polars writes them.
BATCH_CELLS = 10_000_000
HELD_CELLS = 16_000_000
MAX_SQUARE = 20_000


def blas_blocks(rows: pl.DataFrame, width: int) -> Iterator[pl.DataFrame]:
    """Equal runs of rows to hand BLAS: few enough to stay in cache, where that is possible."""
    ideal = min(max(1_000_000 // max(width, 1), 2048), 50_000)
    return rows.iter_slices(-(-rows.height // max(round(rows.height / ideal), 1)) or 1)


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


@dataclass
class Source:
    """A frame, with the columns that one call uses. `resolve` makes it.

    Expressions have been added to `frame` under their display names, so from here on every
    column is a name.
    """

    frame: Frame
    dtypes: dict[str, pl.DataType]
    target: str | None
    features: list[str]
    named: set[str] = field(default_factory=set)
    """The features that were asked for by name, and so are never set aside."""
    computed: dict[str, pl.Expr] = field(default_factory=dict)
    roles: dict[str, list[str]] = field(default_factory=dict)
    """The columns given for `weights`, `group_by` and the like."""
    unsuited: list[str] = field(default_factory=list)
    """Default features of a type that the method does not take."""
    rows: int = field(default=0, init=False)
    """How many rows with a target the last scan saw."""
    skipped: int = field(default=0, init=False)
    """And how many without."""
    _watches: dict[str, NumberWatch] = field(default_factory=dict, init=False)

    def over(self, frame: Frame) -> "Source":
        """The same columns on other rows."""
        return replace(self, frame=frame)

    def is_text(self, name: str) -> bool:
        return kind_of(self.dtypes[name]) == "categorical"

    def are_plain(self, names: Sequence[str]) -> bool:
        return are_plain(map(self.dtypes.__getitem__, names))

    def roots(self, *names: str) -> list[str]:
        """The columns of the user's frame that make these."""
        return roots_of(self.computed.get(name, name) for name in names)

    def require_target_apart(self) -> None:
        if self.target in self.named:
            raise ArgumentError(f"the target {self.target!r} cannot also be a feature")

    def height(self) -> int:
        """The number of rows. Polars answers from memory or Parquet's metadata where it can."""
        if isinstance(self.frame, pl.DataFrame):
            return self.frame.height
        try:
            return int(self.frame.select(pl.len()).collect().item())
        except pl.exceptions.ComputeError:  # It counts in 32 bits. Any other error comes again.
            ones = pl.first().is_null().cast(pl.Int64).clip(1)
            return int(self.frame.select(ones.sum()).collect().item())

    def batches(
        self, names: Sequence[str], *, every_row: bool = False, in_place: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Scan these columns and the target, leaving out rows that have no target."""
        size = min(BATCH_ROWS, max(BATCH_CELLS // max(len(names), 1), 2048))
        if isinstance(self.frame, pl.DataFrame):  # Slices cost no memory, and fewer cost less time.
            size *= 4
        return self._scan(names, size, every_row, in_place)

    def whole(self, names: Sequence[str]) -> pl.DataFrame:
        """These columns and the target in memory, less the rows that have no target."""
        size = max(self.frame.height, 1) if isinstance(self.frame, pl.DataFrame) else BATCH_ROWS
        return pl.concat(list(self._scan(names, size, False, True)) or [self.empty(names)])

    def blocks(self, names: Sequence[str], height: int) -> list[list[str]]:
        """Split columns into runs that are small enough to hold whole."""
        step = max(1, HELD_CELLS // max(height, 1))
        return [list(names[start : start + step]) for start in range(0, len(names), step)]

    def empty(self, names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame(schema={name: self.dtypes[name] for name in self._with_target(names)})

    def _with_target(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(names if self.target is None else [*names, self.target]))

    def _scan(
        self, names: Sequence[str], size: int, every_row: bool, in_place: bool
    ) -> Iterator[pl.DataFrame]:
        frame, names = self.frame, self._with_target(names)
        text = [n for n in names if type(self.dtypes[n]) is pl.String and n not in self._watches]
        self._watches.update({name: NumberWatch() for name in text})
        if isinstance(frame, pl.DataFrame):
            total, frame = frame.height, frame if frame.columns == names else frame[names]
        else:
            total = None
            frame = frame.select(cs.by_name(names)) if len(names) < len(self.dtypes) else frame
        self.rows, self.skipped, only = 0, 0, None
        with (
            stream(frame, size, in_place=in_place) as batches,
            progress("Scanning", "rows", total) as advance,
        ):
            for index, batch in enumerate(batches):
                advance(batch.height)
                batch = batch if batch.columns == names else batch[names]
                for name in text:
                    self._watches[name].see(series(batch, name))
                kept = None if self.target is None else present(series(batch, self.target))
                lacking = 0 if kept is None else batch.height - int(kept.sum())
                self.rows, self.skipped = self.rows + batch.height - lacking, self.skipped + lacking
                if kept is not None and not every_row:
                    batch = batch.filter(kept)
                only = batch if index == 0 else None
                if batch.height:
                    yield batch
        if only is not None and only.height:  # Tables from spreadsheets fit in one batch.
            refuse_totals(only, self.target)

    def unsuited_reasons(self) -> dict[str, str]:
        return {n: f"the type {type(self.dtypes[n]).__name__} does not suit" for n in self.unsuited}

    def unsuited_text(self) -> list[str]:
        """String columns that the method skips, to be scanned in case they are misread numbers."""
        return [name for name in self.unsuited if type(self.dtypes[name]) is pl.String]

    def misread(self) -> dict[str, str]:
        """The scanned columns that seem to be numbers read as text, each with a message."""
        keys = {name for names in self.roles.values() for name in names}
        problems = {n: watch.problem(n) for n, watch in self._watches.items() if n not in keys}
        return {name: problem for name, problem in problems.items() if problem}

    def refuse_misread(self) -> None:
        problems = list(self.misread().items())
        if problems:
            others = ", ".join(repr(name) for name, _ in problems[1:])
            raise DataError(problems[0][1] + (f". The same goes for {others}" if others else ""))

    def too_many_levels(self, name: str, levels: int) -> str | None:
        """Why a scanned feature with so many levels is set aside, if it is."""
        if levels > MAX_GROUPS:
            if name in self.named or name == self.target:
                raise too_many_groups([name])
            return f"more than {MAX_GROUPS:,} levels"
        if self.target is None or name in self.named or not self.is_text(name):
            return None
        return names_or_ids(levels, self.rows)

    def original(self, name: str) -> tuple[pl.Expr, pl.DataType]:
        """A column as an expression on the user's own frame."""
        return self.computed.get(name, col(name)), self.dtypes[name]

    def typed(self, name: str) -> tuple[pl.Expr, pl.DataType]:
        return col(name), self.dtypes[name]


def names_or_ids(levels: int, rows: int) -> str | None:
    """The reason to set text aside, if it has more levels than half the rows."""
    if levels > max(rows / 2, 1):
        return f"text with {levels:,} levels in {rows:,} rows, like names, IDs or unparsed dates"
    return None


def infinite(name: str) -> DataError:
    return DataError(
        f"column {name!r} holds infinite values, or values too large to square. Filter those rows "
        "out, or make them missing with `replace([float('inf'), float('-inf')], None)`"
    )
