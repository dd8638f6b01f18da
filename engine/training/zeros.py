"""Keeps a function that is exactly zero at zero, for as long as nothing drives it.

Left to the linear algebra it would pick up rounding from the others, which an unstable equation
would amplify, and which has no size of its own to be small against.
"""

import numpy as np
from torch import Tensor

from engine.networks.base import host
from engine.networks.moments import by_field
from engine.networks.pieces import Pieces
from engine.training.objective import Point

# A step that changes no row by more than this share of what else is in it is only rounding.
ROUNDING = 1e-13


def zero_fields(point: Point) -> np.ndarray:
    own = (
        np.count_nonzero(host(n.weights), axis=(0, 2)) == 0
        if isinstance(n, Pieces)
        else np.zeros(n.outputs, bool)
        for n in point.networks
    )
    return by_field(point.objective.model.scope, own)


def without_rounding(point: Point, step: Tensor) -> Tensor:
    still = zero_fields(point)
    if not still.any() or not all(isinstance(n, Pieces) for n in point.networks):
        return step
    objective, lengths = point.objective, [network.mesh.widths for network in point.networks]
    moved = (n.moved(s).weights - n.weights for n, s in zip(point.networks, objective.split(step)))
    sizes = by_field(objective.model.scope, (abs(host(own)).max(axis=(0, 2)) for own in moved))
    pairs = list(zip(objective.parts, point.states))
    effects = sizes * np.concatenate([p.batch.gains(s, lengths).max(axis=0) for p, s in pairs])
    residuals = np.concatenate([abs(host(state.values)).max(axis=(0, 1)) for _, state in pairs])
    while True:
        drive = residuals + effects[:, ~still].sum(axis=1)
        driven = still & ((effects > ROUNDING * drive[:, None]) & (drive[:, None] > 0)).any(axis=0)
        if not driven.any():
            return step * point.by_weight(1.0 * ~still) if still.any() else step
        still &= ~driven
