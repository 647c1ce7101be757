"""The judge of `validation.searches` passes right answers, and flags wrong ones."""

import numpy as np
import pytest
from scipy import optimize

from validation import brute, planes, slow
from validation.verdicts import Judge


def judge(plane, hypothesis, estimate):
    def summary(fine):
        return brute.summarise(plane, hypothesis, fine)

    return Judge(plane, hypothesis, summary, np.asarray(estimate))


def test_a_ratio_whose_accepted_values_are_two_rays():
    x = np.random.default_rng(3).normal(size=(50, 2)) + np.array([1.0, 0.1])

    def statistic(ratio):
        return slow.owen((x @ [1, -ratio])[None, :, None])[0]

    low, high = (optimize.brentq(lambda r: statistic(r) - brute.INTERVAL, 0, s) for s in (-99, 99))
    right, nowhere = judge(planes.ratio(x), 2.0, x.mean(0)), np.full(2, np.nan)
    assert right.estimate(0.0) is None
    assert right.test(statistic(2.0), nowhere) is None
    assert right.interval(np.array([[-np.inf, low], [high, np.inf], nowhere])) is None
    assert right.region(np.inf) is None

    assert right.estimate(0.01)
    assert judge(planes.ratio(x), 2.0, x.mean(0) + 0.01).estimate(0.0)
    assert right.test(statistic(2.0) + 0.01, nowhere)
    assert right.test(0.0, x.mean(0))  # a lower point that breaks the hypothesis
    assert "omitted" in right.interval(np.array([[high, np.inf]]))
    assert "covered" in right.interval(np.array([[-np.inf, np.inf]]))
    assert "end" in right.interval(np.array([[-np.inf, low], [1.02 * high, np.inf]]))
    assert right.region(100.0)


@pytest.mark.parametrize(
    ("factor", "wrong"), [(0.99, False), (1.01, False), (0.97, True), (1.03, True), (np.inf, True)]
)
def test_the_area_of_an_ellipse(factor, wrong):
    # Two means are a regression on the identity, and their Euclidean region is an ellipse.
    x = np.random.default_rng(0).exponential(size=(30, 2))
    identity = np.tile(np.eye(2), (30, 1, 1))
    plane = planes.linear(x, identity, identity, 0, planes.euclidean)
    area = np.pi * np.sqrt(np.linalg.det(np.cov(x.T, ddof=0))) * brute.REGION / (30 - brute.REGION)
    assert bool(judge(plane, 1.0, x.mean(0)).region(factor * area)) == wrong
