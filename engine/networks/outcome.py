"""What a solve produces, as plain data: the strategy writes it, and the results read it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import sympy as sp

from engine.errors import Reason
from engine.networks.batch import Networks


class Fit(NamedTuple):
    """How well the model explains one series of readings."""

    readings: int
    sigma: float  # the noise level: as given, or as estimated
    chi2: float  # per degree of freedom; 1 by construction where sigma was estimated
    correlation: float  # of each misfit with the next
    outliers: int  # readings beyond 4 sigma
    left_out: int  # rows with an empty cell
    widening: float  # the factor on these readings' share of the error bars
    consistent: bool


class Series(NamedTuple):
    """Readings and the model's values for them."""

    observed: str
    body: sp.Expr  # the observed expression, lowered
    points: np.ndarray
    readings: np.ndarray
    fitted: np.ndarray
    sigma: np.ndarray


@dataclass(frozen=True, eq=False)
class Outcome:
    networks: Networks
    error: float = np.inf
    tolerance: float | None = None  # where the statistical error has relaxed it
    reason: Reason | None = None
    message: str = ""
    fitted: bool = False  # whether there were readings, and so a statistical error
    #: For each network, [piece, weight, direction]. The covariance is deviations @ deviationsᵀ.
    deviations: list[np.ndarray] = field(default_factory=list)
    #: Likewise, the changes that nothing determines, each of unit length in the `scales`.
    free: list[np.ndarray] = field(default_factory=list)
    scales: tuple[float, ...] = ()  # by field
    undetermined: tuple[str, ...] = ()
    fits: dict[str, Fit] = field(default_factory=dict)  # by term, and pooled by what is observed
    series: dict[str, Series] = field(default_factory=dict)  # by term
