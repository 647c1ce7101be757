"""A few rows of the table of sizes. `python -m validation.size` makes all of it."""

import pytest

from validation.size import sizes


@pytest.mark.parametrize(
    ("model", "calibrations"),
    [
        ("mean", ("f", "bartlett", "bootstrap")),
        pytest.param("censored.restricted_mean", ("chi2",), marks=pytest.mark.slow),
    ],
)
def test_true_hypotheses_are_rejected_at_the_nominal_rate(model, calibrations):
    for row in sizes(model, 300, 3000, calibrations):
        for calibration, rate in row.items():
            # The chi-square where Wilks' theorem fails shows that a wrong limit would be seen.
            assert rate.is_nominal == rate.applies, (calibration, rate)
