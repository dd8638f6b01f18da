"""Fits a PDE to readings, with or without its conditions.

Where conditions are missing, a prior on the solved functions stands in for them. Over an area the
equations cannot hold exactly, so they are made as firm as the pieces can bear, and the pieces are
refined until the verdict passes. A single piece of rising degree is tried first: only there can the
data choose the prior.
"""

from dataclasses import replace

import numpy as np
from torch import Tensor

from engine.networks.batch import Networks
from engine.networks.moments import by_field, sampled
from engine.networks.outcome import Outcome
from engine.strategy.appraisal import appraise, centred, widen
from engine.strategy.blend import Blend
from engine.strategy.check import is_free
from engine.strategy.earlier import adopted, latest_networks
from engine.strategy.job import Job, Refusal
from engine.strategy.matching import descend, matched, smoothed, strain
from engine.strategy.noise import Noise
from engine.strategy.refine import local_errors, refined, splittable
from engine.strategy.resolution import Resolution
from engine.strategy.starts import HELD, LEVELS, constants_of, guessed, with_constants
from engine.training.objective import Point
from engine.training.optimizers import gauss_newton
from engine.training.steps import Stepper
from engine.verdict.covariance import degrees_of_freedom, draws
from engine.verdict.coverage import uncovered
from engine.verdict.error import SAFETY, misfit, relative_errors
from engine.verdict.uniqueness import as_networks, loosest

LEAST_FIRMNESS, MOST_FIRMNESS = 3.0, 3000.0
# Beside a prior, firmer equations would let the pieces' truncation do the smoothing instead.
FIRMNESS_WITH_PRIOR = 30.0
# The equations may add this much to χ² before their own error starts to steer the fit.
BEARABLE = 3.0
# Numerical error may be this share of the statistical error.
SHARE = 0.1
# One piece gets at most this many weights, and this degree unless a series needs more.
WIDEST, HIGHEST = 2600, 40
# A higher degree must cut the equations' residual by this factor, or pieces are split instead.
WORTHWHILE = 2.0


def fit_fields(job: Job, relax: bool) -> Outcome:
    """With `relax`, each function's tolerance rises to a share of its statistical error."""
    resolution = Resolution(job.model, {2: 12, 3: 7}.get(job.axes, 4))
    noise, mesh = Noise.first(job.model), resolution.mesh()
    first = _following(job, resolution, noise) if len(mesh) == 1 else resolution
    blend = Blend(job, first, mesh, noise).thinned()
    point = _resumed(blend, resolution) or _begun(blend)
    fitted, residual, blamed = 0.0, np.inf, False
    while True:
        job.loop.status = (
            f"fitting on {len(blend.mesh)} piece(s) of degree {blend.resolution.degree}"
        )
        before, (point, residual) = residual, _firmed(blend, point, fitted, blamed)
        job.offer(point.networks, firmness=blend.firmness)
        if not blamed and _is_rejected(blend, point, fitted):
            # The model is to blame only if the richest single piece cannot follow the readings.
            wider = _raised(blend, np.ones(job.axes, bool))
            wider = wider and replace(wider, inferred=max(wider.inferred, wider.degree))
            blend.resolution, blamed = wider or first, wider is None
            point = blend.at(point.networks)
            continue
        errors = local_errors(job, point, blend.mesh, blend.resolution, blend.scales.typical)
        errors *= splittable(job, blend.mesh)
        borne = blend.firmness > LEAST_FIRMNESS and strain(point) < BEARABLE + 0.05 * point.loss
        if borne or errors.max() < job.tolerance / 10:
            whole = blend.copy(job=job)
            outcome, fitted = _judged(whole, point.networks, relax, blamed)
            if outcome is not None:
                return outcome
            # Splitting slackens the equations, so pieces that bear their strain are firmed first.
            if len(blend.mesh) > 1 and borne and blend.firmness < 10 * MOST_FIRMNESS:
                blend.firmness *= 5
                continue
        gaining = residual * WORTHWHILE < before or blend.firmness > LEAST_FIRMNESS
        wanted = errors.max(axis=0) > 0.03 * errors.max()
        # Before a piece that holds the equations is split, any one axis may take what room is left.
        options = [wanted] * bool(gaining) + [*np.eye(job.axes, dtype=bool)] * bool(borne)
        if wider := next(filter(None, (_raised(blend, axes) for axes in options)), None):
            blend.resolution = wider
        else:
            _split(blend, errors, resolution)
        point = blend.at(point.networks)


def _following(job: Job, usual: Resolution, noise: Noise) -> Resolution:
    """A piece that cannot follow a sensor's series would lead the constants astray."""
    needed = noise.degrees(job.axes)
    while _width(job, found := usual.with_degrees(np.maximum(usual.degree, needed))) > WIDEST:
        if needed.max() <= usual.degree:
            return usual
        needed = 9 * needed // 10
    return replace(found, inferred=max(usual.inferred, found.degree))


def _is_rejected(blend: Blend, point: Point, fitted: float) -> bool:
    """Whether a single piece holds the equations firmly, but leaves misfits that are not noise."""
    if len(blend.mesh) > 1 or blend.firmness <= LEAST_FIRMNESS:
        return False
    fits, _ = widen(blend.copy(), point, fitted, blend.job.tolerance)
    return not all(fit.consistent for fit in fits.values())


def _raised(blend: Blend, axes: np.ndarray) -> Resolution | None:
    """A higher degree on these axes, if there is one piece and it can take that."""
    job, wider = blend.job, blend.resolution.raised(axes)
    highest = np.maximum(HIGHEST, 3 * blend.noise.degrees(job.axes))
    fits = _width(job, wider) <= WIDEST and (wider.degrees <= highest).all()
    return wider if len(blend.mesh) == 1 and fits else None


def _width(job: Job, resolution: Resolution) -> int:
    return len(resolution.features(range(job.axes))) * len(job.scope.having("solved", "flux"))


def _split(blend: Blend, errors: np.ndarray, usual: Resolution) -> None:
    job = blend.job
    if len(blend.mesh) == 1 and job.axes < 4:
        blend.resolution = replace(usual, inferred=blend.resolution.inferred)
        errors = np.ones_like(errors)
        blend.priors |= {g: None for g in blend.priors if job.scope.leader(g).role != "inferred"}
    # Small pieces bend to single readings unless they are firm.
    blend.firmness, marked = max(blend.firmness, FIRMNESS_WITH_PRIOR), errors.max() / 5
    blend.mesh, blend.resolution = refined(job, blend.mesh, blend.resolution, errors, marked)


def _resumed(blend: Blend, usual: Resolution) -> Point | None:
    """From an earlier solution: on its pieces, and as firm as it was, if it is of this problem."""
    job = blend.job
    if job.earlier is None or (job.earlier.same and "firmness" not in job.memo):
        return None
    latest = latest_networks(job)
    resolution = usual if len(usual.mesh_of(latest)) > 1 else blend.resolution
    blend.resolution = resolution.holding(latest) if job.earlier.same else resolution
    networks = adopted(job, blend.resolution)
    assert networks is not None
    if blend.copy(mesh=blend.resolution.mesh_of(networks)).at(networks).fault():
        return None
    _stand_in_for_conditions(blend, networks)
    blend.mesh = blend.resolution.mesh_of(networks)
    least = FIRMNESS_WITH_PRIOR if len(blend.mesh) > 1 else LEAST_FIRMNESS
    blend.firmness = job.memo.get("firmness", least)
    blend.noise.estimate(blend.at(networks), 0)
    return blend.at(networks)


def _begun(blend: Blend) -> Point:
    job = blend.job
    for level in LEVELS:
        networks = smoothed(blend, guessed(job, blend.resolution, blend.mesh, level)).networks
        job.offer(networks)
        if not (fault := blend.at(networks).fault()):
            break
    else:
        raise Refusal(
            "diverged", f"{fault}. Give a start with parameters={{u: Unknown(guess=...)}}."
        )
    _stand_in_for_conditions(blend, networks)
    best = _eased(blend, matched(blend, networks))
    if (constants := job.scope.having("constant")) and strain(best) > 0.05 * best.loss:
        # Few sensors may not show the derivatives, so also try constants that balance the terms.
        balanced = np.copysign(
            blend.sizes(blend.at(networks))[constants], constants_of(job, networks)
        )
        for factor in (0.1, 1, 10):
            other = _eased(blend, blend.at(with_constants(job, networks, factor * balanced)))
            best = other if other.loss < best.loss / 2 else best
    return best


def _eased(blend: Blend, point: Point) -> Point:
    for firmness in (0.3, LEAST_FIRMNESS):
        blend.firmness = firmness
        point = descend(blend, blend.weighed(point), 10)
    return point


def _stand_in_for_conditions(blend: Blend, networks: Networks) -> None:
    scope = blend.job.scope
    if _lacks_conditions(blend, networks):
        blend.priors |= {scope.slots[index][0]: None for index in scope.having("solved")}


def _lacks_conditions(blend: Blend, networks: Networks) -> bool:
    """Whether the solution would be free even if all that is to be inferred were known."""
    job = blend.job
    known = np.array([1.0 * (field.role in ("constant", "inferred")) for field in job.scope.fields])
    networks = matched(blend, networks).networks
    if uncovered(job.model, networks, None):
        return True
    richer = blend.copy(resolution=blend.resolution.richer)
    point = richer.at(networks, ("equation", "condition"))
    for part in point.objective.parts:
        part.strength = 1.0
        part.reweigh()
    point.objective.priors.clear()
    point = point.reweighed()
    factor = point.factor(HELD * point.column_norms * point.by_weight(known))
    return is_free(job, loosest(point, factor, richer.scales.typical, job.rng))


def _is_open(blend: Blend) -> bool:
    """Whether a prior stands in for conditions."""
    return any(blend.job.scope.leader(group).role == "solved" for group in blend.priors)


def _firmed(blend: Blend, point: Point, fitted: float, blamed: bool) -> tuple[Point, float]:
    """Noise, priors and fit, at the greatest firmness that these pieces bear.

    Also the equations' residual at the firmness that they did not bear: the pieces' own error.
    """
    # A chosen prior that fought the equations would pass for coarseness, so use the broad one.
    chosen, blend.priors = blend.priors, dict.fromkeys(blend.priors)
    point = descend(blend, blend.weighed(point), 10)
    blend.noise.estimate(point, fitted)
    blend.noise.allow_for_misfit(point)
    point, residual = blend.weighed(point), 0.0
    while blend.firmness < (FIRMNESS_WITH_PRIOR if _is_open(blend) else MOST_FIRMNESS):
        before, blend.firmness = strain(point), 10 * blend.firmness
        trial = descend(blend, blend.weighed(point), 10)
        residual = np.sqrt(strain(trial)) / (blend.firmness * blend.strength)
        if strain(trial) > max(before, BEARABLE):
            blend.firmness /= 10
            break
        point = trial
    blend.priors = chosen
    if blamed:  # or the prior would be spent on chasing what the model cannot explain
        widen(blend, point, fitted, blend.job.tolerance)
    if blend.priors and (blend.firmness > LEAST_FIRMNESS or len(blend.mesh) > 1):
        blend.choose_priors(
            blend.copy(firmness=min(blend.firmness, 10 if _is_open(blend) else 300)).weighed(point)
        )
        point = descend(blend, blend.weighed(point), 10)
        blend.noise.estimate(point, fitted)
    return blend.weighed(point), residual


def _judged(
    blend: Blend, networks: Networks, relax: bool, blamed: bool
) -> tuple[Outcome | None, float]:
    """The outcome if the verdict passes, and the degrees of freedom that the fit spends."""
    job, point = blend.job, blend.at(networks)
    damping, free = blend.anchored(point)
    point, spread, fitted = _finished(blend, point, damping)
    units = blend.units(point)
    point = centred(point, free, units)
    # A weight that no term sees stays put by itself, and needs no anchor in the richer network.
    seen = (free / units[:, None])[point.column_norms != 1]
    entangled, names = bool((seen.abs() > 1e-3).any()), np.array([f.name for f in job.scope.fields])
    errors, left = _errors(blend, point.networks, entangled)
    noise = {n: np.hypot.reduce(spread[names == n]) / size for n, (_, size) in errors.items()}
    allowed = {name: max(job.tolerance, relax * SHARE * noise[name]) for name in errors}
    # A fixed prior leaves richer pieces new ways to follow the noise. While that stays within the
    # error bars, the pieces count as part of the prior, and only the equations' error is judged.
    # The same goes for following the misfits of a model that the readings reject.
    truncated = _is_open(blend) and len(blend.mesh) > 1
    within = all(errors[name][0] <= SAFETY * noise[name] for name in errors)
    if (truncated and within) or (blamed and blend.priors):
        errors, left = _errors(blend, point.networks, entangled, appeased=True)
    loosest_allowed = float(max(allowed.values()))
    worst = max(left, *(error for error, _ in errors.values()))
    outcome = job.offer(point.networks, worst, firmness=blend.firmness)
    if left > loosest_allowed or any(errors[name][0] > allowed[name] for name in errors):
        return None, fitted
    blend.noise.estimate(point, fitted)
    outcome = replace(outcome, tolerance=loosest_allowed)
    return appraise(blend, point, outcome, fitted, bool(free.numel())), fitted


def _finished(blend: Blend, point: Point, damping: Tensor) -> tuple[Point, np.ndarray, float]:
    """The fit to all readings, each field's statistical error, and the degrees of freedom."""
    job, stepper = blend.job, Stepper(restraint=damping)
    for trial in job.loop.run(gauss_newton(point, stepper, False, blend.weighed), 12):
        before, point = point, trial
        if stepper.gain < (SHARE / 5) ** 2:
            break
    assert stepper.factor is not None
    noise, squares = draws(stepper.factor, job.rng), np.zeros(len(job.scope.fields))
    for draw in noise.T:
        samples = (sampled(n, job.scope, g) for g, n in enumerate(as_networks(point, draw)))
        squares += by_field(job.scope, (shares @ values**2 for values, shares in samples))
    return point, np.sqrt(squares), degrees_of_freedom(before, noise)


def _errors(
    blend: Blend, networks: Networks, any_free: bool, appeased: bool = False
) -> tuple[dict[str, tuple[float, float]], float]:
    """The relative errors by the richer network's correction, and the residual that it leaves."""
    # Beside a prior, the slack in the equations is part of the model, and is in the error bars.
    job, firmer = blend.job, 1 if _is_open(blend) else 3
    richer = blend.copy(resolution=blend.resolution.richer, firmness=firmer * blend.firmness)
    rich = replace(richer.at(networks), appeased=appeased)
    implied = richer.implied(rich)
    rich = rich.moved(Stepper(restraint=richer.anchored(rich, any_free)[0])(rich))
    errors = relative_errors(networks, rich.networks, job.scope, implied, job.tolerance)
    return errors, misfit(rich).error
