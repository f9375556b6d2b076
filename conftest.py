"""What the tests and the examples in docstrings share."""

import gc
import os
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")
collect_ignore_glob = ["*/make.py"]  # scripts that write the tests' reference files


def pytest_xdist_auto_num_workers(config):
    """The whole suite uses every core. Tests that are named run in one process, to start sooner."""
    return None if config.args_source == pytest.Config.ArgsSource.TESTPATHS else 0


def pytest_collection_finish():
    """Spare the garbage collector the libraries and the tests, which stay to the end."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[1] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the real data in ../shared, which is not part of the repository")
    return folder


@pytest.fixture
def provide_data(request, tmp_path, monkeypatch):
    """Point an example's code at the real data if it uses them, so that it never downloads."""

    def provide(code):
        if "pacific_cod_" in code or "hubbard_brook_" in code:
            if not Path(os.environ.get("BAYESDM_DATA", ""), "surveys", "pcod.rda").is_file():
                pytest.skip("needs the R data files in the folder surveys under BAYESDM_DATA")
            return
        is_real = "joshua_tree_" in code or "us_states" in code
        folder = request.getfixturevalue("shared") / "data" if is_real else tmp_path
        monkeypatch.setenv("BAYESDM_DATA", str(folder))

    return provide


@pytest.fixture(autouse=True)
def _examples_leave_nothing_behind(request):
    is_example = isinstance(request.node, pytest.DoctestItem)
    if is_example:
        code = "".join(example.source for example in request.node.dtest.examples)
        request.getfixturevalue("provide_data")(code)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
    yield
    if is_example:
        import matplotlib.pyplot as plt

        plt.close("all")
