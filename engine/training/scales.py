"""The size of each field, and from those the size of each residual."""

from typing import NamedTuple

import numpy as np

from engine.networks.base import host
from engine.networks.moments import extremes
from engine.networks.pieces import Pieces
from engine.training.objective import Point

EPSILON = float(np.finfo(float).eps)
# A function that varies by less than this share of its size is scaled as if it varied by that.
LEAST_VARIATION = 1e-9
# Below this size a field counts as zero: its reciprocal is about to overflow.
UNDERFLOW = 1e-200


class Scales(NamedTuple):
    """By field."""

    typical: np.ndarray  # how much it varies; never zero
    implied: np.ndarray  # the size at which it would start to matter in an equation; 0 if unknown


def rescaled(
    point: Point, least: float = EPSILON, known: np.ndarray | None = None
) -> tuple[Point, Scales]:
    """Divide each residual by the size of its terms. No field counts as below `least` × implied."""
    objective, networks = point.objective, point.networks
    low, high = extremes(networks, objective.model.scope)
    size = np.maximum(abs(low), abs(high))
    typical = np.where(high - low > LEAST_VARIATION * size, (high - low) / 2, size)
    typical = typical * (typical > UNDERFLOW) if known is None else known
    lengths = [_lengths(point, group, typical) for group in range(len(networks))]
    spans = [
        np.broadcast_to(np.ptp(n.mesh.box, axis=1), n.mesh.widths.shape)
        for n in networks
        if any(p.soft for p in objective.parts)
    ]
    held = [
        (part, part.batch.gains(state, spans if part.soft else lengths), state.values)
        for part, state in zip(objective.parts, point.states)
        if part.kind != "data"
    ]
    gains = [g.mean(axis=0) for part, g, _ in held if part.kind == "equation"]
    balance = np.concatenate([np.zeros((0, len(size))), *gains])
    if not typical.all():
        typical = _guessed(typical, balance, [(g, v) for p, g, v in held if p.kind != "joint"])
    loads = [part.loads for part, _, _ in held if part.kind == "equation"]
    implied = _implied(
        balance, np.maximum(typical, size * (least == EPSILON)), np.concatenate([[], *loads])
    )
    alone = ((balance > 0).sum(axis=1) == 1) & (np.concatenate([[], *loads]) == 0)
    implied *= ~(balance[alone].any(axis=0) & (size > 0))  # such a field sets its own size
    typical = np.maximum(typical, least * implied)
    for part, gain, _ in held:
        sizes = gain @ typical
        sizes *= sizes > UNDERFLOW**1.4
        if not sizes.all():  # the residual does not respond to anything just here
            sizes = np.where(sizes > 0, sizes, np.where(sizes.any(axis=0), sizes.max(axis=0), 1.0))
        part.sizes = sizes[:, None]
        part.reweigh()
    return point.reweighed(), Scales(typical, implied)


def _lengths(point: Point, group: int, typical: np.ndarray) -> np.ndarray:
    """The distance over which the fields vary in each piece: its width, unless it is a sliver.

    On a line, a piece that is short only because two cuts are close must not loosen the
    derivatives that pass through it.
    """
    network, model = point.networks[group], point.objective.model
    widths = network.mesh.widths
    if len(widths) == 1 or len(model.region.box) > 1 or not isinstance(network, Pieces):
        return widths
    degrees = np.arange(1, model.orders.max() + 2)
    weights = abs(host(network.weights)[..., degrees]) / (
        typical[model.scope.groups[group], None] + UNDERFLOW
    )
    shares = (weights ** (1 / degrees)).max(axis=(1, 2))[:, None]
    return widths / np.clip(shares, widths / widths.max(), 1)


def _implied(gains: np.ndarray, sizes: np.ndarray, loads: np.ndarray | float = 0.0) -> np.ndarray:
    """The least size at which a field matches the rest of a row that it is in."""
    own = gains * sizes
    rest = (own.sum(axis=1) + loads)[:, None] - own
    usable = (gains > 0) & (rest > UNDERFLOW)
    ratios = np.divide(rest, gains, out=np.full(gains.shape, np.inf), where=usable)
    least = ratios.min(axis=0, initial=np.inf)
    return np.where(np.isfinite(least), least, 0.0)


def _guessed(typical: np.ndarray, balance: np.ndarray, rows: list) -> np.ndarray:
    """Sizes for fields that are still zero, passed along the terms that tie them to others."""
    gains = np.concatenate([balance[:0], *(gain.mean(axis=0) for gain, _ in rows)])
    loads = np.concatenate([[], *(np.nan_to_num(abs(host(v))).mean(axis=(0, 1)) for _, v in rows)])
    while not typical.all():
        found = np.where(typical > 0, typical, _implied(gains, typical, loads))
        typical = found if (found != typical).any() else np.where(typical > 0, typical, 1.0)
    return typical
