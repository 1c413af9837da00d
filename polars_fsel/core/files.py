"""What the file formats share."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from polars_fsel.core.errors import DataError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` once it is whole."""
    final = Path(path).expanduser().resolve()
    partial = final.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(final)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        # It would name the partial file.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def newer_format(name: str, version: object, known: int) -> DataError:
    return DataError(
        f"{name} has format version {version}, and this release reads up to {known}. "
        "Upgrade polars_fsel"
    )
