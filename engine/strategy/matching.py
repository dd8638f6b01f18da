"""The first steps of any fit: follow the readings, then bring the constants into line with them."""

import numpy as np
import sympy as sp
from torch import Tensor

from engine.compiler.nodes import Probe
from engine.networks.batch import Networks
from engine.networks.moments import extremes
from engine.networks.pieces import Pieces
from engine.strategy.blend import Blend
from engine.strategy.noise import data_parts
from engine.strategy.starts import HELD, roughness
from engine.training.objective import Point
from engine.training.optimizers import gauss_newton, levenberg_marquardt
from engine.training.steps import Stepper


def observed(blend: Blend) -> np.ndarray:
    """Which fields the readings show directly."""
    scope, seen = blend.job.scope, np.zeros(len(blend.job.scope.fields))
    for term in blend.job.model.of_kind("data"):
        probes = [probe for probe in term.probes if scope.fields[probe.field].role != "constant"]
        if len(term.probes) == 1 and probes and not any(probes[0].orders):
            seen[probes[0].field] = 1
    return seen


def all_observed(blend: Blend) -> bool:
    return bool(observed(blend)[blend.job.scope.having("solved")].all())


def smoothed(blend: Blend, networks: Networks) -> Point:
    """The smoothest functions that follow the readings about as closely as their noise allows."""
    job = blend.job
    point = blend.at(networks, ("condition", "data"))
    for part in point.objective.parts:  # a condition with an unknown in it says nothing yet
        roles = [{job.scope.fields[p.field].role for p in term.probes} for term in part.terms]
        part.emphasis = part.emphasis * [
            part.kind == "data" or "constant" not in own for own in roles
        ]
        part.reweigh()
    point = point.reweighed()
    if not np.isfinite(point.loss):
        return point
    fixed = [f.role == "constant" or k in job.model.guesses for k, f in enumerate(job.scope.fields)]
    held = HELD * point.column_norms * point.by_weight(1.0 * np.array(fixed))
    sizes = blend.scales.typical.copy()
    for term in job.model.of_kind("data"):
        for probe in term.probes:
            if observed(blend)[probe.field]:
                sizes[probe.field] = blend.noise.glances[term.name].spread
    damping = roughness(point, 2.0) / point.by_weight(sizes)
    best = point
    for share in 10.0 ** -np.arange(1.5, 6.5, 0.75):
        trial = point.moved(Stepper()(point, held + share * blend.strength * damping))
        best = trial if np.isfinite(trial.loss) else best
        scores = [
            (misfits / part.sizes[..., 0])[part.batch.used]
            for part, _, misfits in data_parts(trial)
        ]
        if max(np.median(abs(own)) for own in scores) < 0.6:
            break
    return _kept_positive(blend, best)


def _kept_positive(blend: Blend, point: Point) -> Point:
    """Lift a smoothed function that dips below zero, if a term takes its root or logarithm."""
    model, networks = blend.job.model, list(point.networks)
    nodes = {n for term in model.terms for e in term.expressions for n in e.atoms(sp.Pow, sp.log)}
    rooted = (n.args[0] for n in nodes if isinstance(n, sp.log) or not n.exp.is_Integer)
    inside = {p.field for base in rooted if not base.has(sp.Add) for p in base.atoms(Probe)}
    low, high = extremes(networks, model.scope)
    dipping = [k for k in inside if observed(blend)[k] and 0 > low[k] > -high[k] / 3]
    for index in dipping:
        group, output = model.scope.slots[index]
        network, margin = networks[group], 0.06 * high[index]
        assert isinstance(network, Pieces)

        def lifted(
            points: np.ndarray, network: Pieces = network, k: int = output, margin: float = margin
        ) -> np.ndarray:
            values = network(points)
            values[:, k] = (values[:, k] + np.hypot(values[:, k], margin)) / 2
            return values

        through = Pieces.through(lifted, network.mesh, network.features, network.weights)
        networks[group] = blend.resolution.shaped(group, through)
    return point.objective.at(networks) if dipping else point


def matched(blend: Blend, networks: Networks) -> Point:
    """With the observed functions held, fit the constants and the hidden ones to the equations."""
    point = blend.at(networks)
    held = point.by_weight(observed(blend))
    for _ in range(3):
        for part in point.objective.parts:
            if part.kind == "equation" and blend.job.axes == 1:
                part.strength = part.strength * _support(blend, part.points[part.batch.take])
                part.reweigh()
        before = point.reweighed()
        after = descend(blend, before, 15, held)
        point = blend.weighed(after)
        if not after.loss < before.loss / 10:
            break
    return point


def _support(blend: Blend, points: np.ndarray) -> np.ndarray:
    """1 among the readings, falling to 0 in a long gap, where smoothing shows nothing."""
    terms = blend.job.model.terms
    sites = np.unique(
        np.concatenate([term.readings.points[:, 0] for term in terms if term.readings])
    )
    if len(sites) < 10:
        return np.ones(points.shape)
    distances = abs(points - sites[np.searchsorted((sites[1:] + sites[:-1]) / 2, points)])
    return 1 / (1 + (distances / np.quantile(np.diff(sites), 0.9)) ** 4)


def strain(point: Point) -> float:
    """What the firm terms add to χ²."""
    pairs = zip(point.objective.parts, point.residuals)
    return sum(float((r**2).sum()) for part, r in pairs if part.kind != "data" and not part.soft)


def descend(blend: Blend, point: Point, steps: int, held: Tensor | float = 0.0) -> Point:
    """Gauss-Newton while it makes good progress; Levenberg-Marquardt where it does not."""
    if not np.isfinite(point.loss):
        return point
    damping = blend.restraint(point) + HELD * point.column_norms * held
    stepper = Stepper(
        reuse=blend.job.axes > 1, reach=0.9, keep_signs=blend.keep_signs, restraint=damping
    )
    for trial in blend.job.loop.run(gauss_newton(point, stepper), steps):
        before, point = point, trial
        foreseen = point.loss - (before.loss - stepper.gain) < 1e-3 * point.loss
        if steps == 1 or (
            stepper.last is not None and stepper.gain < 0.02 * before.loss and foreseen
        ):
            return point
        if stepper.last is None and point.loss > 0.7 * before.loss:
            break
    stepper.reuse = False
    for trial in blend.job.loop.run(
        levenberg_marquardt(point, stepper, 1e-2 / max(blend.firmness, 1)), 2 * steps
    ):
        before, point = point, trial
        if point.loss > 0.995 * before.loss:
            break
    return point
