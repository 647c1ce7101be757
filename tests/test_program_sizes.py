"""Budgets on the batches' sizes, which compile time goes with, and on their wasted steps."""

import jax
import pytest

import eljax as el
from eljax.batch.simulate import Study
from validation.batches import STUDIES
from validation.steps import steps_each


def lm(z):
    return el.lm(z[:, 0], z[:, 1:])


def draw(key):
    return jax.random.normal(key, (70, 4))


# Each analysis, the most equations in its first pass, and the global searches that this leaves out.
PROGRAMS = {
    "mean": ((lambda z: el.mean(z).test({0: 0.0}).statistic, draw), 2300, 0),
    "lm test": ((lambda z: lm(z).test({0: 0.0}).statistic, draw), 2800, 1),
    "lm intervals": ((lambda z: lm(z).confint().low, draw), 3100, 1),
    "lm region": ((lambda z: lm(z).region([0, 1]).area, draw), 3700, 1),
    "lm bootstrap": (
        (lambda z: lm(z).test({0: 0.0}, calibration=el.Bootstrap(199, seed=0)).pvalue, draw),
        5800,
        2,
    ),
    "profile": (STUDIES["profile"], 4000, 2),
    "iv": (STUDIES["iv"], 5900, 2),
    "censored": (STUDIES["censored"], 2800, 0),
    "drm": (STUDIES["drm"], 2900, 0),
}


def first_pass(analysis, sampler):
    study = Study(1, 0, (), 0, None, None, "keep")
    return study.plan(study.trace(analysis, sampler)).runner.job


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_first_pass_is_within_its_budget(name):
    functions, budget, searches = PROGRAMS[name]
    job = first_pass(*functions)
    assert job.size <= budget
    assert len(job.sites) >= searches


@pytest.mark.slow
def test_at_least_half_of_a_wide_batchs_steps_are_needed():
    needed, run = sum(steps_each("profile", 2**15).values())
    assert 0.5 * run < needed < run
