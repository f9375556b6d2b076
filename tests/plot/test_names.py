import pandas as pd
import pytest

import bayesdm as bd
from bayesdm.plot.names import coefficient_label, rule_label

LABELS = {"bio1": "Heat", "bio12": "Rain", "soil": "Soil", "log": "Dead wood", "I": "Iodine"}


@pytest.mark.parametrize(
    ("coefficient", "label"),
    [
        ("bio12", "Rain"),
        ("I(bio1**2)", "Heat²"),
        ("I(bio1**0.5)", "I(Heat**0.5)"),
        ("log(log)", "log(Dead wood)"),
        ("bio1:soil[bio12]", "Heat:Soil[bio12]"),
        ("poly(bio12, 2)[1]", "poly(Rain, 2)[1]"),
        ("bio123", "bio123"),
    ],
)
def test_only_the_predictors_of_a_coefficient_are_renamed(coefficient, label):
    assert coefficient_label(coefficient, LABELS) == label


def test_only_the_predictor_of_a_rule_is_renamed():
    assert rule_label("bio12 >= 3", LABELS) == "Rain >= 3"
    assert rule_label("soil = bio1, log", LABELS) == "Soil = bio1, log"


def test_trees_and_selection_show_long_names():
    sites = pd.DataFrame({"silt": range(60), "ph": [6, 7, 8] * 20})
    sites["fish"] = [9, 11] * 10 + [1, 3] * 20
    sites.attrs["labels"] = {"silt": {"long_name": "Mud"}, "ph": {"long_name": "Acidity"}}
    diagram = bd.plot.cart_tree(bd.cart_tree(bd.CART("fish ~ silt"), sites))
    assert sum(text.get_text().startswith("Mud") for text in diagram.texts) == 2
    lines = bd.split_regression(bd.CART("fish ~ silt").refit(sites, 0, draws=3, chains=1))
    assert bd.plot.split_regression(lines).get_legend().texts[0].get_text().startswith("Mud")
    chosen = bd.select_predictors(bd.Linear("fish ~ silt + ph"), sites, folds=2, draws=20, tune=20)
    labels = [text.get_text() for text in bd.plot.selection(chosen).get_yticklabels()]
    assert labels == ["all (2)", "without Acidity (1)"]
