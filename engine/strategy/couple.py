"""Solves all pieces together, splitting those that are too coarse, until the verdict passes."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from engine.geometry.mesh import Mesh
from engine.networks.batch import Networks
from engine.networks.outcome import Outcome
from engine.strategy.check import Checked, correct, is_free
from engine.strategy.continuation import approach
from engine.strategy.earlier import adopted
from engine.strategy.eigen import eigen_start
from engine.strategy.events import Events
from engine.strategy.job import Job, Refusal
from engine.strategy.refine import (
    FINEST,
    local_errors,
    refined,
    spectra,
    splittable,
    yardsticks,
)
from engine.strategy.resolution import Resolution
from engine.strategy.settle import CHATTER, Settled, settle
from engine.strategy.starts import starts
from engine.verdict.error import compare, misfit

# A switching solution gets a cut at its events for this many rounds.
EVENT_ROUNDS = 30
# Pieces are halved at most this often for the sole sake of the test of uniqueness.
FREEDOM_ROUNDS = 8
# Over an area, a verdict is also taken whenever the weights have tripled from this many, so that
# a run cut short has an estimate.
FIRST_VERDICT = 1500
# On a line, residuals vanish at a solution. Above this loss, training has found something else.
LOCAL_MINIMUM = 1e-12


class NoSolution(Refusal):
    """Training did not settle; another start might."""


def couple(job: Job) -> Outcome:
    """From an earlier solution or the natural start; then by continuation, and on finer meshes."""
    resolution = Resolution.suited(job.model, job.tolerance)
    failures = []
    for networks in _starts(job, resolution):
        try:
            return _refine(job, networks)
        except NoSolution as failure:
            failures.append(failure)
    raise next((failure for failure in failures if failure.reason == "stalled"), failures[0])


def _starts(job: Job, resolution: Resolution) -> Iterator[Networks | None]:
    if earlier := adopted(job, resolution):
        yield earlier
    yield eigen_start(job, resolution, resolution.mesh()) if job.scope.having("constant") else None
    guessed = job.model.guesses.keys() & set(job.scope.having("solved"))
    if not guessed and (approached := approach(job, _refine)):
        yield approached
    mesh = resolution.mesh()
    if not guessed:
        yield from islice(starts(job, resolution, mesh), 1, None if job.axes == 1 else 2)
    for _ in range({1: 2, 2: 1}.get(job.axes, 0)):
        for _ in range(3 if job.axes == 1 else 1):
            mesh = resolution.pruned(mesh.split(np.ones((len(mesh), job.axes), bool)))
        yield next(starts(job, resolution, mesh))


def _refine(job: Job, start: Networks | None) -> Outcome:
    resolution = Resolution.suited(job.model, job.tolerance)
    if start is not None and job.axes > 3:  # there, refining has raised the degree
        resolution = resolution.holding(start)
    mesh = resolution.mesh() if start is None else resolution.mesh_of(start)
    networks = next(starts(job, resolution, mesh)) if start is None else start
    accuracy = max(job.tolerance / (20 if job.axes == 1 else 1), FINEST)
    events, rounds, searches, judged = Events(job), 0, 0, FIRST_VERDICT
    job.offer(networks)
    while True:
        rounds += 1
        job.loop.status = f"refining {len(mesh)} piece(s)"
        settled = _settled(job, resolution, mesh, networks, accuracy)
        networks = settled.point.networks
        job.offer(networks)
        scales = yardsticks(job, networks, settled.scales, accuracy)
        errors = local_errors(job, settled.point, mesh, resolution, scales) * splittable(job, mesh)
        crossings = events(networks, mesh) if rounds < EVENT_ROUNDS and errors.max() < 1e-2 else ()
        weights = sum(settled.point.objective.lengths)
        due = job.axes > 1 and (rounds == 1 or weights > 3 * judged)
        if (errors.max() <= accuracy and not len(crossings)) or due:
            checked = correct(job, networks, mesh, resolution)
            outcome = _verdict(job, settled, checked, errors.max())
            searches, judged = searches + 1, max(judged, weights)
            hidden = _hidden_freedom(job, checked, mesh, resolution)
            if hidden.max() > 1 and searches <= FREEDOM_ROUNDS:
                errors = accuracy * hidden
            elif outcome.error <= job.tolerance:
                return outcome
            elif accuracy <= FINEST and errors.max() <= accuracy:
                raise Refusal("sensitive", _LOST_PRECISION)
            else:
                if job.axes == 1:
                    scales = yardsticks(job, networks, settled.scales, FINEST)
                    errors = local_errors(job, checked.corrected, mesh, resolution, scales)
                    errors *= splittable(job, mesh)
                # The verdict shows how these local errors translate into the error overall.
                # In many dimensions a degree too many costs more than a verdict too early.
                tighter = job.tolerance / outcome.error / (2 if job.axes <= 3 else 1.05)
                accuracy = max(
                    errors.max() * (max(tighter, 1e-3) if job.axes == 1 else tighter), FINEST
                )
            del checked
        del settled
        if len(crossings):
            mesh = events.recut(mesh, np.asarray(crossings))
        else:
            mesh, resolution = refined(job, mesh, resolution, errors, accuracy, rounds)


def _settled(
    job: Job, resolution: Resolution, mesh: Mesh, start: Networks, accuracy: float
) -> Settled:
    networks = resolution.moved(start, mesh)
    objective = job.collocation.objective(networks, mesh, resolution.rule)
    settled = settle(job, objective, networks, accuracy, patient=True)
    loss = settled.point.loss
    stuck = job.axes == 1 and not objective.linear and loss > LOCAL_MINIMUM
    nearly = bool(job.model.switches) and loss < CHATTER
    coarse = job.axes > 1 and len(mesh) == 1 and loss < np.inf  # it may only lack pieces
    if (settled.converged and not stuck) or nearly or coarse:
        return settled
    job.offer(settled.point.networks if np.isfinite(loss) else networks)
    if fault := settled.point.fault():
        raise NoSolution(
            "diverged",
            f"{fault}. A root, power or logarithm is outside its range, or a denominator is zero. "
            "Give a start inside the range with parameters={u: Unknown(guess=...)}.",
        )
    left = misfit(settled.point)
    where = "" if left.point is None else f", most at {job.model.region.describe(left.point)}"
    raise NoSolution(
        "stalled",
        f"No solution was found: {left.culprit} stays off by {left.error:.1e} of its size{where}. "
        "There may be none, or conditions may contradict each other. If there is one, give a rough "
        "guess with parameters={u: Unknown(guess=...)}.",
    )


def _verdict(job: Job, settled: Settled, checked: Checked, coarseness: float) -> Outcome:
    networks = settled.point.networks
    assert checked.loosest is not None
    if is_free(job, checked.loosest):
        job.refuse_freedom(checked.loosest.sizes)
    if name := job.out_of_bounds(networks):
        raise NoSolution(
            "stalled",
            f"The only solution found takes {name} out of its bounds. Give a guess within them.",
        )
    corrected = checked.corrected
    error = compare(
        networks, corrected.networks, job.scope, checked.scales.implied, job.tolerance
    ).error
    left = misfit(corrected)
    outcome = job.offer(networks, max(error, left.error))
    if job.axes == 1 and left.error > max(error, job.tolerance, 1e3 * coarseness, 1e-11):
        job.refuse_misfit(left)
    return outcome


def _hidden_freedom(job: Job, checked: Checked, mesh: Mesh, resolution: Resolution) -> np.ndarray:
    """Above 1 where a piece is too coarse to show whether the loosest change is in fact free.

    Only derivatives make that change smooth, so without them there is nothing to resolve.
    """
    assert checked.loosest is not None
    if job.axes > 1 or not job.model.orders[job.scope.having("solved")].all():
        return np.zeros((len(mesh), job.axes))
    amplification, networks, sizes = checked.loosest
    spectrum = spectra(job, networks, mesh, checked.scales.typical * sizes.max(), 0)
    wanted = 1e-2 if amplification < 1e5 else 1e-7
    return spectrum[:, resolution.tail, None] / wanted * splittable(job, mesh)


_LOST_PRECISION = (
    "Rounding alone keeps the error above the tolerance: the problem is nearly singular, or the "
    "tolerance is below what float64 can hold. Loosen the tolerance, or move the conditions to "
    "where the solution is large."
)
