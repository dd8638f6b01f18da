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
from engine.strategy.matching import all_observed, descend, matched, smoothed
from engine.strategy.noise import data_parts
from engine.strategy.refine import local_errors, refined, splittable
from engine.strategy.starts import LEVELS, guessed
from engine.training.objective import Point
from engine.verdict.error import misfit
from engine.verdict.goodness import along, judge

FIRMNESS = (0.3, 3.0, 30.0, 1000.0)
MOST_STARTS = 12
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
        own = blend.copy(keep_signs=number % 2 == 0)
        try:
            point = matched(own, start) if matching else own.at(start)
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
        point = smoothed(blend.copy(), guessed(job, blend.resolution, blend.mesh, level))
        if np.isfinite(blend.copy().at(point.networks).loss) or level == LEVELS[-1]:
            smooth.append(point.networks)
            yield smooth[-1], True, 0
            if len(smooth) == 1:
                yield smooth[0], False, 1
            if len(smooth) == 2 or all_observed(blend):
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


def _firmed(blend: Blend, point: Point, first: int) -> Candidate:
    job = blend.job
    for firmness in FIRMNESS[first:]:
        blend.firmness = firmness
        point = descend(blend, blend.weighed(point), 10)
        for _round in range(12 if blend.firmness > 10 else 0):
            errors = local_errors(job, point, blend.mesh, blend.resolution, blend.scales.typical)
            errors *= splittable(job, blend.mesh)
            if errors.max() <= ROUGH:
                break
            if len(blend.mesh) > 20 * len(job.model.cuts[0]) + 50 * max(
                g.runs for g in blend.noise.glances.values()
            ):
                raise Refusal("stalled", "")
            blend.mesh, _ = refined(job, blend.mesh, blend.resolution, errors, ROUGH)
            point = descend(blend, blend.at(point.networks), 10)
        if blend.firmness > 1:
            blend.noise.trimming = True
            blend.choose_priors(point)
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
