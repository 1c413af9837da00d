"""Imports point one way, and heavy ones wait until they are needed."""

import ast
import graphlib
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "polars_fsel"
# A module may import from its own layer and those before it.
LAYERS = [
    "core",
    "scan",
    "stats",
    "results",
    "tables",
    "scores",
    "filters",
    "fitting",
    "namespaces",
    "plots",
    "sklearn",
    "testing",
]


def layer(module):
    return next((i for i, name in enumerate(LAYERS, 1) if f"{module}.".startswith(f"{name}.")), 0)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    upward = set()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        module = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        for name in imports(path):
            package, _, rest = name.partition(".")
            if package == "polars_fsel" and layer(rest) > layer(module):
                upward.add((module, rest))
    assert not upward


@pytest.mark.parametrize(
    "call", ["pipe_with_dtype(", "defer(", "collect_batches(", "bin_quantiles(", "PartitionBy("]
)
def test_each_unstable_polars_call_has_one_site(call):
    assert sum(path.read_text(encoding="utf-8").count(call) for path in PACKAGE.rglob("*.py")) == 1


SETUP = """
import sys, polars as pl, polars_fsel
df = pl.DataFrame({"a": [1, 2, 4, 3, 7, 5], "b": [0, 1, 1, 0, 3, 1], "c": [2, 1, 1, 5, 3, 0]})
df = df.with_columns(y=pl.col("a") ** 2)
"""


def run(program, **options):
    done = subprocess.run(
        [sys.executable, "-c", SETUP + program], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_heavy_imports_wait():
    program = """
df.select(pl.all().fsel.mutual_info("y")), df.fsel.r2("y"), df.fsel.fit("y"), df.fsel.stepwise("y")
print(sorted({"numba", "scipy.stats", "altair", "sklearn", "hypothesis", "tqdm"} & {*sys.modules}))
"""
    assert run(program) == "[]\n"


def test_each_optional_module_says_what_to_install():
    program = """
sys.modules.update(altair=None, sklearn=None, hypothesis=None)
for name in ("plots", "sklearn", "testing"):
    try:
        __import__(f"polars_fsel.{name}")
    except ImportError as error:
        print(error)
"""
    printed = run(program)
    for advice in ("pip install altair", "pip install scikit-learn", "pip install hypothesis"):
        assert advice in printed


def test_results_can_be_inspected_without_altair():
    program = """
import inspect
sys.modules.update(altair=None)
for result in (polars_fsel.Selection, polars_fsel.LinearModel, polars_fsel.Validation):
    inspect.getmembers(inspect.getmodule(result))
    print(inspect.signature(result.plot).return_annotation[:4])
"""
    assert run(program) == "alt.\n" * 3


def test_numba_works_where_nothing_can_be_written(tmp_path):
    # A file where each cache folder should be stops even root from writing.
    copy = shutil.copytree(PACKAGE, tmp_path / "polars_fsel", ignore=lambda *_: ["__pycache__"])
    for folder in {path.parent for path in copy.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    program = """
result = df.fsel.best_subset("y", criterion="bic")
print(polars_fsel.__file__, result.exact, "numba" in sys.modules)
"""
    assert (
        run(program, cwd=tmp_path, env=os.environ | homes) == f"{copy / '__init__.py'} True True\n"
    )


def test_no_file_imports_itself_by_way_of_others():
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {
        module: {
            name if name in files else name.rpartition(".")[0]
            for name in imports(path)
            if name.startswith("polars_fsel")
        }
        for module, path in files.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(files)


def test_searches_know_no_kind_of_model():
    for path in (PACKAGE / "fitting" / "search").glob("*.py"):
        assert not [name for name in imports(path) if re.search(r"least_squares|\.qr\.", name)]


def test_only_the_driver_reads_frames():
    readers = {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if re.search(r"\.collect(_batches)?\(", path.read_text(encoding="utf-8"))
    }
    assert readers == {
        "scan/driver.py",
        "scan/streaming.py",
        "stats/products/polars_engine.py",
        "results/charts.py",  # A lazy table of scores.
    }
