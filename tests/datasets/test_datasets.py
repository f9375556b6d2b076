import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

import bayesdm as bd
from bayesdm.datasets import joshua_tree
from bayesdm.datasets.downloading import RemoteFiles


def test_virtual_species_peaks_at_its_optimum():
    layers = bd.datasets.virtual_landscape((30, 40))
    for name, best in bd.datasets.VIRTUAL_OPTIMUM.items():
        means = [
            bd.datasets.virtual_suitability(layers.assign({name: best * factor})).mean()
            for factor in (0.95, 1, 1.05)
        ]
        assert np.argmax(means) == 1


def test_virtual_records_follow_suitability_and_the_climate_warms():
    layers = bd.datasets.virtual_landscape((30, 40), years=range(2000, 2050), warming=0.1)
    trend = np.polyfit(layers["time"], layers["bio1"].mean(["y", "x"]), 1)[0]
    assert trend == pytest.approx(0.1, abs=0.005)
    truth, records = (
        bd.datasets.virtual_suitability(layers),
        bd.datasets.virtual_occurrences(layers),
    )
    at = records.rename(columns={"year": "time"}).to_xarray()
    seen = truth.sel({name: at[name] for name in at}, method="nearest")
    assert seen.mean(skipna=False) == pytest.approx(float((truth**2).sum() / truth.sum()), abs=0.04)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that stands in for the data's repository, and an empty cache."""
    folder = tmp_path / "served"
    folder.mkdir()
    content = b"lon\tlat\n-117.5\t35.5\n"
    (folder / "JT_obs.txt").write_bytes(content)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    checksums = joshua_tree.YODER.checksums | {"JT_obs.txt": hashlib.sha256(content).hexdigest()}
    source = RemoteFiles("joshua_tree", f"http://127.0.0.1:{server.server_port}/", checksums)
    monkeypatch.setattr(joshua_tree, "YODER", source)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("BAYESDM_DATA", raising=False)
    yield folder
    server.shutdown()
    server.server_close()


def test_download_is_cached(served):
    assert bd.datasets.joshua_tree_occurrences()["x"].tolist() == [-117.5]
    (served / "JT_obs.txt").unlink()
    assert len(bd.datasets.joshua_tree_occurrences()) == 1


def test_changed_or_missing_files_are_refused(served, monkeypatch):
    (served / "JT_obs.txt").write_text("lon\tlat\n0\t0\n")
    with pytest.raises(ValueError, match="does not match the known hash"):
        bd.datasets.joshua_tree_occurrences()
    with pytest.raises(OSError, match="Could not download"):
        bd.datasets.joshua_tree_flowering()
    monkeypatch.setenv("BAYESDM_DATA", str(served))
    with pytest.raises(ValueError, match="checksum differs"):
        bd.datasets.joshua_tree_occurrences()
    with pytest.raises(FileNotFoundError, match="BAYESDM_DATA is set"):
        bd.datasets.joshua_tree_flowering()


@pytest.fixture
def real(shared, monkeypatch):
    monkeypatch.setenv("BAYESDM_DATA", str(shared / "data"))


def test_joshua_tree_records_fall_in_the_published_number_of_cells(real):
    records = bd.datasets.joshua_tree_occurrences()
    table = bd.training_table(records, bd.datasets.joshua_tree_climate())
    assert (len(records), table["presence"].sum()) == (5071, 1142)
    states = bd.label_points(records, bd.datasets.us_states())["state"]
    assert set(states) == {"Arizona", "California", "Nevada", "Utah"}


def test_yearly_values_equal_those_that_the_authors_extracted_in_r(real):
    flowering = bd.datasets.joshua_tree_flowering()
    assert len(flowering) == 2632
    recent = flowering[flowering["year"] >= 2018]
    table = bd.training_table(recent, bd.datasets.joshua_tree_layers(), presence="flr")
    for name in ("pptY0", "tmaxY0Y1", "vpdminY2"):
        np.testing.assert_allclose(table[name], recent[name], rtol=1e-5, atol=1e-5)
    assert table.attrs["labels"] == flowering.attrs["labels"]
    assert table.attrs["labels"]["pptY1"]["long_name"] == "Precipitation a year before"
