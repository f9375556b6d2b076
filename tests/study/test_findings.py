"""The sentences of a report, from facts that are written by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

from bayesdm.study.analyses import _where_highest
from bayesdm.study.folder import Record
from bayesdm.study.quantities import total_of
from bayesdm.study.report.findings import _curves, _predictors
from bayesdm.study.report.results import Results
from bayesdm.study.report.wording import with_error
from bayesdm.study.steps import Outcome


def said(kind, **facts):
    """The sentences of one kind, from these facts of each step."""
    fit = {"response": "seen", "quantity": "relative suitability", "draw_kind": "posterior"}
    facts["fit"] = fit | {"predictors": [{"name": name} for name in "abc"]}
    records = {("m", step): Record("", facts=own) for step, own in facts.items()}
    plan = SimpleNamespace(main_model="m", models={"m": None})
    return " ".join(one.text for one in kind(Results(plan, Outcome("", "", records))))


def importance(**lower_ends):
    return {"rows": [{"predictor": name, "lower": lower} for name, lower in lower_ends.items()]}


def test_only_a_predictor_whose_importance_is_clear_is_said_to_matter():
    assert said(_predictors, importance=importance(a=-0.1, b=0.2, c=-0.3)) == (
        "Held-out predictions were clearly improved by b. The estimated importance of a is higher, "
        "but may be chance. There was no clear gain from c."
    )


def test_where_a_species_does_best_is_not_said_of_a_predictor_that_may_be_chance():
    curves = {"highest": {"a": {"low": 1.0}, "b": {"high": 2.0}}}
    text = said(_curves, curves=curves, importance=importance(a=-0.1, b=0.2))
    assert text.endswith("relative suitability is highest where b is at most 2.00.")
    assert said(_curves, curves=curves, importance=importance(a=-0.1, b=-0.2)) == ""


def test_a_line_has_a_direction_and_a_curve_that_the_residuals_reject_is_not_described():
    curves = {"highest": {"a": {"trend": "increases"}, "b": {"high": 2.0}}}
    tests = [{"test": "curves", "advice": "The residuals rise and fall with b, so the model"}]
    text = said(_curves, curves=curves, residuals={"tests": tests})
    assert text.endswith("the relative suitability increases with a.")


@pytest.mark.parametrize(
    ("units", "total"),
    [
        ("kg/km²", ("total biomass", "kg", 1, False)),
        ("t per ha", ("total biomass", "t", 100, False)),
        ("g m-2", ("total biomass", "g", 1e6, False)),
        ("kg/km", ("index of biomass density", "", 1, True)),
        ("kg/h", ("index of biomass density", "", 1, True)),
    ],
)
def test_a_total_has_a_unit_only_if_the_response_is_an_amount_per_area(units, total):
    fit = {"observation": None, "is_binary": False, "response": "catch"}
    assert total_of(fit, {"long_name": "Biomass density", "units": units}) == total


def test_a_peak_is_as_wide_as_its_interval_allows():
    def highest(half_width):
        mean = np.array([0, 0.4, 0.8, 1, 0.7, 0.2, 0])
        bounds = {"mean": mean, "lower": mean - half_width, "upper": mean + half_width}
        curve = xr.Dataset({name: ("x", v) for name, v in bounds.items()}, {"x": range(7)})
        return _where_highest(curve, curve["x"])

    assert highest(0.01) == highest(np.nan) == {"low": 3, "high": 3}
    assert highest(0.35) == {"low": 2, "high": 4}
    assert highest(0.6) == {}


def test_a_curve_that_falls_to_the_end_of_the_data_has_no_peak():
    mean = np.linspace(1, 0, 7)
    bounds = {"mean": mean, "lower": mean - 0.1, "upper": mean + 0.1}
    curve = xr.Dataset({name: ("x", v) for name, v in bounds.items()}, {"x": range(7)})
    assert _where_highest(curve, curve["x"]) == {"trend": "decreases"}


def test_a_score_has_the_decimals_of_its_error():
    assert with_error(2.9012, 0.131) == "2.90 ± 0.13"
    assert with_error(1912.3, 140.2) == "1,912 ± 140"
