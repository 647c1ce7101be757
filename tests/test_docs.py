"""Every example in the README and the manual runs, and every link leads somewhere."""

import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

import eljax as el

ROOT = Path(__file__).parents[1]
README, PAGES = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))
SLOW = {"censoring", "differentiation", "inference"}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run(page):
    names = {}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
    plt.close("all")
    return names


def test_readme():
    interval = run(README)["interval"]
    assert_allclose(interval.estimate, [0.059981943178], rtol=1e-6)
    assert_allclose([interval.low[0], interval.high[0]], [-0.01, 0.12], atol=0.005)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem in SLOW))
        for page in filter(examples, PAGES)
    ],
)
def test_page_runs(page):
    assert run(page)["el"] is el


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.stem)
def test_links(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", prose):
        assert (page.parent / target).exists(), target


def test_every_public_name_has_an_example():
    for module in (el, el.censored, el.equations):
        for name in module.__all__:
            member = getattr(module, name)
            assert inspect.ismodule(member) or ">>>" in member.__doc__, name
