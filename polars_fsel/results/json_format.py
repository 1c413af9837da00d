"""The JSON file of a model or a selection; docs/production.md describes it."""

import hashlib
import json
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import polars as pl

from polars_fsel.core.errors import DataError
from polars_fsel.core.files import newer_format, replacing
from polars_fsel.results.predictor import Predictor
from polars_fsel.stats.families import Binomial, Family, Gaussian, Multinomial, Poisson
from polars_fsel.stats.products.design import Coding
from polars_fsel.stats.products.terms import Variable

FORMAT_VERSION = 1
_FORMAT = "polars_fsel"
_TYPES: dict[str, Any] = {
    str(dtype): dtype
    for dtype in (
        pl.Boolean,
        pl.Float64,
        pl.Int32,
        pl.Int64,
        pl.UInt32,
        pl.UInt64,
        pl.Int128,
        pl.String,
        pl.List(pl.String),
    )
}
_FAMILIES = {family.name: family for family in (Gaussian, Binomial, Multinomial, Poisson)}

type Json = dict[str, Any]


def _digest(content: Json) -> str:
    return hashlib.sha256(json.dumps(content, allow_nan=False).encode()).hexdigest()


def write_document(path: str | os.PathLike[str], kind: str, content: Json) -> None:
    document = {
        "format": _FORMAT,
        "version": FORMAT_VERSION,
        "kind": kind,
        "sha256": _digest(content),
    }
    text = json.dumps(document | {"content": content}, indent=1, ensure_ascii=False)
    # A list of plain values goes on one line. No text holds a raw line break, so none is touched.
    text = re.sub(
        r"\[\n((?: *[^\s\[{].*\n)*?) *\]",
        lambda m: "[" + re.sub(r" *(.*)\n", r"\1 ", m[1])[:-1] + "]",
        text,
    )
    with replacing(path) as file:
        file.write(text.encode() + b"\n")


def read_document[T](path: str | os.PathLike[str], readers: Mapping[str, Callable[[Json], T]]) -> T:
    """`readers` makes an object from the content of each kind."""
    name, text = repr(os.fspath(path)), Path(path).expanduser().read_bytes()
    try:
        document = json.loads(text)
        if document["format"] != _FORMAT:
            raise ValueError("it is another format")
        if document["version"] <= FORMAT_VERSION:
            if _digest(document["content"]) != document["sha256"]:
                raise ValueError("its checksum does not match")
            return readers[document["kind"]](document["content"])
    except Exception as error:
        raise DataError(f"{name} is damaged or edited, or is not a file of polars_fsel") from error
    raise newer_format(name, document["version"], FORMAT_VERSION)


def number_to_json(value: Any) -> Any:
    """JSON has no infinity, so that is text."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def table_to_json(table: pl.DataFrame) -> Json:
    table = table.cast(
        {name: pl.String for name, dtype in table.schema.items() if str(dtype) not in _TYPES}
    )
    return {
        "columns": {name: str(dtype) for name, dtype in table.schema.items()},
        "rows": [list(map(number_to_json, row)) for row in table.rows()],
    }


def table_from_json(stored: Json) -> pl.DataFrame:
    columns = {}
    for place, (name, dtype) in enumerate(stored["columns"].items()):
        values = [row[place] for row in stored["rows"]]
        if dtype == "Float64":
            values = [None if value is None else float(value) for value in values]
        columns[name] = pl.Series(values, dtype=_TYPES[dtype])
    return pl.DataFrame(columns)


def family_to_json(family: Family) -> Json:
    return {"name": family.name} | {f.name: getattr(family, f.name) for f in fields(family)}


def family_from_json(stored: Json) -> Family:
    own = {name: value for name, value in stored.items() if name != "name"}
    own["classes"] = tuple(own["classes"])
    return _FAMILIES[stored["name"]](**own)


def refuse_expression(label: str) -> DataError:
    return DataError(
        f"{label!r} is an expression, and a file runs no code. Make it a column with "
        "`with_columns`, and use that"
    )


def predictors_to_json(predictors: Sequence[Predictor]) -> Json:
    variables = []
    for coding in predictors[0].codings.values():
        if coding.variable.roots is not None:
            raise refuse_expression(coding.variable.label)
        shares = None if coding.shares is None else list(coding.shares.items())
        variables.append(
            coding._asdict() | {"variable": coding.variable.stored(), "shares": shares}
        )
    return {
        "variables": variables,
        "columns": [atoms for atoms, _ in predictors[0].slopes],
        "constants": [predictor.constant for predictor in predictors],
        "slopes": [[slope for _, slope in predictor.slopes] for predictor in predictors],
    }


def predictors_from_json(stored: Json) -> list[Predictor]:
    codings = {}
    for own in stored["variables"]:
        variable = Variable.from_stored(own["variable"])
        codings[variable.name] = Coding(
            variable,
            list(map(tuple, own["atoms"])),
            own["centre"],
            own["mean"],
            None if own["shares"] is None else dict(own["shares"]),
            own["spread"],
            tuple(own["bend_means"]),
        )
    columns = [tuple(map(tuple, atoms)) for atoms in stored["columns"]]
    return [
        Predictor(constant, list(zip(columns, slopes, strict=True)), codings)
        for constant, slopes in zip(stored["constants"], stored["slopes"], strict=True)
    ]
