"""A smoothness prior whose strength and shape the data choose, by their marginal likelihood.

The weights of a function are taken as independent and normal, with a deviation that falls with
their degree. Near the fit all else is linear and can be integrated out, which leaves a dense
problem in that network's weights. The prior is normalised over the functions that the equations
allow, so that what they rule out does not count as evidence of smoothness.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.compiler.model import Model
from engine.networks.base import host, placed
from engine.networks.pieces import Pieces
from engine.training.objective import Objective, Point

# No weight is held to less than this share of the largest one's deviation.
LEAST = 1e-7
# The deviation falls as exp(-degree^shape): from a rough function to an entire one.
SHAPES = (0.4, 2.0)
# The reach of a prior that says little.
BROAD = 3.0
# A prior is plausible while its log-likelihood is within this of the best.
PLAUSIBLE = 3.0
BROADENINGS = 3
# The prior must fall well within the features, or their truncation would do its job unseen.
LONGEST_REACH = 1 / 3
# The optimizer's first step is as long as the slope, so log-likelihoods are given to it in these.
UNIT = 30.0


class Prior(NamedTuple):
    sizes: np.ndarray  # by output
    reaches: np.ndarray  # by axis: the degree over which the deviation falls by e
    shape: float
    #: By output: those that only the equations reveal keep a broad prior, whatever the others get.
    hidden: np.ndarray

    def precision(self, model: Model, group: int, network: Pieces) -> np.ndarray:
        """1 / deviation of each weight; 0 for the mean level, and for what no term can see."""
        return self._precision(network.features.indices, _visible(model, group, network))

    def _precision(self, indices: np.ndarray, visible: np.ndarray) -> np.ndarray:
        degrees = np.linalg.norm(indices / self.reaches, axis=1)
        falling = np.exp(self.reaches.max() ** -self.shape - degrees**self.shape) + LEAST
        broad = np.exp(-np.linalg.norm(indices, axis=1) / BROAD)
        return (
            visible / (self.sizes[:, None] * np.where(self.hidden[:, None], broad, falling))
        ).ravel()


def _visible(model: Model, group: int, network: Pieces) -> np.ndarray:
    """[output, feature]. Pressure's features of time alone vanish under its gradient, for one."""
    indices, fields = network.features.indices, model.scope.groups[group]
    visible = np.zeros((len(fields), len(indices)), bool)
    for probe in {probe for term in model.terms for probe in term.probes if probe.field in fields}:
        visible[fields.index(probe.field)] |= (indices >= probe.orders).all(axis=1)
    return visible & indices.any(axis=1)


def likeliest(point: Point, group: int, start: Prior, damping: Tensor) -> Prior:
    """The prior on a network of one piece that makes the readings likeliest, the others held."""
    from scipy.optimize import minimize

    network = point.networks[group]
    assert isinstance(network, Pieces)
    indices, visible = network.features.indices, _visible(point.objective.model, group, network)
    fitted, unfitted = (_Quadratic(point, group, damping, readings) for readings in (True, False))
    outputs = len(start.sizes)

    def prior(logs: np.ndarray) -> Prior:
        return Prior(
            np.exp(logs[:outputs]), np.exp(logs[outputs:-1]), float(np.exp(logs[-1])), start.hidden
        )

    def surprise(logs: np.ndarray, sloped: bool = True) -> tuple[float, np.ndarray]:
        point.objective.tick()
        squares = prior(logs)._precision(indices, visible) ** 2
        (a, slope_a), (b, slope_b) = fitted(squares, sloped), unfitted(squares, sloped)
        nudged = (
            prior(logs + 1e-6 * unit)._precision(indices, visible) ** 2
            for unit in np.eye(len(logs))
        )
        # Where the readings do not care, stay near the start.
        drift = (logs - first) / 3
        slopes = np.array([(other - squares) @ (slope_a - slope_b) / 1e-6 for other in nudged])
        return (a - b + drift @ drift / 2) / UNIT, (slopes + drift / 3) / UNIT

    first = np.log([*start.sizes, *start.reaches, start.shape])
    bounds = [(s, s) if hidden else (s - 14, s + 7) for s, hidden in zip(first, start.hidden)]
    bounds += [(np.log(0.02), np.log(LONGEST_REACH * top)) for top in indices.max(axis=0)]
    bounds += [tuple(np.log(SHAPES))]
    options = {"maxfun": 25, "gtol": 0.5 / UNIT, "ftol": 1e-12}
    best = minimize(surprise, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    # The likeliest prior is too sure of what the readings cannot show. Take the roughest of
    # those that are about as likely.
    logs, broader = best.x, np.zeros(len(first))
    broader[outputs:-1] = 0.08
    for _ in range(BROADENINGS):
        if not surprise(logs + broader, sloped=False)[0] < best.fun + PLAUSIBLE / UNIT:
            break
        logs = logs + broader
    return prior(logs)


class _Quadratic:
    """-log of the Gaussian integral over one network's weights, as a function of its prior."""

    def __init__(self, point: Point, group: int, damping: Tensor, readings: bool) -> None:
        whole = point.objective
        kept = [k for k, part in enumerate(whole.parts) if readings or part.kind != "data"]
        objective = Objective(
            whole.model, [whole.parts[k] for k in kept], point.networks, whole.cells, whole.tick
        )
        objective.priors = {g: prior for g, prior in whole.priors.items() if g != group}
        factor = Point(objective, point.networks, [point.states[k] for k in kept]).factor(
            damping, last=group
        )
        self.triangle = triangle = factor.corner(point.networks[group].width)
        self.gram = triangle.T @ triangle
        weights = point.networks[group].weights.flatten()
        self.target = (
            triangle @ weights - objective.split(factor.reduced)[group][0] if readings else None
        )

    def __call__(self, squares: np.ndarray, sloped: bool) -> tuple[float, np.ndarray]:
        """Its value and, if `sloped`, its slope by each weight's squared precision."""
        precision, matrix = placed(squares, self.gram), self.gram.clone()
        matrix.diagonal().mul_(1 + 1e-13).add_(precision)
        lower = torch.linalg.cholesky_ex(matrix).L
        value = lower.diagonal().log().sum()
        slopes = torch.cholesky_inverse(lower).diagonal() / 2 if sloped else 0 * precision
        if self.target is not None:
            weights = torch.cholesky_solve((self.target @ self.triangle)[:, None], lower)[:, 0]
            misfit = self.triangle @ weights - self.target
            value += (misfit @ misfit + precision @ weights**2) / 2
            slopes = slopes + weights**2 / 2
        return float(value), host(slopes)
