"""The examples, and the code in the README and the manual, run and print what is shown."""

import inspect
import re
import shutil
import subprocess
import sys

import pytest

import polars_fsel
from polars_fsel import plots, testing
from polars_fsel.namespaces import ExprNamespace
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {}
    for code, shown in BLOCK.findall(text):
        exec(code, namespace)
        assert capsys.readouterr().out == shown
    for link in re.findall(r"\]\(([^):#]+)[)#]", BLOCK.sub("", text)):
        assert (page.parent / link).exists()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("credit_scoring", "The saved model scores the same: True"),
        ("forecast", "Trained on the past"),
        ("quickstart", "Chosen: Overall.Qual"),
        ("classification_screen", "Chosen: MS.SubClass"),
        ("lazy_pipeline", "on 400,000 rows, by bic\nChosen: x3, x11, shop\n"),
        ("best_subsets", "every subset is accounted for"),
        ("cluster", "on 200,000 rows, by cv"),
        ("property_test", "The property holds"),
    ],
)
def test_example(name, expected, tmp_path):
    command = [sys.executable, "-X", "utf8", ROOT / "examples" / f"{name}.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert expected in done.stdout


PUBLIC = [
    *(getattr(polars_fsel, name) for name in polars_fsel.__all__),
    *(getattr(ExprNamespace, name) for name in vars(ExprNamespace) if name[0] != "_"),
    *(getattr(plots, name) for name in plots.__all__),
    testing.regression_frames,
    testing.classification_frames,
]


@pytest.mark.parametrize("function", [f for f in PUBLIC if inspect.isfunction(f)])
def test_help_describes_every_parameter(function):
    lines, names = inspect.getdoc(function).split("\n"), set(inspect.signature(function).parameters)
    if "options" in names:
        names ^= {"options", "weights", "curves", "order_by"}
    assert {"Parameters", "Returns", "Examples", *names} <= set(lines)
