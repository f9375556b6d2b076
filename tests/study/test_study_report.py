"""A finished report of many species, as a browser shows it."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesdm as bd

# The shares of sites that each occupies in the east and in the west, and its detection.
BIRDS = {"shy": (0.9, 0.9, 0.07), "loud": (0.95, 0.3, 0.8), "plain": (0.9, 0.1, 0.6)}


@pytest.fixture(scope="module")
def birds(module_project):
    project, rng = module_project, np.random.default_rng(0)
    layers = project.layers[["bio1"]]
    layers["bio1"] = (0 * layers["bio1"] + layers["x"]).assign_attrs(units="m")
    bd.write_raster(layers, project.folder / "slope" / "bio1.tif")
    sites = layers.to_dataframe().dropna().reset_index().sample(200, random_state=0)
    sites = sites[["x", "y", "bio1"]].assign(site=range(200))
    visits = pd.concat([sites] * 3, ignore_index=True).assign(year=[2001, 2002] * 300)
    project.occupied, is_east = {}, sites["x"] > sites["x"].median()
    for bird, (east, west, detection) in BIRDS.items():
        is_occupied = rng.random(200) < np.where(is_east, east, west)
        visits[bird] = 1 * (np.tile(is_occupied, 3) & (rng.random(600) < detection))
        project.occupied[bird] = is_occupied.mean()
    visits.to_csv(project.folder / "visits.csv", index=False)
    project.write(
        f"""
        [table]
        source = "visits.csv"
        species_columns = {list(BIRDS)}
        [layers]
        source = "slope"
        [labels]
        bio1 = "Elevation"
        [models.m]
        model = "Occupancy"
        occupancy = {{ model = "Logistic", formula = "seen ~ bio1" }}
        detection = {{ model = "Logistic", formula = "seen ~ 1" }}
        sampling = {{ chains = 2, draws = 150, tune = 40, thin = 1 }}
        """,
        project.MAP_ONLY,
    )
    assert (result := project.run()).exit_code == 0, result.stderr
    return project


@pytest.fixture
def page(birds, browser):
    browser.emulate_media(media="screen")
    browser.set_viewport_size({"width": 1280, "height": 640})
    browser.goto((birds.out / "report.html").as_uri())
    yield browser
    assert browser.problems == []


def test_species_are_ranked_by_trust_and_their_estimates_have_intervals(birds):
    table = pd.read_csv(birds.out / "species.csv", index_col="species")
    assert table["trust_rank"].idxmax() == "shy"
    assert list(table["grave_doubts"].str.contains("Low detection", na=False)) == [
        True,
        False,
        False,
    ]
    for bird in ("loud", "plain"):
        for name, truth in {"occupied": birds.occupied[bird], "detection": BIRDS[bird][2]}.items():
            lower, mean, upper = table.loc[bird, [f"{name}_lower", name, f"{name}_upper"]]
            assert truth - 0.15 < lower < mean < upper < truth + 0.15
            assert f"{mean:.0%} (90% interval {lower:.0%} to {upper:.0%})" in birds.prose
    assert "least reliable for shy (" in birds.opening
    assert "The model pools the 2 years" in birds.prose


def test_the_findings_say_where_richness_is_highest(birds):
    richness = bd.open_layers(birds.out / "richness.tif")
    assert f"{float(richness['mean'].max()):.2f} (90% interval" in birds.opening
    found = re.search(r"in the east, where elevation is (\S+) to (\d+\.\d+)", birds.opening)
    richest = richness["x"].where(richness["mean"] >= richness["mean"].quantile(0.9))
    ends = richest.quantile([0.1, 0.9]).values
    assert list(map(float, found.groups())) == pytest.approx(ends, rel=0.01)


def test_the_doubts_are_on_the_first_screen_of_a_laptop(page):
    box = page.locator(".doubts").first.bounding_box()
    assert box["y"] + box["height"] < 640
    assert "Low detection: shy." in page.locator(".doubts").first.inner_text()


def test_the_table_starts_in_order_of_trust_and_sorts_and_leads_to_each_species(birds, page):
    table = pd.read_csv(birds.out / "species.csv", index_col="species")
    names = page.locator("#species tbody th")
    assert names.all_inner_texts() == list(table["trust_rank"].sort_values().index)
    for order in (["shy", "plain", "loud"], ["loud", "plain", "shy"]):
        page.get_by_role("button", name="Detection per visit").click()
        assert names.all_inner_texts() == order
    page.get_by_role("link", name="shy", exact=True).click()
    assert page.locator("article:visible .doubts summary", has_text="Low detection").count() == 1
    assert page.locator("article:visible").count() == 1


def test_no_two_downloads_have_one_name(page):
    links = page.eval_on_selector_all(".files a", "all => all.map(a => [a.textContent, a.href])")
    assert sum(href.endswith("/map.tif") for _, href in links) == len(BIRDS)
    assert len({name for name, _ in links}) == len({href for _, href in links})


@pytest.mark.parametrize(
    ("media", "width", "scrolling"),
    [("screen", 1280, "none"), ("screen", 375, ".scroll"), ("print", 680, "none")],
    ids=["laptop", "phone", "A4"],
)
def test_a_browser_shows_every_species_whole(birds, page, media, width, scrolling):
    assert birds.overflowing(page, media, width, scrolling) == []
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 3 * len(BIRDS) + 2
    assert min(widths) > 200
    ids = page.eval_on_selector_all("[id]", "all => all.map(one => '#' + one.id)")
    targets = page.eval_on_selector_all(
        "a[href^='#']", "all => all.map(a => a.getAttribute('href'))"
    )
    assert len(set(ids)) == len(ids)
    assert set(targets) <= set(ids)
