"""Every Python example in the README and the manual runs, in order, in an empty folder."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayesdm as bd

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    """Each block, moved down so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(1)) + block[1] for block in EXAMPLE.finditer(text)
    ]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_the_examples_of_a_page_run(page, provide_data, tmp_path, monkeypatch):
    blocks = examples(page)
    provide_data("".join(blocks))
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks:
        exec(compile(block, page, "exec"), namespace)
        plt.close("all")


def test_only_the_example_that_needs_slurm_escapes_the_test():
    other_fence = re.compile(r"^(?!```python$).*```.*py.*$", re.MULTILINE)
    escaped = [
        page.name for page in PAGES for _ in other_fence.findall(page.read_text(encoding="utf-8"))
    ]
    assert escaped == ["predictions.md"]


def public_objects():
    modules = {"bayesdm": bd, "bayesdm.plot": bd.plot, "bayesdm.datasets": bd.datasets}
    return {
        f"{prefix}.{name}": getattr(module, name)
        for prefix, module in modules.items()
        for name in module.__all__
        if callable(getattr(module, name))
    }


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\.\. auto\w+:: (\S+)$", text, re.MULTILINE)) >= set(public_objects())


def test_every_public_name_has_an_example_that_is_run():
    docstrings = {name: public.__doc__ or "" for name, public in public_objects().items()}
    assert [name for name, text in docstrings.items() if ">>>" not in text or "+SKIP" in text] == []
