"""The statistical error of the weights, and the directions in which nothing determines them.

With misfits in units of sigma, the covariance is (JᵀJ)⁻¹ = R⁻¹R⁻ᵀ. The equations hold nearly all
directions still, so a few columns of R⁻¹, found by random probing, describe it.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.networks.base import host, placed
from engine.networks.pieces import Pieces
from engine.training.objective import Point

# A direction that the terms resist less than this, relative to all the readings, is free.
FREE = 1e-7
# One that they resist this much more than the readings could adds nothing to any error bar.
RIGID = 300
MOST_DIRECTIONS = 3000


class Directions(NamedTuple):
    deviations: Tensor  # [weight, direction], one standard deviation each
    free: Tensor  # [weight, direction], of unit length in the fields' scales


def directions(
    point: Point,
    units: Tensor,
    strength: float,
    count: int,
    rng: np.random.Generator,
    free: float = FREE,
) -> Directions:
    """`units` is each weight's scale, `strength` that of all readings, `count` a first guess."""
    factor = point.factor(free * strength / units)
    while True:
        count = min(count, len(units), MOST_DIRECTIONS)
        probes = placed(rng.normal(size=(len(units), count)), units)
        basis = torch.linalg.qr(factor.solve_transposed(probes / units[:, None])).Q
        scaled = factor.solve(basis) / units[:, None]
        vectors, sizes, _ = torch.linalg.svd(scaled, full_matrices=False)
        if count == min(len(units), MOST_DIRECTIONS) or sizes[-4:][0] * strength * RIGID < 1:
            break
        count *= 3
    loose = sizes * strength * free > 0.5  # where the damping alone sets the size
    vectors = vectors * units[:, None]
    return Directions(
        (vectors * sizes)[:, ~loose & (sizes * strength * RIGID > 1e-2)], vectors[:, loose]
    )


def anchors(free: Tensor, units: Tensor) -> list[int]:
    """Weights that, held still, stop every free direction: the pivots of Gaussian elimination."""
    rest, chosen = host(free / units[:, None]).copy(), []
    for _ in range(rest.shape[1]):
        chosen.append(row := int((rest**2).sum(axis=1).argmax()))
        rest -= np.outer(rest @ rest[row], rest[row]) / (rest[row] @ rest[row])
    return chosen


def by_network(point: Point, columns: Tensor) -> list[np.ndarray]:
    """For each network, [piece, weight, direction] over all its weights, trained or not."""
    found = []
    for network, own in zip(point.networks, point.objective.split(columns)):
        assert isinstance(network, Pieces)
        whole = own.new_zeros(len(own), network.weights[0].numel(), columns.shape[1])
        whole[:, slice(None) if network.trained is None else network.trained] = own
        found.append(host(whole))
    return found
