"""The docs' Python examples run, and what they name exists."""

import re

import pytest

import tfrl
from tests.toys import ROOT
from tfrl.agent.config import AgentConfig
from tfrl.agent.registry import AGENTS
from tfrl.runs.settings import RunSettings

PAGES = [
    ROOT / "README.md",
    ROOT / "saved_models/zoo/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S), 1)
}


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[name], name, "exec"), {"__name__": "__main__"})


@pytest.mark.quick
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)


@pytest.mark.quick
def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text()
    assert [name for name in tfrl.__all__ if not re.search(rf"`(tfrl\.)?{name}`", reference)] == []


@pytest.mark.quick
def test_every_setting_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    classes = [AgentConfig, RunSettings, *(agent.config_class for agent in AGENTS.values())]
    names = {name for each in classes for name in each.options()}
    assert {name for name in names if not re.search(rf"`(--|--no)?{name}\b", text)} == set()
