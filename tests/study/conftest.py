import html
import os
import re
import shutil
import textwrap

import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesdm as bd
from bayesdm.study.cli import app
from bayesdm.study.outputs import StepOutput

# The elements that reach beyond the page, or whose content is cut off or scrolls.
OVERFLOWING = """scrolling => [...document.querySelectorAll('main *')].filter(one =>
    one.checkVisibility() && !one.closest(scrolling) && (
        one.getBoundingClientRect().right > document.documentElement.clientWidth + 1
        || one.clientWidth && one.scrollWidth > one.clientWidth + 1
    )).map(one => one.outerHTML.slice(0, 80))"""


def _words(markup):
    markup = re.sub(r"</?(a|code)\b[^>]*>", "", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


class Project:
    """A folder with records and layers, and the command line run on it."""

    DATA = """
        [occurrences]
        source = "records.csv"
        [layers]
        source = "layers/*.tif"
    """
    # A small random forest is the quickest model, for tests that are about something else.
    FOREST = """
        [models.forest]
        model = "RandomForest"
        formula = "presence ~ bio1 + bio12"
        trees = 10
    """
    MAP_ONLY = """
        [interpretation]
        curves = false
        importance = false
        spatial_partials = 0
        novelty = false
        range_map = false
    """

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"
        self.study = folder / "study.toml"
        self.layers = bd.datasets.virtual_landscape((24, 32))[["bio1", "bio12", "noise1", "soil"]]
        self.records = bd.datasets.virtual_occurrences(bd.datasets.virtual_landscape((24, 32)), 90)
        for name in self.layers:
            bd.write_raster(self.layers[[name]], folder / "layers" / f"{name}.tif")
        self.records.to_csv(folder / "records.csv", index=False)

    def write(self, *parts):
        self.study.write_text("\n".join(map(textwrap.dedent, parts)), "utf-8")

    def command(self, *arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    def run(self, *options):
        return self.command("run", self.study, "--out", self.out, "--cores", 1, *options)

    def mistakes(self, *parts):
        """What is wrong with this study, by key."""
        self.write(*parts)
        result = self.run()
        assert result.exit_code == 1
        assert not self.out.exists()
        found = {}
        for key, message in re.findall(r"^  (.+?): (.*)$", result.stderr, re.MULTILINE):
            found[key] = f"{found.get(key, '')}{message} "
        return found

    def with_species(self, names):
        parts = [self.records.iloc[i :: len(names)].assign(taxon=n) for i, n in enumerate(names)]
        pd.concat(parts).to_csv(self.folder / "records.csv", index=False)
        return self.DATA.replace("[layers]", 'species_column = "taxon"\n        [layers]')

    @property
    def page(self):
        return (self.out / "report.html").read_text("utf-8")

    @property
    def prose(self):
        """What a reader sees, less the copy of the study file."""
        return _words(self.page.partition("<body>")[2].partition("<h2>The study file")[0])

    @property
    def opening(self):
        """The findings and the doubts."""
        return _words(self.page.partition("Findings</h2>")[2].split("<h2")[0])

    def overflowing(self, page, media, width, scrolling):
        """Open all of the report, and list what is cut off, apart from what may be `scrolling`."""
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((self.out / "report.html").as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        return page.evaluate(OVERFLOWING, scrolling)

    @property
    def files(self):
        found = (path.relative_to(self.out) for path in self.out.rglob("*") if path.is_file())
        return {path.as_posix() for path in found if path.parts[0] != ".bayesdm"}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def module_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("a [project]"))


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of the time of these small studies, and other tests look at it."""
    monkeypatch.setattr(StepOutput, "figure", lambda *_: None)


@pytest.fixture(scope="module")
def browser():
    """A page of Chromium that reaches no network, and notes what it is asked for in `problems`."""
    chromium = shutil.which("chromium")
    if chromium is None and not os.environ.get("BAYESDM_NEEDS_BROWSER"):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.problems = []
        page.on("console", lambda message: page.problems.append(message.text))
        page.on("requestfailed", lambda request: page.problems.append(request.url))
        page.on("pageerror", page.problems.append)
        yield page
