import polars as pl
import pytest

import polars_fsel  # noqa: F401  (registers .fsel, also for a test file run alone)


@pytest.fixture(params=[pl.DataFrame.clone, pl.DataFrame.lazy], ids=["eager", "lazy"])
def form(request):
    """Turns a DataFrame into the kind of frame under test."""
    return request.param


@pytest.fixture
def small_batches(monkeypatch):
    """Makes small frames take the paths of large ones."""
    monkeypatch.setattr("polars_fsel.scan.driver.BATCH_ROWS", 7)
