"""The file format of cross-products; docs/large-data.md describes it."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from polars_fsel.core.errors import DataError
from polars_fsel.core.files import newer_format, replacing
from polars_fsel.core.numerics import Array
from polars_fsel.scan.time_folds import TIME_ORDER
from polars_fsel.stats.products.terms import Key, ModelSpec, Variable

VERSION = 2  # It adds curves and folds in time order. A file with neither is version 1.
_HEADER, _CHECKSUM = "polars_fsel", "polars_fsel_sha256"
_SPEC_FIELDS = ("target", "terms", "weights", "missing", "max_levels", "intercept", "set_aside")


def _checksum(header: str, values: Array) -> str:
    digest = hashlib.sha256(header.encode())
    digest.update(np.ascontiguousarray(values, "<f8").data)
    return digest.hexdigest()


def write_file(
    path: str | os.PathLike[str],
    spec: ModelSpec,
    keys: list[Key],
    origins: dict[str, float],
    folding: str,
    folds: Mapping[str, tuple[int, Array]],
) -> None:
    has_curves = any(variable.line is not None for variable in spec.variables.values())
    header = json.dumps(
        {
            "version": VERSION if has_curves or folding.startswith(TIME_ORDER) else 1,
            **{name: getattr(spec, name) for name in _SPEC_FIELDS},
            "variables": [variable.stored() for variable in spec.variables.values()],
            "keys": keys,
            "origins": {name: None if math.isnan(at) else at for name, at in origins.items()},
            "folding": folding,
            "folds": [[label, n, len(factor)] for label, (n, factor) in folds.items()],
        },
        default=int,
    )
    values = np.concatenate([np.zeros(0), *(factor.ravel() for _, factor in folds.values())])
    metadata = {_HEADER: header, _CHECKSUM: _checksum(header, values)}
    with replacing(path) as file:
        pl.DataFrame({"factor": values}).write_parquet(file, metadata=metadata)


def read_file(
    path: str | os.PathLike[str],
) -> tuple[ModelSpec, list[Key], dict[str, float], str, dict[str, tuple[int, Array]]]:
    header, values = _verified(path)
    variables = {stored["name"]: Variable.from_stored(stored) for stored in header["variables"]}
    fields = {name: header[name] for name in _SPEC_FIELDS}
    fields["terms"] = list(map(tuple, fields["terms"]))
    spec = ModelSpec(variables=variables, **fields)
    keys = [tuple(map(tuple, key)) for key in header["keys"]]
    origins = {name: math.nan if at is None else at for name, at in header["origins"].items()}
    rows, folds = values.reshape(-1, len(keys)), {}
    for label, n, height in header["folds"]:
        folds[label], rows = (n, rows[:height]), rows[height:]
    return spec, keys, origins, header["folding"], folds


def _verified(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Array]:
    name = repr(os.fspath(path))
    with Path(path).expanduser().open("rb") as file:
        try:
            metadata = pl.read_parquet_metadata(file)
            header = json.loads(metadata[_HEADER])
            version = header["version"]
            if version <= VERSION:
                file.seek(0)
                values = pl.read_parquet(file)["factor"].to_numpy()
                if _checksum(metadata[_HEADER], values) != metadata[_CHECKSUM]:
                    raise ValueError("its checksum does not match")
                return header, values
        except (Exception, pl.exceptions.PanicException) as error:
            raise DataError(f"{name} is damaged, or is not a file of cross-products") from error
    raise newer_format(name, version, VERSION)
