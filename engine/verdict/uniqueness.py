"""Whether the terms pin the solution down: a singular linearisation means that they do not."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.networks.base import Network, placed
from engine.networks.moments import by_field, sampled
from engine.networks.pieces import Pieces
from engine.training.factor import Factor
from engine.training.objective import Point


class Loosest(NamedTuple):
    """The change of the solution that the terms resist least."""

    amplification: float  # its relative size, for a unit change of the scaled residuals
    networks: list[Network]
    sizes: np.ndarray  # by field, relative to the field's scale


def as_networks(point: Point, step: Tensor) -> list[Network]:
    """A change of the weights, as functions in their own right."""
    return [
        Pieces(n.mesh, n.features, torch.zeros_like(n.weights), n.trained).moved(own)
        for n, own in zip(point.networks, point.objective.split(step))
        if isinstance(n, Pieces)
    ]


def loosest(point: Point, factor: Factor, scales: np.ndarray, rng: np.random.Generator) -> Loosest:
    """Inverse iteration. R⁻¹ of a unit vector is a change that costs a unit of residual."""
    scope, units = point.objective.model.scope, point.column_norms[:, None]
    cost = placed(rng.normal(size=units.shape), units)
    if not scope.region.levels:  # in a cut piece, this would find what lies outside the region
        typical = point.by_weight(scales)[:, None]
        for _ in range(2):
            cost = factor.solve_transposed(factor.solve(cost / cost.norm()) / typical**2)
        cost /= cost.norm()
    networks = as_networks(point, factor.solve(cost)[:, 0])
    samples = (sampled(network, scope, group) for group, network in enumerate(networks))
    sizes = by_field(scope, (np.sqrt(shares @ values**2) for values, shares in samples)) / scales
    return Loosest(float(np.nan_to_num(sizes.max(), nan=np.inf)), networks, sizes)
