"""Fits a model to readings: the maximum-likelihood estimate, its verdict and its error bars."""

from collections import deque
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from engine.compiler.model import Model, Term
from engine.geometry.mesh import Mesh
from engine.networks.batch import Networks
from engine.networks.outcome import Outcome
from engine.strategy.appraisal import appraise, degrees_of_freedom
from engine.strategy.blend import Blend
from engine.strategy.job import Job, Refusal
from engine.strategy.noise import Noise, glance
from engine.strategy.refine import FINEST, local_errors, refined, splittable, yardsticks
from engine.strategy.resolution import Resolution
from engine.strategy.search import search
from engine.strategy.starts import HELD
from engine.training.collocation import Collocation
from engine.training.objective import Point
from engine.training.optimizers import anderson, gauss_newton
from engine.training.steps import Stepper
from engine.verdict.covariance import FREE, anchors, directions
from engine.verdict.error import compare, misfit

# The fit is off the maximum-likelihood one by about 1 / firmness², and rounding grows with it.
FINAL_FIRMNESS = 1e7
# The search looks at no more readings of a series than this.
SEARCHED = 4000
# Below this gain in χ², steps are too small for the loss to judge, and small enough to trust.
TRUSTED = 0.05
MOST_STEPS = 150


def fit(job: Job, start: Networks | None = None) -> Outcome:
    terms = job.model.of_kind("data")
    noise = Noise({term.name: glance(term.readings) for term in terms if term.readings})
    resolution = Resolution.suited(
        job.model, job.tolerance, "radau" if _one_sided(job.model) else "gauss"
    )
    blend = Blend(_thinned(job), resolution, _first_mesh(job, resolution, noise), noise)
    best = search(blend)
    blend, networks = best.blend.copy(job=job, firmness=FINAL_FIRMNESS), best.networks
    job.loop.status = "polishing the best fit"
    accuracy = max(job.tolerance / 20, FINEST)
    # A mesh that resolves the rough fit resolves the final one, and is found far more cheaply.
    point = best.blend.at(networks)
    while True:
        scales = yardsticks(job, point.networks, best.blend.scales, accuracy)
        errors = local_errors(job, point, blend.mesh, resolution, scales) * splittable(
            job, blend.mesh
        )
        if errors.max() <= accuracy or blend.job is not job:
            break
        blend.mesh = best.blend.mesh = refined(job, blend.mesh, resolution, errors, accuracy, 0)[0]
        point = best.blend.at(point.networks)
        point = point.moved(
            Stepper(reach=0.9, restraint=1e-4 * best.blend.strength / best.blend.units(point))(
                point
            )
        )
        job.loop.record(point)
    networks = point.networks
    while True:
        point, fitted, free = _polished(blend, networks)
        networks = point.networks
        job.offer(networks)
        richer = blend.copy(resolution=resolution.richer)
        rich = richer.at(networks)
        corrected = rich.moved(Stepper(restraint=_restraint(richer, rich, free)[0])(rich))
        estimate = compare(
            networks, corrected.networks, job.scope, richer.implied(rich), job.tolerance
        )
        left = misfit(corrected)
        del rich
        outcome = job.offer(networks, max(estimate.error, left.error))
        if outcome.error <= job.tolerance:
            del corrected
            return appraise(blend, point, outcome, fitted)
        if left.error > max(estimate.error, 1e-7):
            job.refuse_misfit(left)
        errors = local_errors(
            job, corrected, blend.mesh, resolution, yardsticks(job, networks, blend.scales, FINEST)
        )
        errors *= splittable(job, blend.mesh)
        if accuracy <= FINEST or errors.max() <= FINEST:
            job.best = (
                appraise(blend, point, job.best or outcome, fitted)
                if job.best is outcome
                else job.best
            )
            raise Refusal(
                "sensitive",
                f"Rounding keeps {estimate.culprit} from reaching the tolerance: the fit hardly "
                "depends on it, or has no clear best value. Loosen the tolerance, bound it, or fix it.",
            )
        accuracy = max(
            min(accuracy, errors.max()) * max(job.tolerance / outcome.error / 10, 1e-3), FINEST
        )
        blend.mesh = refined(job, blend.mesh, resolution, errors, accuracy, 0)[0]


def _restraint(blend: Blend, point: Point, free: bool = True) -> tuple[Tensor, float, bool]:
    """Damping that holds the free directions still; the fitted degrees of freedom; whether any is free."""
    units = blend.units(point)
    damping = FREE * blend.strength / units
    if not free:
        return damping, 0.0, False
    found = directions(point, units, blend.strength, blend.expected_directions(), blend.job.rng)
    held = anchors(found.free, units)
    damping[held] = HELD * point.column_norms[held]
    return damping, degrees_of_freedom(point, found.deviations), bool(held)


def _polished(blend: Blend, networks: Networks) -> tuple[Point, float, bool]:
    job, point = blend.job, blend.at(networks)
    if fault := point.fault():
        raise Refusal("diverged", f"{fault}, at the best fit. Bound the unknowns away from there.")
    point = point.moved(
        Stepper(reach=0.9, restraint=1e-2 * blend.strength / blend.units(point))(point)
    )
    blend.noise.estimate(point, 0)
    point = blend.weighed(point)
    damping, fitted, free = _restraint(blend, point)
    stepper, units, strength = Stepper(), blend.units(point), blend.strength

    def refresh(point: Point) -> Point:
        blend.noise.estimate(point, fitted)
        point = blend.weighed(point)
        stepper.restraint = damping * (blend.strength / strength)
        return point

    for point in job.loop.run(gauss_newton(refresh(point), stepper, refresh=refresh), MOST_STEPS):  # noqa: B020
        if (
            stepper.gain < TRUSTED
            or stepper.last is not None
            and (stepper.last / units).abs().max() < 1e-5
        ):
            break
    sizes = torch.minimum(units, blend.magnitudes(point).clamp_min(1e-4 * units))
    changes: deque[float] = deque(maxlen=6)
    for point in job.loop.run(anderson(refresh(point), stepper, units, refresh), MOST_STEPS):  # noqa: B020
        assert stepper.last is not None
        changes.append(float((stepper.last / sizes).abs().max()))
        if changes[-1] < job.tolerance / 30 or (len(changes) == 6 and min(changes) == changes[0]):
            break
    return refresh(point), fitted, free


def _one_sided(model: Model) -> bool:
    """Whether the conditions look like an initial-value problem's, which may be stiff."""
    places = {place.fixed for term in model.of_kind("condition") for place in term.places}
    return places <= {((0, model.region.box[0, 0]),)} and not model.periodic


def _thinned(job: Job) -> Job:
    def thin(term: Term) -> Term:
        if term.readings is None or len(term.readings.values) <= SEARCHED:
            return term
        own = term.readings
        kept = np.sort(job.rng.choice(len(own.values), SEARCHED, replace=False))
        sigma = None if own.sigma is None else own.sigma[kept]
        return replace(
            term,
            readings=own._replace(points=own.points[kept], values=own.values[kept], sigma=sigma),
        )

    terms = tuple(map(thin, job.model.terms))
    if terms == job.model.terms:
        return job
    model = replace(job.model, terms=terms)
    return replace(
        job, model=model, collocation=Collocation(model, job.collocation.weighting, job.loop.tick)
    )


def _first_mesh(job: Job, resolution: Resolution, noise: Noise) -> Mesh:
    """Enough pieces to follow the busiest series, each with an equal share of its readings."""
    terms = {term.name: term.readings.points[:, 0] for term in job.model.terms if term.readings}
    name = max(terms, key=lambda name: noise.glances[name].runs)
    count = int(np.ceil(6 * noise.glances[name].runs / resolution.degree))
    edges = np.quantile(terms[name], np.arange(1, count) / count)
    cuts = job.model.cuts[0]
    if any(job.collocation.is_fixed(term) for term in job.model.of_kind("equation")):
        # An equation that gives way to the readings has a kink at each.
        edges = np.unique(np.concatenate(list(terms.values())))
    apart = abs(edges - cuts[np.searchsorted(cuts, edges).clip(0, len(cuts) - 1)]) > 1e-9 * np.ptp(
        cuts
    )
    return Mesh.grid([np.union1d(cuts, edges[apart])])
