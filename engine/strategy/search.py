"""Finds the basin of the best fit, from a poor guess or none.

The network first follows the readings, so the constants meet the measured behaviour, not the one
that their guesses imply. The equations are then made firmer, step by step, until they hold.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from engine.networks.base import host, placed
from engine.networks.batch import Networks
from engine.strategy.blend import Blend
from engine.strategy.job import Refusal
from engine.strategy.noise import data_parts
from engine.strategy.prior import likeliest
from engine.strategy.refine import local_errors, refined, splittable
from engine.strategy.starts import HELD, LEVELS, guessed, roughness
from engine.training.objective import Point
from engine.training.optimizers import gauss_newton, levenberg_marquardt
from engine.training.steps import Stepper
from engine.verdict.error import misfit
from engine.verdict.goodness import along, judge

FIRMNESS = (0.3, 3.0, 30.0, 1000.0)
MOST_STARTS = 12
# Steps are damped by this share of the readings' strength, so that free directions stay put.
RESTRAINT = 1e-4
# Pieces are resolved to this while searching.
ROUGH = 1e-4
# Two starts have found the same fit if their log-likelihoods differ by less than this a reading.
SAME = 2e-3


class Candidate(NamedTuple):
    surprise: float  # -2 log-likelihood, but for a constant
    convincing: bool  # whether it leaves only noise, so that no other can be much better
    blend: Blend
    networks: Networks


def search(blend: Blend) -> Candidate:
    job, found, fault = blend.job, list[Candidate](), None
    count = sum(len(term.readings.values) for term in job.model.terms if term.readings)
    for number, (start, matching, first) in enumerate(_starts(blend)):
        job.loop.status = f"searching for the best fit, start {number + 1}"
        own = blend.copy()
        try:
            point = _matched(own, start) if matching else own.at(start)
            fault = fault or point.fault()
            if np.isfinite(point.loss):
                found.append(_firmed(own, point, first))
        except Refusal:  # this start led where no pieces can follow
            continue
        found.sort(key=lambda candidate: candidate.surprise)
        if found:
            job.offer(found[0].networks)
            agreed = sum(c.surprise - found[0].surprise < SAME * count for c in found)
            if found[0].convincing or agreed >= 3 or (agreed == 2 and number >= 3):
                break
    if not found or not np.isfinite(found[0].surprise):
        raise Refusal(
            "diverged" if fault and not found else "stalled",
            f"No fit was found{f': {fault}' if fault else ' that satisfies the equations'}. Give "
            "the unknowns rough guesses or bounds, and check the conditions.",
        )
    return found[0]


def _starts(blend: Blend) -> Iterator[tuple[Networks, bool, int]]:
    """Networks, whether to match the constants to them first, and the firmness to begin with."""
    job, smooth = blend.job, []
    for level in LEVELS:
        point = _smoothed(blend.copy(), guessed(job, blend.resolution, blend.mesh, level))
        if np.isfinite(blend.copy().at(point.networks).loss) or level == LEVELS[-1]:
            smooth.append(point.networks)
            yield smooth[-1], True, 0
            if len(smooth) == 1:
                yield smooth[0], False, 1
            if len(smooth) == 2 or _all_observed(blend):
                break
    group = point.objective.constants
    for number in range(MOST_STARTS - 3):
        networks = list(smooth[number % len(smooth)])
        if group is not None:
            guesses = host(networks[group].weights)
            low, high = np.array([job.scope.fields[k].bounds for k in job.scope.groups[group]]).T[
                :, None, :, None
            ]
            factors = 10 ** (
                (-1) ** number * (1 + number // 2 % 2)
                + job.rng.normal(0, 0.15 * number, guesses.shape)
            )
            values = np.where(guesses == 0, 1, guesses) * factors
            values = np.where(
                (low < values) & (values < high), values, (guesses + values.clip(low, high)) / 2
            )
            networks[group] = replace(networks[group], weights=placed(values, job.like))  # type: ignore[type-var]
        elif number > 1:
            return
        yield networks, number % 3 != 2, number % 2


def _observed(blend: Blend) -> np.ndarray:
    """Which fields the readings show directly."""
    scope, seen = blend.job.scope, np.zeros(len(blend.job.scope.fields))
    for term in blend.job.model.of_kind("data"):
        probes = [probe for probe in term.probes if scope.fields[probe.field].role != "constant"]
        if len(term.probes) == 1 and probes and not any(probes[0].orders):
            seen[probes[0].field] = 1
    return seen


def _all_observed(blend: Blend) -> bool:
    return bool(_observed(blend)[blend.job.scope.having("solved")].all())


def _smoothed(blend: Blend, networks: Networks) -> Point:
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
            if _observed(blend)[probe.field]:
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
    return best


def _matched(blend: Blend, networks: Networks) -> Point:
    """With the observed functions held, fit the constants and the hidden ones to the equations."""
    point = blend.at(networks)
    held = point.by_weight(_observed(blend))
    for _ in range(3):
        point, before = _descend(blend, point, 15, held), point
        if not point.loss < before.loss / 10:
            break
        point = blend.weighed(point)
    return point


def _descend(blend: Blend, point: Point, steps: int, held: object = 0.0) -> Point:
    """Gauss-Newton while it makes good progress; Levenberg-Marquardt where it does not."""
    if not np.isfinite(point.loss):
        return point
    damping = RESTRAINT * blend.strength / blend.units(point) + HELD * point.column_norms * held  # type: ignore[operator]
    stepper = Stepper(reach=0.9, restraint=damping)
    for trial in blend.job.loop.run(gauss_newton(point, stepper), steps):
        before, point = point, trial
        if stepper.last is not None and stepper.gain < 0.02 * before.loss:
            return point
        if stepper.last is None and point.loss > 0.7 * before.loss:
            break
    for trial in blend.job.loop.run(
        levenberg_marquardt(point, stepper, 1e-2 / max(blend.firmness, 1)), 2 * steps
    ):
        before, point = point, trial
        if point.loss > 0.995 * before.loss:
            break
    return point


def _firmed(blend: Blend, point: Point, first: int) -> Candidate:
    job = blend.job
    for blend.firmness in FIRMNESS[first:]:  # noqa: B020
        point = _descend(blend, blend.weighed(point), 10)
        for rounds in range(12 if blend.firmness > 10 else 0):
            errors = local_errors(job, point, blend.mesh, blend.resolution, blend.scales.typical)
            errors *= splittable(job, blend.mesh)
            if errors.max() <= ROUGH:
                break
            if len(blend.mesh) > 20 * len(job.model.cuts[0]) + 50 * max(
                g.runs for g in blend.noise.glances.values()
            ):
                raise Refusal("stalled", "")
            blend.mesh, _ = refined(job, blend.mesh, blend.resolution, errors, ROUGH, -rounds)
            point = _descend(blend, blend.at(point.networks), 10)
        if blend.firmness > 1:
            blend.noise.trimming = True
            for group in point.objective.priors:
                damping = RESTRAINT * blend.strength / blend.units(point)
                start = blend.prior(group)
                blend.priors[group] = likeliest(point, group, start, damping)
    return _appraised(blend, point)


def _appraised(blend: Blend, point: Point) -> Candidate:
    surprise, convincing = 0.0, True
    for part, readings, values in data_parts(point):
        name = part.terms[0].name
        misfits = part.batch.unsorted(values)[order := along(readings.points)]
        sigma = blend.noise.sigma(name, readings)[order]
        squares = (misfits / sigma) ** 2
        squares = (
            np.minimum(squares, 16 * max(1, np.median(squares))) if readings.robust else squares
        )
        known = readings.sigma is not None
        surprise += squares.sum() if known else len(squares) * np.log(squares.mean() + 1e-4)
        fit = judge(misfits, sigma, len(misfits), 0, readings.robust, squares.mean() < 1e-2)
        # Few readings give no noise level of their own to be convinced by.
        convincing &= fit.consistent and (known or len(misfits) >= 20)
    broken = not misfit(point).error < 1e-2
    return Candidate(
        np.inf if broken else surprise, convincing and not broken, blend, point.networks
    )
