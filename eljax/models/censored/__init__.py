"""Models for right-censored lifetimes, and the Kaplan–Meier curve."""

from eljax.models.censored.curve import KaplanMeier, kaplan_meier
from eljax.models.censored.equations import fit
from eljax.models.censored.means import mean, restricted_mean, survival
from eljax.models.censored.quantiles import quantile

__all__ = [
    "KaplanMeier",
    "fit",
    "kaplan_meier",
    "mean",
    "quantile",
    "restricted_mean",
    "survival",
]
