"""A start for eigenproblems, where zero solves the equations and Newton's method would stay there.

Inverse iteration, with the constants held at their guesses, finds the mode nearest to them.
"""

import numpy as np
from torch import Tensor

from engine.geometry.mesh import Mesh
from engine.networks.base import host, placed
from engine.networks.batch import Networks
from engine.strategy.job import Job
from engine.strategy.refine import spectra
from engine.strategy.resolution import Resolution
from engine.strategy.starts import HELD, guessed, roughness
from engine.training.objective import Point
from engine.training.scales import rescaled
from engine.verdict.uniqueness import as_networks

ITERATIONS = 200
# The mode is resolved this well before it is handed on.
RESOLVED = 1e-5
# Small enough for nonlinear terms not to count.
FAINT = 1e-8


def eigen_start(job: Job, resolution: Resolution, mesh: Mesh) -> Networks | None:
    """None if this is not an eigenproblem, or the user has guessed the mode."""
    if job.model.guesses.keys() & set(job.scope.having("solved")):
        return None
    for _ in range(12 if job.axes == 1 else 3):
        zero = guessed(job, resolution, mesh)
        full = job.collocation.objective(zero, mesh, resolution.rule).at(zero)
        if any(
            p.kind == "equation" and s.values.any()
            for p, s in zip(full.objective.parts, full.states)
        ):
            return None
        mode = _mode(job, resolution, mesh, zero)
        networks, ones = as_networks(full, mode), np.ones(len(job.scope.fields))
        rough = [
            spectra(job, networks, mesh, ones, axis)[:, resolution.tail] for axis in range(job.axes)
        ]
        marks = np.stack(rough, axis=1) > (RESOLVED if job.axes == 1 else 1e-2)
        if not marks.any() or job.model.region.levels:
            break
        mesh = resolution.pruned(mesh.split(marks))
    return _normalised(full, mode).networks


def _mode(job: Job, resolution: Resolution, mesh: Mesh, zero: Networks) -> Tensor:
    objective = job.collocation.objective(zero, mesh, resolution.rule)
    point, _ = rescaled(objective.at(zero))
    for part, state in zip(objective.parts, point.states):  # drop the rows that fix the amplitude
        part.strength = 1.0 * ~host(state.values).any(axis=(0, 1))
        part.reweigh()
    point = point.reweighed()
    constant = np.array([field.role == "constant" for field in job.scope.fields])
    held = point.by_weight(1.0 * constant)
    factor = point.factor(point.column_norms * (HELD * held + 1e-9))
    mode = placed(job.rng.normal(size=len(held)), held) * (1 - held) / (1 + roughness(point, 1))
    for _ in range(ITERATIONS):
        pull = point.pull(point.moved(FAINT * mode).push(held))  # Jᵀ ∂r/∂λ
        new = factor.normal(pull) * (1 - held)
        new = new / new[new.abs().argmax()]
        mode, change = new, min(float((new - mode).abs().max()), float((new + mode).abs().max()))
        job.loop.tick()
        if not change > 1e-3:
            break
    return mode.nan_to_num()


def _normalised(zero: Point, mode: Tensor) -> Point:
    """The multiple of the mode that best meets the conditions which zero does not."""
    parts = list(enumerate(zero.objective.parts))
    unmet = {k: zero.states[k].values != 0 for k, part in parts if part.kind == "condition"}

    def shortfall(size: float) -> float:
        states = zero.moved(size * mode).states
        ratios = ((states[k].values / zero.states[k].values)[rows] for k, rows in unmet.items())
        return float(np.nan_to_num(sum(float((ratio**2).sum()) for ratio in ratios), nan=np.inf))

    size = min(
        (sign * 10.0**k for k in sorted(range(-16, 17), key=abs) for sign in (1, -1)), key=shortfall
    )
    return zero.moved(min(size * np.geomspace(0.1, 10, 25), key=shortfall) * mode)
