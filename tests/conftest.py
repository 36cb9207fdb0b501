"""Fixtures and hooks that all test packages share."""

import os
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

import ppcrs
from ppcrs.cli import main
from ppcrs.evaluation.reproductions import _paper_experiments
from tests.openml_server import FakeOpenMLServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# `tryfirst` runs this hook before pytest's own, which deselects tests by the `-m` expression.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as slow every test that uses `data_directory`, directly or through another fixture."""
    for item in items:
        if "data_directory" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def data_directory():
    """The directory of data sets that `PPCRS_DATA` names. Without one, the test is skipped."""
    directory = os.environ.get("PPCRS_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("PPCRS_DATA does not name a directory of data sets")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def load_split(data_directory):
    """A function that returns `(X_train, y_train, X_test, y_test)` of the data set `name`."""

    def load_train_and_test(name):
        return *ppcrs.datasets.load(name, "train"), *ppcrs.datasets.load(name, "test")

    return load_train_and_test


@pytest.fixture
def openml_server(tmp_path_factory, monkeypatch):
    """A `FakeOpenMLServer` that replaces the URL opener of `fetch_openml`, with an empty cache."""
    server = FakeOpenMLServer()
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path_factory.mktemp("openml_cache")))
    monkeypatch.setattr("sklearn.datasets._openml.urlopen", server.open_url)
    monkeypatch.setattr("sklearn.datasets._openml.time", SimpleNamespace(sleep=lambda _: None))
    return server


@pytest.fixture
def bundled_datasets_only(tmp_path, monkeypatch, openml_server):
    """Restrict loading to scikit-learn's bundled data sets, so a reproduction is fast."""
    monkeypatch.setenv("PPCRS_DATA", str(tmp_path))
    monkeypatch.setitem(_paper_experiments._N_RUNS, "wine", 2)


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """A function that runs `ppcrs` in this process, with `tmp_path` as the working directory.

    It asserts that the exit code is `exit_code`, and returns the captured `.out` and `.err`.
    """
    monkeypatch.chdir(tmp_path)

    def run_command(command_line, exit_code=0):
        monkeypatch.setattr(sys, "argv", ["ppcrs", *shlex.split(command_line)])
        with pytest.raises(SystemExit) as exc_info:
            main()
        captured = capsys.readouterr()
        assert exc_info.value.code == exit_code, captured.err
        return captured

    return run_command


@pytest.fixture
def read_from_text(tmp_path):
    """A function that writes `contents` (str or bytes) to the file `name` and calls `read_table`.

    The default name contains glob metacharacters, which the reader must treat literally.
    """

    def write_and_read(contents, name="table [1]*.csv", **options):
        path = tmp_path / name
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return ppcrs.datasets.read_table(path, **options)

    return write_and_read
