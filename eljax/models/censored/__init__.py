"""Models for censored and truncated lifetimes, and the Kaplan–Meier curve."""

from eljax.models.censored.curve import KaplanMeier, kaplan_meier
from eljax.models.censored.equations import fit
from eljax.models.censored.means import incidence, mean, restricted_mean, survival
from eljax.models.censored.quantiles import quantile
from eljax.models.censored.regression import aft, cox

__all__ = [
    "KaplanMeier",
    "aft",
    "cox",
    "fit",
    "incidence",
    "kaplan_meier",
    "mean",
    "quantile",
    "restricted_mean",
    "survival",
]
