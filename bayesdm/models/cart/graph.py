"""The PyMC graph of a CART model, and the way back from its trace to trees."""

import math

import numpy as np
import pymc as pm
import xarray as xr

from bayesdm.forest.format import Forest
from bayesdm.formula.preparation import Training
from bayesdm.graph.cart import SIGMA, CartSource
from bayesdm.graph.draws import Origin, TermDraw
from bayesdm.graph.evaluation import term_values
from bayesdm.graph.packing import WORD_BYTES
from bayesdm.graph.response import ROWS
from bayesdm.graph.terms import add_draw, add_row_values, at_rows
from bayesdm.graph.variable import Companion
from bayesdm.models.cart.classical import case_weights, fold_numbers, grow_classical
from bayesdm.models.cart.settings import CartSettings
from bayesdm.models.graph.inputs import origin_of
from bayesdm.models.graph.whole import built_columns, new_model, whole_trace
from bayesdm.posterior.contents import RESPONSE
from bayesdm.support.labels import label_coordinate

TREE = "tree"
# A split and its five surrogates, packed, apart from their sets of levels.
_RULES, _BYTES_FOR_A_RULE = 6, 16
_SPARE_WORDS = 86


def build_model(spec: CartSettings, training: Training) -> pm.Model:
    (classical, trees), origin = grow_classical(spec, training), _origin(spec, training)
    design, y, columns = training.design, training.y, built_columns(spec, training)
    start = TermDraw(origin, classical.pruned.as_forest())
    words = start.words
    if spec.structure == "bootstrap":
        # Each split removes at least cp of the error.
        splits = min(len(y) / spec.limits.minbucket, 1 / max(classical.cp, 1 / len(y)))
        rule = _BYTES_FOR_A_RULE + design.unordered_levels.max()
        split_bytes = min(_RULES, len(design.predictors)) * rule + 16 * len(design.classes or [1])
        words += _SPARE_WORDS + math.ceil(splits * split_bytes / WORD_BYTES)
    source = CartSource(origin, trees, y, words)
    with new_model(len(y)) as model:
        draw = add_draw(None, source, start.packed(words))
        observed = {"observed": y, "dims": ROWS, "shape": len(y)}
        if design.family.is_multiclass:
            model.add_coord("class", label_coordinate(design.classes or ()))
            shares = at_rows(term_values, draw, columns, ndim=2)
            pm.Categorical(
                RESPONSE, add_row_values(TREE, shares, columns, (ROWS, "class")), **observed
            )
            return model
        mean = add_row_values(TREE, at_rows(term_values, draw, columns), columns, ROWS)
        if design.classes:
            pm.Bernoulli(RESPONSE, mean, **observed)
        else:
            pm.Normal(RESPONSE, mean, Companion(SIGMA, np.float64(y.std()), source), **observed)
    return model


def take_trees(
    spec: CartSettings, training: Training, trace: xr.DataTree
) -> tuple[xr.DataTree, list[Forest]]:
    """The trace of `pm.sample` without the value at each row, and the tree of each draw."""
    sampled, groups = whole_trace(trace, training, _origin(spec, training), TREE)
    return xr.DataTree.from_dict(groups), sampled.forests


def _origin(spec: CartSettings, training: Training) -> Origin:
    arrays = case_weights(spec, training), fold_numbers(spec, training)
    return origin_of(spec, training, training.design.unordered_levels, *arrays)
