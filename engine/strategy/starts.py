"""Where training starts: the user's guesses, or smooth functions that meet the conditions."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from engine.compiler.nodes import Probe
from engine.compiler.program import Program
from engine.errors import ProblemError
from engine.geometry.mesh import Mesh
from engine.networks.base import Network, host, placed
from engine.networks.batch import Networks
from engine.networks.pieces import Pieces
from engine.strategy.job import Job
from engine.strategy.resolution import Resolution
from engine.training.collocation import Past
from engine.training.objective import Point
from engine.training.scales import rescaled
from engine.training.steps import Stepper

# Tried in turn for functions that nothing gives a value: 0 is often singular, or out of range.
LEVELS = (0.0, 1.0, 0.5, -1.0, 10.0, 0.01)
# A weight that stays put is damped by this much, relative to its column.
HELD = 1e10


def guessed(job: Job, resolution: Resolution, mesh: Mesh, level: float = 0.0) -> list[Pieces]:
    scope, networks = job.scope, []
    for group, fields in enumerate(scope.groups):
        own, features = resolution.layout(group, mesh)
        levels = np.array([_level(job, index, level) for index in fields])
        network = Pieces.constant(own, features, levels, job.like)
        if job.model.guesses.keys() & set(fields):
            network = Pieces.through(partial(_guesses, job, group, levels), own, features, job.like)
        networks.append(resolution.shaped(group, network))
    return networks


def starts(job: Job, resolution: Resolution, mesh: Mesh) -> Iterator[Networks]:
    """Ever less natural starts. A guessed function is left as it is."""
    for level in LEVELS:
        networks = guessed(job, resolution, mesh, level)
        objective = job.collocation.objective(networks, mesh, resolution.rule, kinds=["condition"])
        if objective.parts:
            point, scales = rescaled(objective.at(networks))
            free = [
                f.role != "constant" and k not in job.model.guesses
                for k, f in enumerate(job.scope.fields)
            ]
            damping = 1e-4 * roughness(point) / point.by_weight(scales.typical)
            damping += HELD * point.column_norms * point.by_weight(1.0 - np.array(free))
            if np.isfinite(point.loss):
                networks = point.moved(Stepper()(point, damping)).networks  # type: ignore[assignment]
        yield networks


def continued(job: Job, resolution: Resolution, mesh: Mesh, past: Past) -> list[Pieces]:
    """The end of the last window, held constant."""
    found = []
    for group, network in enumerate(past.networks):
        own, features = resolution.layout(group, mesh)
        along = np.array(job.scope.leader(group).axes) == past.axis
        if len(along) == 1:  # Tₙ(±1) = (±1)ⁿ
            side = 1.0 if network.mesh.cells[0, 0, 1] == past.edge else -1.0
            ends = host(network.weights)[0] @ side ** np.arange(len(features))
            held = Pieces.constant(own, features, ends, job.like)
        else:
            held = Pieces.through(
                partial(_at_edge, network, along, past.edge), own, features, job.like
            )
        found.append(resolution.shaped(group, held))
    return found


def _at_edge(network: Network, along: np.ndarray, edge: float, points: np.ndarray) -> np.ndarray:
    return network(np.where(along, edge, points))


def roughness(point: Point, power: float = 3.0) -> Tensor:
    """For each weight, its feature's degree to a power; nearly nothing for the constant one."""
    parts = []
    for network in point.networks:
        assert isinstance(network, Pieces)
        degrees = np.linalg.norm(network.features.indices, axis=1)
        own = placed(np.tile(degrees**power + 1e-4, network.outputs), network.weights)
        parts.append(network.of_trained(own).repeat(len(network.mesh)))
    return torch.cat(parts)


def _level(job: Job, index: int, level: float) -> float:
    field = job.scope.fields[index]
    low, high = field.bounds
    if field.role in ("inferred", "flux"):  # an inferred function's bounds are built into it
        return level if field.role == "inferred" and field.bounds == (-np.inf, np.inf) else 0.0
    level = 1.0 if field.role == "constant" else level
    if low < level < high:
        return level
    if np.isfinite(low) and np.isfinite(high):
        return float(np.sqrt(low * high) if low > 0 else (low + high) / 2)
    return low + max(abs(low), 1) if np.isfinite(low) else high - max(abs(high), 1)


def _guesses(job: Job, group: int, levels: np.ndarray, points: np.ndarray) -> np.ndarray:
    scope = job.scope
    columns = {scope.coordinates[a]: p for a, p in zip(scope.leader(group).axes, points.T)}
    values = np.tile(levels, (len(points), 1))
    for k, index in enumerate(scope.groups[group]):
        if (guess := job.model.guesses.get(index)) is not None:
            program = Program([guess], scope)
            usable = not guess.has(Probe) and set(program.inputs) <= columns.keys()
            values[:, k] = program.numbers(columns)[0] if usable else np.nan
            if not np.isfinite(values[:, k]).all():
                raise ProblemError(
                    f"The guess for {scope.fields[index].name} must be finite, strictly within its "
                    "bounds, and depend only on its own coordinates and on known parameters."
                )
    return values


def constants_of(job: Job, networks: Networks) -> np.ndarray:
    return host(networks[job.scope.slots[job.scope.having("constant")[0]][0]].weights).ravel()


def with_constants(job: Job, networks: Networks, values: np.ndarray) -> Networks:
    """A value beyond a bound is taken halfway from the present one to the bound."""
    constants, now = job.scope.having("constant"), constants_of(job, networks)
    low, high = np.array([job.scope.fields[k].bounds for k in constants]).T
    values = np.where((low < values) & (values < high), values, (now + values.clip(low, high)) / 2)
    group = job.scope.slots[constants[0]][0]
    return [
        n.moved(placed((values - now)[None], job.like)) if g == group else n
        for g, n in enumerate(networks)
    ]
