"""The statistical error of the weights, and the directions in which nothing determines them.

With misfits in units of sigma, the covariance is (JᵀJ)⁻¹ = R⁻¹R⁻ᵀ. The equations hold nearly all
directions still, so a few mixtures of the columns of R⁻¹, found by random probing, describe it.
"""

import numpy as np
import torch
from torch import Tensor

from engine.networks.base import host, placed
from engine.networks.pieces import Pieces
from engine.training.factor import Factor
from engine.training.objective import Point

# A direction that the terms resist less than this, relative to all the readings, is free.
FREE = 1e-7
# Directions that they resist this much more than the readings could add nothing to an error bar.
RIGID = 100
# The covariance is kept within this many numbers. What is left over is sampled, this many times.
MOST_ENTRIES = 10_000_000
SAMPLES = 32


def _normal(rng: np.random.Generator, like: Tensor, count: int) -> Tensor:
    return placed(rng.normal(size=(len(like), min(count, len(like)))), like)


def free_directions(
    point: Point, units: Tensor, strength: float, rng: np.random.Generator
) -> Tensor:
    """[weight, direction], of unit length in `units`: those that only a faint damping holds."""
    factor, count = point.factor(FREE * strength / units), 6
    while True:
        probes = factor.solve_transposed(_normal(rng, units, count) / units[:, None])
        scaled = factor.solve(torch.linalg.qr(probes).Q) / units[:, None]
        vectors, sizes, _ = torch.linalg.svd(scaled, full_matrices=False)
        loose = sizes * strength * FREE > 0.5
        if not loose[-3:][0] or count >= min(len(units), MOST_ENTRIES / len(units)):
            return vectors[:, loose] * units[:, None]
        count *= 3


def anchors(free: Tensor, units: Tensor) -> list[int]:
    """Weights that, held still, stop every free direction: the pivots of Gaussian elimination."""
    rest, chosen = host(free / units[:, None]).copy(), []
    for _ in range(rest.shape[1]):
        chosen.append(row := int((rest**2).sum(axis=1).argmax()))
        rest -= np.outer(rest @ rest[row], rest[row]) / (rest[row] @ rest[row])
    return chosen


def draws(factor: Factor, rng: np.random.Generator, beside: Tensor | None = None) -> Tensor:
    """A few random deviations, whose squares add up to the variance on average."""
    normal = _normal(rng, factor.reduced, SAMPLES)
    if beside is not None:
        normal -= beside @ (beside.T @ normal)
    return factor.solve(normal / normal.shape[1] ** 0.5)


def deviations(
    point: Point,
    factor: Factor,
    units: Tensor,
    strength: float,
    count: int,
    rng: np.random.Generator,
) -> Tensor:
    """[weight, direction], whose product with its transpose is the covariance.

    It is exact for the unknown constants, which are always among the probes.
    """
    constants = point.by_weight(
        np.array([1.0 * (not f.axes) for f in point.objective.model.scope.fields])
    )
    exact = units.new_zeros(len(units), len(rows := constants.nonzero()[:, 0]))
    exact[rows, torch.arange(len(rows), device=rows.device)] = 1
    most = MOST_ENTRIES // len(units)
    while 2 * count < len(units) or len(units) > most:
        probes = torch.cat([exact, _normal(rng, units, min(count, most))], dim=1)
        basis, triangle = torch.linalg.qr(factor.solve_transposed(probes / units[:, None]))
        if triangle.diagonal()[-3:].abs().max() * strength * RIGID < 1:
            return factor.solve(basis)
        if count >= most:
            return torch.cat([factor.solve(basis), draws(factor, rng, basis)], dim=1)
        count *= 3
    return factor.solve(torch.eye(len(units), dtype=units.dtype, device=units.device))


def degrees_of_freedom(point: Point, spread: Tensor) -> float:
    """The trace of the hat matrix: how many numbers the readings are spent on."""
    total, columns = 0.0, point.objective.split(spread)
    for _, links, readings in point.rows:
        for block in range(len(links[0][1])) if readings else ():
            owners = (point.within(pieces[block : block + 1]) for pieces, _ in links)
            changes = [m[block] @ columns[g][own[0]] for (_, m), (g, own) in zip(links, owners)]
            total += float((torch.stack(changes).sum(dim=0) ** 2).sum())
    return total


def by_network(point: Point, columns: Tensor) -> list[np.ndarray]:
    """For each network, [piece, weight, direction] over all its weights, trained or not."""
    found = []
    for network, own in zip(point.networks, point.objective.split(columns)):
        assert isinstance(network, Pieces)
        whole = own.new_zeros(len(own), network.weights[0].numel(), columns.shape[1])
        whole[:, slice(None) if network.trained is None else network.trained] = own
        found.append(host(whole))
    return found
