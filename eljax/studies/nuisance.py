"""Kim and Zhou's section 4.1: profiling a nuisance parameter, or plugging its estimate in."""

import numpy as np

from eljax.studies import comparison, regression
from eljax.studies.comparison import Design, Method
from eljax.studies.report import Report

REPLICATES = 5_000
SIZES = (200, 2_000)

# E x2², E x2³ and E x2⁴, for a chi-square with one degree of freedom, whose mean is 1.
SECOND, THIRD, FOURTH = 3, 15, 105
# Least squares centres x2, as the profile does. The plug-in's equations do not.
PROFILE_SHAPE = np.diag([SECOND, (FOURTH - 2 * THIRD + SECOND) / (SECOND - 1) ** 2])
PLUGIN_SHAPE = np.diag([SECOND, FOURTH / SECOND**2])

SHAPES = {"profile": PROFILE_SHAPE, "plug-in": PLUGIN_SHAPE}
METHODS = {name: Method(option, SHAPES[name]) for name, option in regression.METHODS.items()}
AXES = "slope of x1", "slope of x2"
DESIGN = Design(regression.draw, regression.fit, regression.SLOPES, METHODS, AXES)


def run(replicates: int, report: Report) -> None:
    """The paper's figures 1 and 2, and coverage and areas over many samples."""
    comparison.run(DESIGN, SIZES, replicates, report)
