"""Solves all pieces together, splitting those that are too coarse, until the verdict passes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from engine.geometry.mesh import Mesh
from engine.networks.batch import Networks
from engine.networks.moments import extremes
from engine.networks.outcome import Outcome
from engine.strategy.check import Checked, correct, is_free
from engine.strategy.eigen import eigen_start
from engine.strategy.events import Events
from engine.strategy.job import Job, Refusal
from engine.strategy.march import FINEST
from engine.strategy.refine import local_errors, spectra
from engine.strategy.resolution import Resolution
from engine.strategy.settle import Settled, settle
from engine.strategy.starts import starts
from engine.training.scales import EPSILON
from engine.verdict.error import compare, misfit

# The factorisation of more weights than this would outgrow a few gigabytes.
MOST_WEIGHTS = {1: 2_000_000, 2: 120_000, 3: 40_000}
MOST_WEIGHTS_IN_ONE_PIECE = 7_000
# A piece with this much error is not roughly right, and says little about where the trouble is.
UNRESOLVED = 1e-4


def couple(job: Job, start: Networks | None = None) -> Outcome:
    resolution = Resolution.suited(job.model, job.tolerance)
    mesh = resolution.mesh()
    accuracy = max(job.tolerance / (100 if job.axes == 1 else 10), FINEST)
    if start is None and job.scope.having("constant"):
        mesh, start = eigen_start(job, resolution, mesh)
    mesh, settled = _first(job, resolution, mesh, start, accuracy)
    events, rounds, least = Events(job), 0, np.inf
    while True:
        rounds += 1
        job.loop.status = f"refining: {len(mesh)} piece(s)"
        networks = settled.point.networks
        job.offer(networks)
        errors = local_errors(
            job, settled.point, mesh, resolution, yardsticks(job, settled, accuracy)
        )
        errors *= _splittable(job, mesh)
        crossings = events(networks, mesh) if rounds < 30 else ()
        if errors.max() <= accuracy and not len(crossings):
            checked = correct(job, networks, mesh, resolution)
            estimate = compare(
                networks,
                checked.corrected.networks,
                job.scope,
                checked.scales.implied,
                job.tolerance,
            )
            left = misfit(checked.corrected)
            assert checked.loosest is not None
            if is_free(job, checked.loosest):
                job.refuse_freedom(checked.loosest.sizes)
            outcome = job.offer(networks, max(estimate.error, left.error))
            errors = _unresolved_freedom(job, checked, mesh, resolution) * accuracy * (rounds < 40)
            if errors.max() <= accuracy:
                if outcome.error <= job.tolerance:
                    return outcome
                if job.axes == 1 and left.error > max(estimate.error, 1e-11):
                    job.refuse_misfit(left)
                if accuracy <= FINEST:
                    raise Refusal("sensitive", _lost_precision(estimate.culprit, outcome.error))
                scales = yardsticks(job, settled, FINEST)
                errors = local_errors(
                    job,
                    checked.corrected if job.axes == 1 else settled.point,
                    mesh,
                    resolution,
                    scales,
                )
                errors *= _splittable(job, mesh)
                accuracy = max(
                    min(accuracy, errors.max()) * max(job.tolerance / outcome.error / 3, 1e-3),
                    FINEST,
                )
        finer, resolution = _refined(job, mesh, resolution, errors, accuracy, rounds)
        if len(crossings) and errors.max() < 1e-2:
            finer = Mesh.grid([np.union1d(finer.edges[0], crossings)])
        _within_limits(job, finer, resolution, mesh, errors)
        least = min(least, settled.point.loss)
        mesh, settled = (
            finer,
            _again(job, resolution, finer, networks, accuracy, errors.max() > UNRESOLVED),
        )


def yardsticks(job: Job, settled: Settled, accuracy: float) -> np.ndarray:
    """What each field's local error is relative to: its variation, unless that is rounding."""
    low, high = extremes(settled.point.networks, job.scope)
    noise = EPSILON * np.maximum(
        np.maximum(abs(low), abs(high)), settled.scales.implied * (low * high <= 0)
    )
    return (
        np.maximum(settled.scales.typical if job.axes > 1 else high - low, 4 * noise / accuracy)
        + 1e-290
    )


def _attempts(
    job: Job, resolution: Resolution, mesh: Mesh, start: Networks | None
) -> Iterator[tuple[Mesh, Networks]]:
    if start is not None:
        yield mesh, resolution.moved(start, mesh)
    for depth in range(3 if job.axes < 3 else 1):
        for count, networks in enumerate(starts(job, resolution, mesh)):
            yield mesh, networks
            if (
                (depth or job.axes > 1)
                and count
                or job.model.guesses.keys() >= set(job.scope.having("solved"))
            ):
                break
        for _ in range(3 if job.axes == 1 else 1):
            mesh = resolution.pruned(mesh.split(np.ones((len(mesh), job.axes), bool)))


def _first(
    job: Job, resolution: Resolution, mesh: Mesh, start: Networks | None, accuracy: float
) -> tuple[Mesh, Settled]:
    """The first start, on ever finer meshes, from which the problem can be solved."""
    failed: list[tuple[Mesh, Settled]] = []
    for own, networks in _attempts(job, resolution, mesh, start):
        job.offer(networks)
        objective = job.collocation.objective(networks, own, resolution.rule)
        settled = settle(job, objective, networks, accuracy / 100, patient=True)
        stuck = job.axes == 1 and not objective.linear and settled.point.loss > 1e-12
        if settled.converged and not stuck and _within_bounds(job, settled):
            return own, settled
        failed.append((own, settled))
    own, settled = min(failed, key=lambda attempt: attempt[1].point.loss)
    if settled.converged and settled.point.loss < 1e-6 and _within_bounds(job, settled):
        return own, settled
    job.offer(settled.point.networks)
    raise _no_solution(job, settled)


def _again(
    job: Job, resolution: Resolution, mesh: Mesh, networks: Networks, accuracy: float, rough: bool
) -> Settled:
    """Solve on a finer mesh. A badly resolved solution may be a worse start than none."""
    moved = resolution.moved(networks, mesh)
    objective = job.collocation.objective(moved, mesh, resolution.rule)
    settled = settle(job, objective, moved, accuracy / 100, patient=True)
    if not settled.converged and rough:
        fresh = settle(
            job, objective, next(starts(job, resolution, mesh)), accuracy / 100, patient=True
        )
        settled = fresh if fresh.converged else settled
    if not np.isfinite(settled.point.loss) or (not settled.converged and not rough):
        raise _no_solution(job, settled)
    return settled


def _within_bounds(job: Job, settled: Settled) -> bool:
    low, high = extremes(settled.point.networks, job.scope)
    slack = UNRESOLVED * (high - low)
    bounds = [f.bounds if f.role == "solved" else (-np.inf, np.inf) for f in job.scope.fields]
    return all(a - s <= lo and hi <= b + s for (a, b), lo, hi, s in zip(bounds, low, high, slack))


def _no_solution(job: Job, settled: Settled) -> Refusal:
    if fault := settled.point.fault():
        return Refusal(
            "diverged",
            f"{fault}. A root, power or logarithm is outside its range, or a denominator is zero. "
            "Give a start inside the range with parameters={u: Unknown(guess=...)}.",
        )
    left = misfit(settled.point)
    where = "" if left.point is None else f", most at {job.model.region.describe(left.point)}"
    found = (
        f"{left.culprit} stays off by {left.error:.1e} of its size{where}"
        if _within_bounds(job, settled)
        else "the only one reached leaves the bounds"
    )
    return Refusal(
        "stalled",
        f"No solution was found: {found}. There may be none, or conditions may contradict each "
        "other. If there is one, give a rough guess with parameters={u: Unknown(guess=...)}.",
    )


def _splittable(job: Job, mesh: Mesh) -> np.ndarray:
    return mesh.widths > np.maximum(
        1e3 * np.spacing(abs(mesh.cells).max(axis=2)), 1e-30 * job.model.region.spans
    )


def _unresolved_freedom(
    job: Job, checked: Checked, mesh: Mesh, resolution: Resolution
) -> np.ndarray:
    """Above 1 where a piece is too coarse to show whether the loosest change is in fact free."""
    assert checked.loosest is not None
    if job.axes > 1:
        return np.zeros((len(mesh), job.axes))
    amplification, networks, sizes = checked.loosest
    spectrum = spectra(job, networks, mesh, checked.scales.typical * sizes.max(), 0)
    return (
        spectrum[:, resolution.tail, None]
        / (1e-2 if amplification < 1e5 else 1e-7)
        * _splittable(job, mesh)
    )


def _refined(
    job: Job, mesh: Mesh, resolution: Resolution, errors: np.ndarray, accuracy: float, rounds: int
) -> tuple[Mesh, Resolution]:
    if job.axes > 3:  # halving every axis is beyond reach; the degree rises instead
        return mesh, replace(resolution, degree=resolution.degree + (1 if job.axes > 5 else 2))
    finer = mesh.split(errors > max(accuracy, (1e-3 if job.axes == 1 else 0.02) * errors.max()))
    if job.axes == 1 and rounds == 4 and errors.max() > UNRESOLVED:
        # A very thin layer spoils every piece alike until it is resolved. Most lie at an end.
        low, high = job.model.region.box[0]
        steps = (high - low) / 4.0 ** np.arange(3, 19)
        steps = steps[steps > 1e4 * np.spacing(max(abs(low), abs(high)))]
        finer = Mesh.grid([np.union1d(finer.edges[0], [*(low + steps), *(high - steps)])])
    return resolution.pruned(finer), resolution


def _within_limits(
    job: Job, finer: Mesh, resolution: Resolution, mesh: Mesh, errors: np.ndarray
) -> None:
    features = len(resolution.richer.features(job.axes))
    weights = len(finer) * features * len(job.scope.having("solved", "flux"))
    if weights > MOST_WEIGHTS.get(job.axes, MOST_WEIGHTS_IN_ONE_PIECE):
        worst = mesh.cells[errors.max(axis=1).argmax()].mean(axis=1)
        raise Refusal(
            "stalled",
            f"The solution needs more than {weights:,} weights, which is past the limit. It is "
            f"hardest near {job.model.region.describe(worst)}: look there for a singularity, a "
            "jump, or conditions that disagree. Otherwise loosen the tolerance.",
        )


def _lost_precision(culprit: str, error: float) -> str:
    return (
        f"Rounding alone leaves {culprit} with a relative error of {error:.1e}: the problem is "
        "nearly singular, or the tolerance is below what float64 can hold. Loosen the tolerance, "
        "or move the conditions to where the solution is large."
    )
