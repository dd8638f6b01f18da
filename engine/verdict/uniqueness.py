"""Whether the terms pin the solution down: a singular linearisation means that they do not."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.compiler.model import Model
from engine.compiler.nodes import Probe
from engine.compiler.program import Program
from engine.networks.base import Network, placed
from engine.networks.batch import Networks
from engine.networks.moments import by_field, extremes, sampled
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


def branching(model: Model, networks: Networks) -> np.ndarray:
    """Which fields are zero but could also leave it, as with u′ = √u: their slope is infinite."""
    scope = model.scope
    zero = abs(extremes(networks, scope)).max(axis=0) == 0
    found = np.zeros(len(zero))
    if zero.any():
        program = Program(
            [e for term in model.of_kind("equation") for e in term.expressions], scope
        )
        still = [isinstance(item, Probe) and zero[item.field] for item in program.inputs]
        columns = {item: 0.0 if own else np.e for item, own in zip(program.inputs, still)}
        columns |= dict(zip(scope.coordinates, scope.region.box @ [1 / np.e, 1 - 1 / np.e]))
        for (_, k), slope in zip(program.pattern, program.numbers(columns, slopes=True)):
            if still[k] and np.isinf(slope):
                found[program.inputs[k].field] = 1
    return found
