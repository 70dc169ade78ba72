"""Run every Python example in the manual. The examples of one page share a namespace."""

import re
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def extract_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), flags=re.M | re.S)


def get_page_name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=get_page_name)
def test_examples_run_without_error(page, tmp_path, monkeypatch):
    if page.stem == "sktime":
        pytest.importorskip("sktime")  # `make test` runs this page in sktime's own environment.
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, example in enumerate(extract_examples(page), start=1):
        exec(compile(example, f"{get_page_name(page)}, example {number}", "exec"), namespace)
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_relative_links_resolve(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
