"""The sentences of a report, from facts that are written by hand."""

from types import SimpleNamespace

import numpy as np
import xarray as xr

from bayesdm.study.analyses import _where_highest
from bayesdm.study.folder import Record
from bayesdm.study.report.findings import _predictors
from bayesdm.study.report.results import Results
from bayesdm.study.report.wording import with_error
from bayesdm.study.steps import Outcome


def test_the_leading_predictors_are_those_at_the_top_of_the_figure():
    lower_ends = {"a": -0.1, "b": 0.2, "c": -0.3}
    rows = [{"predictor": name, "lower": lower} for name, lower in lower_ends.items()]
    outcome = Outcome("", "", {("m", "importance"): Record("", facts={"rows": rows})})
    [statement] = _predictors(Results(SimpleNamespace(main_model="m", models={}), outcome))
    assert statement.text == (
        "The predictions depend most on a and b, though the gain from a may be chance. "
        "There is no clear gain from c."
    )


def test_a_peak_is_as_wide_as_its_interval_allows():
    def highest(half_width):
        mean = np.array([0, 0.4, 0.8, 1, 0.7, 0.2, 0])
        bounds = {"mean": mean, "lower": mean - half_width, "upper": mean + half_width}
        curve = xr.Dataset({name: ("x", v) for name, v in bounds.items()}, {"x": range(7)})
        return _where_highest(curve, curve["x"])

    assert highest(0.01) == highest(np.nan) == {"low": 3, "high": 3}
    assert highest(0.35) == {"low": 2, "high": 4}
    assert highest(0.6) == {}


def test_a_score_has_the_decimals_of_its_error():
    assert with_error(2.9012, 0.131) == "2.90 ± 0.13"
    assert with_error(1912.3, 140.2) == "1,912 ± 140"
