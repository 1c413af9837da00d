"""Reading a model or a selection from its file."""

from collections.abc import Callable
from os import PathLike
from typing import Any

from polars_fsel.fitting.search.result import SearchResult
from polars_fsel.results.json_format import Json, read_document
from polars_fsel.results.model import LinearModel
from polars_fsel.results.selection import Selection


def read_json(path: str | PathLike[str]) -> Any:
    """Read what `write_json` stored, with this release or an earlier one. It runs no code.

    Parameters
    ----------
    path
        The file. One that is damaged, or from a newer release, is a `DataError`.

    Returns
    -------
    What was written: a `LinearModel`, a `Selection`, or a `SearchResult` with its `model`.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "model.json"
    >>> pl.DataFrame({"x": [0, 1, 2], "y": [1, 3, 5]}).fsel.fit("y").write_json(path)
    >>> read_json(path).features
    ['x']
    """
    readers: dict[str, Callable[[Json], object]] = {
        "model": LinearModel._from_json,
        "selection": Selection._from_json,
        "search": SearchResult._from_json,
    }
    return read_document(path, readers)
