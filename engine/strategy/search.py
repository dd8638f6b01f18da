"""Finds the basin of the best fit, from a poor guess or none.

The network first follows the readings, so the constants meet the measured behaviour, not the one
that their guesses imply. The equations are then made firmer, step by step, until they hold.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
import sympy as sp

from engine.compiler.nodes import Probe
from engine.networks.batch import Networks
from engine.strategy.blend import Blend
from engine.strategy.earlier import adopted
from engine.strategy.job import Refusal
from engine.strategy.matching import all_observed, descend, matched, observed, smoothed, strain
from engine.strategy.noise import data_parts
from engine.strategy.refine import local_errors, refined, splittable
from engine.strategy.starts import HELD, LEVELS, constants_of, guessed, with_constants
from engine.training.objective import Point
from engine.training.steps import Stepper
from engine.verdict.error import misfit
from engine.verdict.goodness import along, judge

FIRMNESS = (0.3, 3.0, 30.0, 1e3, 3e4, 1e6)
RANDOM_STARTS = 12
SCANNED = 400
# Pieces are resolved to this while searching.
ROUGH = 1e-4
# Two starts have found the same fit if their log-likelihoods differ by less than this a reading.
SAME = 2e-3


class Candidate(NamedTuple):
    surprise: float  # -2 log-likelihood, but for a constant
    plausible: bool  # whether its misfits pass for noise
    convincing: bool  # whether they are as small as the noise, so that no fit can be much better
    blend: Blend
    networks: Networks


class Start(NamedTuple):
    networks: Networks
    #: Match the constants to the readings; ease everything in; solve first, at these constants; or
    #: go on from what is already nearly a fit.
    manner: Literal["match", "ease", "shoot", "resume"]
    keep_signs: bool


def search(blend: Blend) -> Candidate:
    job, found, fault = blend.job, list[Candidate](), None
    count = sum(len(term.readings.values) for term in job.model.terms if term.readings)
    for number, start in enumerate(_starts(blend), 1):
        job.loop.status = f"searching for the best fit, start {number}"
        own = blend.copy(keep_signs=start.keep_signs, mesh=blend.resolution.mesh_of(start.networks))
        try:
            point = (
                matched(own, start.networks) if start.manner == "match" else own.at(start.networks)
            )
            fault = fault or point.fault()
            if np.isfinite(point.loss):
                found.append(_firmed(own, point, start.manner))
        except Refusal:  # this start led where no pieces can follow
            continue
        found.sort(key=lambda candidate: candidate.surprise)
        if found:
            job.offer(found[0].networks)
            agreed = sum(c.surprise - found[0].surprise < SAME * count for c in found)
            enough = (2, 3) if found[0].plausible else (3, 7)
            settled = job.memo.get("searched") and np.isfinite(found[0].surprise)
            if settled or found[0].convincing or (agreed >= enough[0] and number >= enough[1]):
                break
    if not found or not np.isfinite(found[0].surprise):
        raise Refusal(
            "diverged" if fault and not found else "stalled",
            f"No fit was found{f': {fault}' if fault else ' that satisfies the equations'}. Give "
            "the unknowns rough guesses or bounds, and check the conditions.",
        )
    return found[0]


def _starts(blend: Blend) -> Iterator[Start]:
    job = blend.job
    if earlier := adopted(job, blend.resolution, blend.mesh):
        yield Start(earlier, "resume", False)
    every = (
        smoothed(blend.copy(), guessed(job, blend.resolution, blend.mesh, level)).networks
        for level in LEVELS
    )
    valid = (networks for networks in every if np.isfinite(blend.copy().at(networks).loss))
    smooth: list[Networks] = [next(valid, guessed(job, blend.resolution, blend.mesh))]
    yield Start(smooth[0], "match", True)
    yield Start(smooth[0], "ease", False)
    yield from (Start(networks, "match", False) for networks in _tuned(blend.copy(), smooth[0]))
    yield Start(smooth[0], "shoot", True)
    for other in () if all_observed(blend) else islice(valid, 1):
        smooth.append(other)
        yield Start(other, "match", True)
    constants = job.scope.having("constant")
    for number in range(RANDOM_STARTS if constants else 0):
        networks = smooth[number % len(smooth)]
        guesses = constants_of(job, networks)
        decades = (-1) ** number * (1 + number // 2 % 2) + job.rng.normal(
            0, 0.1 * number, len(guesses)
        )
        values = np.where(guesses == 0, 1, guesses) * 10**decades
        manner = ("match", "match", "shoot")[number % 3]
        yield Start(with_constants(job, networks, values), manner, number % 4 < 3)  # type: ignore[arg-type]


def _tuned(blend: Blend, networks: Networks) -> Iterator[Networks]:
    """A frequency in the equations has a false optimum at every beat, so each is scanned."""
    job, constants = blend.job, blend.job.scope.having("constant")
    waves = {
        w for term in job.model.terms for e in term.expressions for w in e.atoms(sp.sin, sp.cos)
    }
    inside = {p.field for w in waves for p in w.atoms(Probe) if w.has(job.scope.coordinates[0])}
    for k in (k for k, index in enumerate(constants) if index in inside):
        point, guesses = blend.at(networks), constants_of(job, networks)
        held = observed(blend) + (np.arange(len(job.scope.fields)) == constants[k])
        stepper = Stepper(
            restraint=blend.restraint(point) + HELD * point.column_norms * point.by_weight(held)
        )

        def attempt(
            factor: float,
            k: int = k,
            point: Point = point,
            stepper: Stepper = stepper,
            guesses: np.ndarray = guesses,
        ) -> Point:
            values = guesses * np.where(np.arange(len(guesses)) == k, factor, 1)
            trial = point.objective.at(with_constants(job, point.networks, values))
            return trial.moved(stepper(trial)) if np.isfinite(trial.loss) else trial

        yield min(map(attempt, np.geomspace(1e-2, 1e2, SCANNED)), key=lambda p: p.loss).networks


def _firmed(blend: Blend, point: Point, manner: str) -> Candidate:
    job = blend.job
    if manner == "shoot":
        blend.firmness = FIRMNESS[3]
        constant = np.array([1.0 * (not field.axes) for field in job.scope.fields])
        point = descend(blend, blend.weighed(point), 20, point.by_weight(constant))
    for firmness in FIRMNESS[{"match": 0, "ease": 1}.get(manner, 2) :]:
        # A fit that still strains the equations may be living off their slack.
        if firmness > FIRMNESS[3] and strain(point) < 1e-3 * point.loss:
            break
        blend.firmness = firmness
        point = descend(blend, blend.weighed(point), 30 if manner == "shoot" else 10)
        for _round in range(12 if blend.firmness > 10 else 0):
            errors = local_errors(job, point, blend.mesh, blend.resolution, blend.scales.typical)
            errors *= splittable(job, blend.mesh)
            if errors.max() <= ROUGH:
                break
            if len(blend.mesh) > 20 * len(job.model.cuts[0]) + 50 * max(
                g.runs for g in blend.noise.glances.values()
            ):
                raise Refusal("stalled", "This start needs far more pieces than the readings do.")
            blend.mesh, _ = refined(job, blend.mesh, blend.resolution, errors, ROUGH)
            point = descend(blend, blend.at(point.networks), 10)
        if blend.firmness > 1:
            blend.noise.trimming = True
            blend.choose_priors(point)
    return _appraised(blend, point)


def _appraised(blend: Blend, point: Point) -> Candidate:
    surprise, plausible, convincing = 0.0, True, True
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
        plausible &= fit.correlation * len(misfits) ** 0.5 < 2 and (fit.consistent or not known)
        # Few readings give no noise level of their own to be convinced by.
        convincing &= fit.consistent and (known or len(misfits) >= 20)
    broken = not (misfit(point).error < 1e-2 and strain(point) < 0.1 * point.loss + 1)
    return Candidate(
        np.inf if broken else surprise,
        plausible and not broken,
        convincing and not broken,
        blend,
        point.networks,
    )
