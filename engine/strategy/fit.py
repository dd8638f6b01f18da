"""Fits an ODE to readings: the maximum-likelihood estimate, to the tolerance."""

from collections import deque
from dataclasses import replace

import numpy as np
import torch

from engine.compiler.model import Model
from engine.geometry.mesh import Mesh
from engine.geometry.rules import Spacing
from engine.networks.batch import Networks
from engine.networks.outcome import Outcome
from engine.strategy.appraisal import appraise, spread_of
from engine.strategy.blend import Blend
from engine.strategy.events import Events
from engine.strategy.job import Job, Refusal
from engine.strategy.noise import Noise
from engine.strategy.refine import FINEST, local_errors, refined, splittable, yardsticks
from engine.strategy.resolution import Resolution
from engine.strategy.search import search
from engine.training.objective import Point
from engine.training.optimizers import anderson, gauss_newton
from engine.training.steps import Stepper
from engine.verdict.covariance import degrees_of_freedom
from engine.verdict.error import compare, misfit

# The fit is off the maximum-likelihood one by about 1 / firmness², and rounding grows with it.
FINAL_FIRMNESS = 1e7
# Below this gain in χ², steps are too small for the loss to judge, and small enough to trust.
TRUSTED = 0.05
MOST_STEPS = 150


def fit(job: Job) -> Outcome:
    noise = Noise.first(job.model)
    spacing: Spacing = "radau" if _one_sided(job.model) else "gauss"
    resolution = Resolution.suited(job.model, job.tolerance, spacing)
    busiest = max(glance.runs for glance in noise.glances.values())
    resolution = replace(resolution, inferred=int(np.clip(8 * busiest, 40, 200)))
    best = search(Blend(job, resolution, _first_mesh(job, resolution, noise), noise).thinned())
    job.offer(best.networks, searched=True)
    job.loop.status = "polishing the best fit"
    accuracy = max(job.tolerance / 20, FINEST)
    networks = _resolved(best.blend, best.networks, accuracy)
    blend = best.blend.copy(job=job, firmness=FINAL_FIRMNESS)
    history: list[float] = []
    while True:
        point, fitted, free = _polished(blend, networks)
        networks = point.networks
        job.offer(networks, searched=True)
        richer = blend.copy(resolution=resolution.richer)
        rich = richer.at(networks)
        implied = richer.implied(rich)
        rich = rich.moved(Stepper(restraint=richer.anchored(rich, free)[0])(rich))
        estimate, left = (
            compare(networks, rich.networks, job.scope, implied, job.tolerance),
            misfit(rich),
        )
        errors = _errors(blend, rich, FINEST)
        del rich
        outcome = job.offer(networks, max(estimate.error, left.error), searched=True)
        if left.error > max(estimate.error, job.tolerance, 1e-7):
            job.refuse_misfit(left)
        if outcome.error <= job.tolerance:
            return appraise(blend, point, outcome, fitted, free)
        history.append(outcome.error)
        if errors.max() <= FINEST or (
            len(history) > 4 and min(history[-4:]) > min(history[:-4]) / 2
        ):
            job.progress.best = appraise(blend, point, outcome, fitted, free)
            raise Refusal(
                "sensitive",
                f"Finer pieces do not bring {estimate.culprit} to the tolerance: the fit hardly "
                "depends on it, or has no best value. Loosen the tolerance, bound it, or fix it.",
            )
        tighter = max(job.tolerance / outcome.error / 10, 1e-3)
        accuracy = max(min(accuracy, errors.max()) * tighter, FINEST)
        _refine(blend, networks, errors, accuracy)


def _errors(blend: Blend, point: Point, accuracy: float) -> np.ndarray:
    job, mesh = blend.job, blend.mesh
    scales = yardsticks(job, point.networks, blend.scales, accuracy)
    return local_errors(job, point, mesh, blend.resolution, scales) * splittable(job, mesh)


def _refine(blend: Blend, networks: Networks, errors: np.ndarray, accuracy: float) -> None:
    events = Events(blend.job)(networks, blend.mesh)
    finer = refined(blend.job, blend.mesh, blend.resolution, errors, accuracy)[0]
    blend.mesh = Mesh.grid([np.union1d(finer.edges[0], events)])


def _resolved(blend: Blend, networks: Networks, accuracy: float) -> Networks:
    """Pieces that resolve the rough fit resolve the final one, and are found far more cheaply."""
    point = blend.at(networks)
    for _ in range(30):
        if (errors := _errors(blend, point, accuracy)).max() <= accuracy:
            break
        _refine(blend, point.networks, errors, accuracy)
        point = blend.copy(firmness=FINAL_FIRMNESS).at(point.networks)
        point = point.moved(Stepper(reach=0.9, restraint=100 * blend.restraint(point))(point))
        blend.job.loop.record(point)
    return point.networks


def _polished(blend: Blend, networks: Networks) -> tuple[Point, float, bool]:
    """The best fit on this mesh, its degrees of freedom, and whether any direction is free."""
    job, point = blend.job, blend.at(networks)
    if fault := point.fault():
        raise Refusal("diverged", f"{fault}, at the best fit. Bound the unknowns away from there.")
    point = point.moved(Stepper(reach=0.9, restraint=100 * blend.restraint(point))(point))
    blend.noise.estimate(point, 0)
    point = blend.weighed(point)
    damping, free = blend.anchored(point)
    fitted = degrees_of_freedom(point, spread_of(blend, point, damping))
    stepper, units, strength = Stepper(), blend.units(point), blend.strength

    def refresh(point: Point) -> Point:
        blend.noise.estimate(point, fitted)
        point = blend.weighed(point)
        stepper.restraint = damping * (blend.strength / strength)
        return point

    for trial in job.loop.run(gauss_newton(refresh(point), stepper, refresh=refresh), MOST_STEPS):
        point, step = trial, stepper.last
        if stepper.gain < TRUSTED or (step is not None and (step / units).abs().max() < 1e-5):
            break
    sizes = torch.minimum(units, point.by_weight(blend.scales.typical).clamp_min(1e-4 * units))
    changes: deque[float] = deque(maxlen=6)
    for trial in job.loop.run(anderson(refresh(point), stepper, units, refresh), MOST_STEPS):
        assert stepper.last is not None
        point = trial
        changes.append(float((stepper.last / sizes).abs().max()))
        if changes[-1] < job.tolerance / 30 or (len(changes) == 6 and min(changes) == changes[0]):
            break
    return refresh(point), fitted, bool(free.numel())


def _one_sided(model: Model) -> bool:
    """Whether the conditions look like an initial-value problem's, which may be stiff."""
    places = {place.fixed for term in model.of_kind("condition") for place in term.places}
    return places <= {((0, model.region.box[0, 0]),)} and not model.periodic


def _first_mesh(job: Job, resolution: Resolution, noise: Noise) -> Mesh:
    """Enough pieces to follow the busiest series, each with an equal share of its readings."""
    terms = {term.name: term.readings.points[:, 0] for term in job.model.terms if term.readings}
    name = max(terms, key=lambda name: noise.glances[name].runs)
    count = int(np.ceil(6 * noise.glances[name].runs / resolution.degree))
    edges, cuts = np.quantile(terms[name], np.arange(1, count) / count), job.model.cuts[0]
    if count > 1:  # gaps, and the span beyond the readings, get pieces of the usual length too
        marks = np.union1d(edges, cuts[[0, -1]])
        lengths = np.diff(marks)
        parts = np.rint(lengths / max(np.median(lengths), lengths.sum() / (4 * count))).clip(1)
        edges = np.concatenate(
            [
                np.linspace(a, a + h, int(n), endpoint=False)
                for a, h, n in zip(marks, lengths, parts)
            ]
        )
    if any(job.collocation.is_fixed(term) for term in job.model.of_kind("equation")):
        # An equation that gives way to the readings has a kink at each.
        edges = np.unique(np.concatenate(list(terms.values())))
    nearest = cuts[np.searchsorted((cuts[1:] + cuts[:-1]) / 2, edges)]
    return Mesh.grid([np.union1d(cuts, edges[abs(edges - nearest) > 1e-9 * np.ptp(cuts)])])
