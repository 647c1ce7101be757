"""What inference asks of a likelihood. Nothing above this layer knows which one it has.

A likelihood is a pytree of data and of the fit to them. Its methods are pure JAX: they give
statuses and never raise on values. They may raise while they are traced, to refuse a form of
question. Inference compiles them, merges in the fit's own status and puts NaN after failures.
"""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from eljax.base.pytree import Array, namespace
from eljax.base.status import Status, nan_unless_ok, worst
from eljax.likelihoods.quantities import Quantity
from eljax.solvers.search.pieces import MOST_PIECES

# Statistics within this factor are equal. On discrete data a simulated one often ties with the
# observed one, and rounding must not decide which is larger.
TIE = 1 + 1e-8
_NO_PIECES = np.full((MOST_PIECES, 2), np.nan)


def forwarded(path: str) -> Any:
    """A property or method that is a field's own, as in `nobs = forwarded("part.nobs")`."""
    return property(attrgetter(path))


class Solution(NamedTuple):
    """The unrestricted fit.

    The estimate's covariance is `cov_root @ cov_root.T`. `cov_root` has a row for each parameter,
    and a column of zeros for each direction without variance.
    """

    estimate: Array
    cov_root: Array
    status: Array

    def checked(self, *statuses: Array | int) -> "Solution":
        """With the worst of its own status and these, and NaN if that is a failure."""
        status = worst(self.status, *statuses)
        estimate, cov_root = (nan_unless_ok(status, x) for x in self[:2])
        return Solution(estimate, cov_root, status)


class Constrained(NamedTuple):
    """The least statistic under a hypothesis, and the flat parameter vector that has it."""

    statistic: Array
    theta: Array
    status: Array


class Ends(NamedTuple):
    """The least and greatest accepted values. `pieces` is None where all between are accepted.

    Otherwise it has the accepted stretches as rows, in order and padded with NaN.
    """

    low: Array
    high: Array
    status: Array
    pieces: Array | None = None

    def padded_pieces(self) -> Array:
        """The stretches in `MOST_PIECES` rows, so that those of any quantities stack."""
        xp = namespace(self)
        pieces = xp.array([[self.low, self.high]]) if self.pieces is None else self.pieces
        return xp.concatenate([pieces, _NO_PIECES[len(pieces) :]])


class Outline(NamedTuple):
    """A region's boundary, k × 2 in order, with a row of NaN between curves, and its area."""

    boundary: Array
    area: Array
    status: Array


class Likelihood:
    """The interface. `SmoothLikelihood` and `StepLikelihood` supply the three searches.

    What decides the statistic's limit has no default, since a wrong one gives a plausible p-value.
    """

    solution: Solution

    @property
    def methods(self) -> tuple[str, ...]:
        """The methods that `variant` knows, beyond "profile" and "wald"."""
        return ()

    @property
    def nobs(self) -> Array:
        """The number of observations, counted with their frequencies."""
        raise NotImplementedError

    @property
    def independent_units(self) -> Array:
        """The sample size that finite-sample corrections use: with clusters, their number."""
        raise NotImplementedError

    def units_for(self, quantity: Quantity) -> Array:
        """The independent units that inform a quantity. In a join, those of its own parts."""
        return self.independent_units

    def probabilities(self) -> Any:
        """The fitted mass on each row, in the order of the input, padding included."""
        raise NotImplementedError

    def probabilities_at(self, theta: Array) -> Any:
        """The `probabilities` of greatest likelihood at these parameters, or NaN if none fit."""
        raise ValueError("`probabilities_under` is not available for this model.")

    @property
    def causes(self) -> Mapping[Status, str]:
        """Its own explanations of the statuses with which its searches fail."""
        return {}

    @property
    def ranges(self) -> Array | None:
        """None where a search that meets the hull proves a hypothesis impossible.

        Otherwise it has failed, and only these bounds on the parameters, 2 × p, prove anything.
        """
        return None

    def specialise(self, quantity: Quantity) -> "Likelihood":
        """The likelihood to compile for this quantity. It is asked while `involved` is concrete."""
        return self

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        """The statistic for `quantity(theta) == value`, with whatever is free profiled out."""
        raise NotImplementedError

    def interval(self, quantity: Quantity, critical: Array) -> Ends:
        """The values where a scalar quantity's statistic is ≤ `critical`."""
        raise NotImplementedError

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        """The set where a pair's statistic is ≤ `critical`."""
        raise NotImplementedError

    def variant(self, method: object, quantity: Quantity) -> "Likelihood":
        """The likelihood that one of `methods` uses for `quantity`, over the same parameters."""
        raise NotImplementedError

    @property
    def true_cov_root(self) -> Array | None:
        """None where Wilks' theorem holds. Otherwise a root of the estimate's true covariance.

        `solution.cov_root` is then a root of V, the covariance that the statistic behaves as if
        it had: (θ̂ − θ)ᵀ V⁻¹ (θ̂ − θ). The two give the weights of the limiting chi-square.
        """
        raise NotImplementedError

    @property
    def design_df(self) -> Array | None:
        """With strata, the degrees of freedom of `true_cov_root`: the units less the strata."""
        return None

    def design_df_for(self, quantity: Quantity | None) -> Array | None:
        """Those behind a quantity, or behind the spare equations. In a join, of their own parts."""
        return self.design_df

    def limit_roots(self) -> tuple[Array, Array]:
        """A and B, for which the estimate's error tends to A Z and `minimum` to |B Z|².

        Z is standard normal. By default the two are independent, and `minimum` a chi-square.
        """
        own = self.solution.cov_root if self.true_cov_root is None else self.true_cov_root
        whole = jax.scipy.linalg.block_diag(own, np.eye(self.overidentification_df))
        return whole[: len(own)], whole[len(own) :]

    def bartlett_constant(self, quantity: Quantity) -> Array:
        """The a for which the statistic is nearly (1 + a / n) times a chi-square."""
        raise ValueError(
            "The Bartlett calibration is for linear hypotheses on `el.mean` only, with no design, "
            "adjustment or other divergence. Use `el.Bootstrap`."
        )

    def bootstrap_population(self, rows: int | None) -> Self:
        """The likelihood, ready to be resampled so that its estimate is the truth.

        It is called once for a bootstrap. `rows`, if known, bounds the number of rows that
        are not padding, so that the rest can be cut off.
        """
        return self

    def resample(self, key: Array) -> Self:
        """The likelihood fitted to one resample of this population. Unused results cost nothing."""
        raise NotImplementedError

    @property
    def overidentification_df(self) -> int:
        """How many more equations than parameters there are."""
        raise NotImplementedError

    @property
    def minimum(self) -> Array:
        """The statistic at the estimate, before it is subtracted from every test."""
        raise NotImplementedError
