"""Communities of records with a background, and of repeated visits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import bayesdm as bd

pytestmark = pytest.mark.filterwarnings(
    "ignore:Run longer", "ignore:.*too few", "ignore:Left out 91"
)
RUN = {"chains": 1, "tune": 30, "draws": 60, "thin": 2, "random_seed": 1, "progressbar": False}
TINY = RUN | {"tune": 5, "draws": 10}
NAMES, SLOPES = ["ash", "elm", "oak"], np.array([-1.0, 0.3, 1.0])
SAMPLE, NEW = ("chain", "draw"), pd.DataFrame({"wet": [-1.0, 0.0, 1.0]})


@pytest.fixture(scope="module")
def records():
    """People record more near roads, which keep to the dry ground."""
    rng = np.random.default_rng(0)
    cells = pd.DataFrame({"wet": rng.normal(size=600)})
    cells["road"] = 0.6 * cells["wet"] + rng.normal(0, 0.8, 600)
    parts = [cells.assign(seen=0, quadrature_area=1.0)]
    for name, slope, level in zip(NAMES, SLOPES, (0.2, 0.5, 1), strict=True):
        counts = rng.poisson(level * np.exp(slope * cells["wet"] - cells["road"]))
        parts.append(cells.loc[cells.index.repeat(counts)].assign(seen=1, quadrature_area=0.0))
        parts[-1]["species"] = name
    return pd.concat(parts, ignore_index=True)


@pytest.fixture(scope="module")
def visits():
    rng, sites = np.random.default_rng(0), np.repeat(range(300), 3)
    wet, wind = rng.normal(size=(300, 1)), rng.normal(size=(900, 1))
    is_occupied = rng.random((300, 3)) < special.ndtr(wet * SLOPES)
    is_seen = is_occupied[sites] & (rng.random((900, 3)) < special.expit([-0.5, 0, 1] - wind))
    table = pd.DataFrame({"site": sites, "wet": wet[sites, 0], "wind": wind[:, 0]})
    table[NAMES] = 1.0 * is_seen
    table.loc[:90, "elm"] = np.nan
    return table


OF_RECORDS = bd.Community(bd.GLM("seen ~ wet + bias(road)"), factors=1)
OF_VISITS = bd.Community(bd.Occupancy(bd.GLM("seen ~ wet"), bd.Logistic("seen ~ wind")), factors=1)


def test_records_share_their_bias_and_keep_their_own_scales(records, tmp_path):
    bd.save(OF_RECORDS.fit(records, by="species", **RUN), tmp_path / "fit.nc")
    fit, apart = bd.load(tmp_path / "fit.nc"), OF_RECORDS.each.fit(records, by="species", **RUN)
    assert_allclose(fit["posterior"]["beta"].mean(SAMPLE)[:, 0], SLOPES, atol=0.15)
    assert_allclose(fit["posterior"]["bias_road"].mean(), -1, atol=0.1)
    found = bd.predict(fit, NEW)["mean"]
    assert_allclose(found, bd.predict_draws(fit, NEW).mean(SAMPLE), atol=1e-5)
    assert_allclose(found, bd.predict(apart, NEW)["mean"], atol=0.08)
    own = bd.level_fits(fit)
    for name, alone in bd.level_fits(apart).items():
        areas = (bd.posterior.fit.Fit(one).size for one in (own[name], alone))
        assert_allclose(*map(np.sort, areas))
    assert_allclose(bd.richness(fit, NEW)["mean"], bd.richness(own, NEW)["mean"])
    with pytest.raises(ValueError, match="needs surveys"):
        bd.associations(fit)


@pytest.mark.filterwarnings("error:The target group")
def test_a_target_group_may_have_a_record_in_every_cell():
    rng = np.random.default_rng(0)
    cells = pd.DataFrame({"wet": rng.normal(size=600), "grid_cell": range(600)})
    cells["quadrature_area"] = 1.0
    found = (np.outer(cells["wet"], SLOPES) + rng.gumbel(size=(600, 3))).argmax(axis=1)
    table = pd.concat([cells.assign(seen=1, species=np.take(NAMES, found)), cells.assign(seen=0)])
    table.attrs["background"] = {"target_group": True}
    fit = bd.Community(bd.GLM("seen ~ wet"), factors=1).fit(table, by="species", **RUN)
    assert_allclose(fit["responses"]["area"].sum("obs"), 600)
    # The slope of a Poisson regression solves its score equation.
    wet, slopes = cells["wet"].to_numpy(), np.linspace(-2, 2, 401)
    means = special.softmax(np.outer(slopes, wet), axis=1) @ wet
    expected = np.interp([wet[found == j].mean() for j in range(3)], means, slopes)
    assert_allclose(fit["posterior"]["beta"].mean(SAMPLE)[:, 0], expected, atol=0.06)


def test_a_background_that_each_species_repeats_is_held_once(records):
    tables = (records[records["species"].fillna(name) == name] for name in NAMES)
    long = pd.concat(table.assign(species=name) for name, table in zip(NAMES, tables, strict=True))
    fit, shared = (OF_RECORDS.fit(table, by="species", **TINY) for table in (long, records))
    assert fit["training"].sizes["obs"] == shared["training"].sizes["obs"] < len(records)
    assert_allclose(*(one["responses"]["area"].sum("obs") for one in (fit, shared)))


def test_visits_give_occupancy_and_each_species_detection(visits, tmp_path):
    bd.save(OF_VISITS.fit(visits, species=NAMES, **RUN | {"thin": 5}), tmp_path / "fit.nc")
    fit = bd.load(tmp_path / "fit.nc")
    assert_allclose(
        bd.predict(fit, NEW)["mean"], special.ndtr(np.outer(SLOPES, NEW["wet"])), atol=0.11
    )
    calm = bd.predict(fit, pd.DataFrame({"wind": [0.0]}), component="detection")["mean"]
    assert_allclose(calm[:, 0], special.expit([-0.5, 0, 1]), atol=0.07)
    # Site 30 was visited twice for the elm, and those before it never.
    elm, site = bd.level_fits(fit)["elm"], visits[91:93]
    occupied = bd.predict_draws(elm, site[:1])[..., 0]
    found = bd.predict_draws(elm, site, component="detection").to_numpy()
    history = np.where(site["elm"] == 1, found, 1 - found).prod(axis=-1)
    expected = occupied * history + (1 - occupied) * (site["elm"].sum() == 0)
    pointwise = bd.log_likelihood(elm)["log_likelihood"]["response"]
    assert pointwise.sizes["obs"] == 270
    assert_allclose(np.exp(pointwise[..., 0]), expected, atol=1e-5)
    with pytest.raises(ValueError, match="takes a 0 as an absence"):
        bd.predict(fit, visits, given=["ash"])


def test_long_and_wide_visits_give_one_fit(visits):
    long = visits.melt(["site", "wet", "wind"], NAMES, "species", "seen").dropna()
    fits = OF_VISITS.fit(long, by="species", **TINY), OF_VISITS.fit(visits, species=NAMES, **TINY)
    assert_allclose(*(bd.predict(fit, NEW)["mean"] for fit in fits))


def test_refits_hold_out_whole_sites_and_records(visits, records):
    scores = bd.cross_validate(OF_VISITS, visits, "random", 2, species=NAMES, **TINY)
    assert 0.7 < scores.loc["oak", "auc"].item() < 0.9
    importance = bd.importance(OF_RECORDS.fit(records, by="species", **TINY), permutations=1)
    ash, elm, _ = importance["mean"].sel(predictor="wet").values
    assert ash > 2 * abs(elm)


def test_designs_that_a_community_cannot_fit_are_refused(visits, records):
    with pytest.raises(ValueError, match="regression with plain terms"):
        bd.Community(OF_VISITS.each.replace(detection=bd.BART("seen ~ wind")))
    with pytest.raises(ValueError, match="without family="):
        bd.Community(bd.GLM("seen ~ wet", family="bernoulli")).fit(records, by="species")
    survey = visits[:30].assign(species="ash", seen=visits["ash"], road=0)[
        ["wet", "road", "species", "seen"]
    ]
    with pytest.raises(ValueError, match="records or surveys, but not both"):
        OF_RECORDS.fit(pd.concat([records, survey]), by="species")
