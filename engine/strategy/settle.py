"""Trains the output layers on a fixed mesh until they stop changing."""

from typing import NamedTuple

import numpy as np

from engine.networks.base import host
from engine.networks.batch import Networks
from engine.networks.moments import by_field, sampled
from engine.strategy.job import Job
from engine.training.objective import Objective, Point
from engine.training.optimizers import gauss_newton, levenberg_marquardt
from engine.training.scales import EPSILON, Scales, rescaled
from engine.training.steps import Stepper

# A window of a march is cheaper to shorten than to persist with.
QUICK_STEPS = 10
PATIENT_STEPS = 40
DAMPED_STEPS = 60
# With switches, a loss below this that will not fall is a point that sits on an event.
CHATTER = 1e-4
# What Newton's method leaves is carried along in full, unlike a piece's own error, so it may be
# only this share of that.
NEWTON_SHARE = 1e-4
# Below this share of a function's size, a change that no longer shrinks is rounding.
STAGNANT = 1e-9
# A loss of scaled residuals that is only rounding.
VANISHED = 1e-28
# In least squares over an area, a field's terms are weighted as if it had at least this share
# of the size that its equations imply.
LEAST_SHARE = 1e-2


class Settled(NamedTuple):
    point: Point
    scales: Scales
    converged: bool
    steps: int


def scaled(job: Job, point: Point) -> tuple[Point, Scales]:
    return rescaled(point, EPSILON if job.axes == 1 else LEAST_SHARE)


def settle(
    job: Job,
    objective: Objective,
    networks: Networks,
    accuracy: float,
    patient: bool,
    floor: np.ndarray | float = 0.0,
) -> Settled:
    """Gauss-Newton; if `patient`, with a line search, and Levenberg-Marquardt where that fails.

    `accuracy` is relative to each field's variation here, or to `floor` if that is larger.
    """
    settled = _newton(job, objective.at(networks), accuracy, patient, floor)
    if settled.converged or not patient or not np.isfinite(settled.point.loss):
        return settled
    if job.model.switches and settled.point.loss < CHATTER:
        return settled
    point = scaled(job, settled.point)[0]
    return _newton(job, _damped(job, point), accuracy, patient, floor)


def _damped(job: Job, point: Point) -> Point:
    losses = []
    for trial in job.loop.run(levenberg_marquardt(point, Stepper()), DAMPED_STEPS):
        point = trial
        losses.append(point.loss)
        if losses[-1] < 1e-20 or (len(losses) > 8 and losses[-1] > 0.98 * losses[-8]):
            break
    return point


def _newton(
    job: Job, point: Point, accuracy: float, patient: bool, floor: np.ndarray | float
) -> Settled:
    point, scales = scaled(job, point)
    if not np.isfinite(point.loss):
        return Settled(point, scales, False, 0)
    job.loop.record(point)
    linear, start = point.objective.linear, point
    quick = job.axes == 1 and not patient and point.objective.continues
    stepper = Stepper(quick=quick, reuse=job.axes > 1)

    def refresh(fresh: Point) -> Point:
        nonlocal start
        start = scaled(job, fresh)[0] if patient else fresh
        return start

    optimizer = gauss_newton(point, stepper, search=patient and not linear, refresh=refresh)
    values, previous, steps = _values(job, point), np.inf, 0
    for point in job.loop.run(optimizer, PATIENT_STEPS if patient else QUICK_STEPS):
        steps += 1
        if not np.isfinite(point.loss):
            break
        before, values = values, _values(job, point)
        change, size, variation = _measures(job, before, values)
        size = np.maximum(size, scales.implied) + 1e-300
        allowed = np.maximum(
            NEWTON_SHARE * accuracy * np.maximum(variation, floor), 4 * EPSILON * size
        )
        excess = (change / allowed).max()
        shrinking = excess / previous if steps > 1 else 1.0
        # The next change will be smaller still, by more than this one was.
        small = excess * min(shrinking, 1) ** 1.5 <= 1
        rounding = (shrinking > 0.5 and (change < STAGNANT * size).all()) or (
            steps > 2 and (linear or (patient and point.loss < VANISHED))
        )
        exact = (linear and (quick or job.axes > 1)) or (
            job.axes > 1 and _nearly_linear(start, point, stepper)
        )
        done = stepper.last is not None and (small or rounding or exact)
        if done and not quick:
            # Least squares depends on the fields' relative scales, which were only guessed.
            used, (point, scales) = scales, scaled(job, point)
            drift = scales.typical / used.typical
            done = job.axes == 1 or drift.max() < 10 * drift.min() or steps > 10
        if done:
            return Settled(point, scales, True, steps)
        if not patient and steps > 2 and shrinking > 1:
            break
        previous = excess or 1e-300
    return Settled(point, scales, False, steps)


def _measures(job: Job, before: list[np.ndarray], after: list[np.ndarray]) -> np.ndarray:
    """By field: how much it changed, its size, and how much it varies."""
    rows = (
        [abs(b - a).max(axis=0), abs(b).max(axis=0), np.ptp(b, axis=0)]
        for a, b in zip(before, after)
    )
    return by_field(job.scope, map(np.array, rows))


def _values(job: Job, point: Point) -> list[np.ndarray]:
    return [sampled(network, job.scope, group)[0] for group, network in enumerate(point.networks)]


def _nearly_linear(before: Point, after: Point, stepper: Stepper) -> bool:
    """Whether nonlinearity and an inexact step explain little of the residual that it left."""
    if stepper.last is None:
        return False
    surprise = after.vector - before.vector - before.push(stepper.last)
    left = (
        host(r).reshape(*p.shares.shape, -1) / p.strength
        for p, r in zip(after.objective.parts, after.residuals)
    )
    return float(surprise @ surprise) + stepper.slack < 0.05 * sum((own**2).sum() for own in left)
