"""Packed draws give back what they were given."""

import numpy as np
import pandas as pd
import pytest

import bayesdm as bd
from bayesdm.forest.traversal import traverse
from bayesdm.graph.draws import Origin, TermDraw
from bayesdm.graph.packing import NoRoomError, pack, unpack, words_for
from bayesdm.posterior.fit import Fit


@pytest.mark.parametrize("seed", range(20))
def test_any_arrays_come_back_and_any_change_is_noticed(seed):
    rng = np.random.default_rng(seed)
    arrays = {
        f"a\n{i}": (100 * rng.random(rng.integers(0, 5, rng.integers(3)))).astype(dtype)
        for i, dtype in enumerate(rng.choice(["i1", "i2", "i8", "f4", "f8"], rng.integers(1, 6)))
    }
    packed = pack(arrays, words_for(arrays) + rng.integers(3))
    np.testing.assert_equal(unpack(packed), arrays)
    packed[rng.integers(len(packed))] ^= 1 << rng.integers(63)
    with pytest.raises(ValueError, match="altered"):
        unpack(packed)


def test_arrays_are_squeezed_before_they_are_refused():
    np.testing.assert_array_equal(unpack(pack({"a": np.ones(999)}, 30))["a"], np.ones(999))
    with pytest.raises(NoRoomError):
        pack({"a": np.random.default_rng(0).random(999)}, 30)


@pytest.mark.parametrize("model", [bd.BART, bd.CART])
def test_trees_keep_gaps_levels_and_digits_far_from_zero(model):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"east": 5e8 + rng.random(200), "soil": rng.choice(list("abcde"), 200)})
    table["y"] = 1e9 + 3 * (table["east"] - 5e8) + table["soil"].isin(["b", "d"])
    table.loc[::7, "east"] = np.nan
    fit = Fit(model("y ~ east + soil").refit(table, 0, chains=1, draws=1, tune=5))
    draw = TermDraw(Origin(fit.design, "", 0, 0, None), fit.forest, {"tau": np.array(0.1)})
    back = TermDraw.read(draw.packed())
    assert (back.origin, back.parameters) == (draw.origin, draw.parameters)
    expected = traverse(fit.forest, fit.rows.x)
    np.testing.assert_allclose(traverse(back.forest, fit.rows.x), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_a_draw_survives_a_trace_of_floats(seed):
    arrays = {"a": np.random.default_rng(seed).normal(size=50)}
    np.testing.assert_equal(unpack(pack(arrays).astype(np.float64)), arrays)
