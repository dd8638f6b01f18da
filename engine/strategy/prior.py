"""A smoothness prior whose strength and shape the data choose, by their marginal likelihood.

The weights of a function are taken as independent and normal, with a deviation that falls with
their degree. Near the fit all else is linear and can be integrated out, which leaves a small dense
problem in that function's weights.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.networks.base import placed
from engine.networks.pieces import Pieces
from engine.training.objective import Point

# The deviation falls as exp(-(degree / reach)^shape), from a rough function to an entire one.
SHAPES = (0.5, 1.0, 2.0)
# No weight is held to less than this share of the largest one's deviation.
LEAST = 1e-7


class Prior(NamedTuple):
    size: float
    reach: float
    shape: float = 1.0

    def precision(self, degrees: np.ndarray) -> np.ndarray:
        """1 / deviation of each weight. The mean level is left all but free."""
        falling = np.maximum(
            np.exp(-((np.maximum(degrees, 1) ** self.shape - 1) / self.reach**self.shape)), LEAST
        )
        return np.where(degrees > 0, 1 / falling, 0) / self.size


def degrees_of(network: Pieces) -> np.ndarray:
    return np.tile(np.linalg.norm(network.features.indices, axis=1), network.outputs)


def likeliest(point: Point, group: int, start: Prior, damping: Tensor) -> Prior:
    """The prior on one network that makes the readings likeliest, the other priors held."""
    from scipy.optimize import minimize

    objective, network = point.objective, point.networks[group]
    assert isinstance(network, Pieces)
    priors, objective.priors = (
        objective.priors,
        {g: p for g, p in objective.priors.items() if g != group},
    )
    factor = point.reweighed().factor(damping, last=group)
    objective.priors = priors
    triangle, degrees = factor.corner(network.width), degrees_of(network)
    readings = triangle @ network.weights.flatten() - objective.split(factor.reduced)[group][0]
    stacked = torch.cat([triangle, readings[:, None]], dim=1)

    def surprise(logs: np.ndarray, shape: float) -> float:
        precision = Prior(*np.exp(logs), shape).precision(degrees)
        rows = torch.cat(
            [stacked, placed(np.eye(len(degrees), len(degrees) + 1) * precision[:, None], stacked)]
        )
        diagonal = torch.geqrf(rows)[0].diagonal().abs()
        return (
            float(diagonal[-1] ** 2 / 2 + diagonal[:-1].log().sum())
            - np.log(precision[degrees > 0]).sum()
        )

    first, best = np.log(start[:2]), (np.inf, start)
    bounds = [(first[0] - 12, first[0] + 12), (np.log(0.05), np.log(degrees.max()))]
    for shape in SHAPES:
        begin = np.array([first[0], np.log(1 + shape)])
        simplex = begin + np.array([[0, 0], [1.5, 0], [0, 0.7]])
        options = {"initial_simplex": simplex, "xatol": 0.03, "fatol": 0.01}
        found = minimize(surprise, begin, (shape,), "Nelder-Mead", bounds=bounds, options=options)
        best = min(best, (found.fun, Prior(*np.exp(found.x), shape)))
    return best[1]
