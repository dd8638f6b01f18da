"""Finds the pieces that are too coarse, and along which axis."""

from collections import Counter
from dataclasses import replace
from math import prod

import numpy as np

from engine.errors import TooLarge
from engine.geometry.mesh import Mesh
from engine.networks.base import host
from engine.networks.batch import Networks
from engine.networks.memory import capacity
from engine.networks.moments import extremes
from engine.networks.pieces import Pieces
from engine.strategy.job import Job, Refusal
from engine.strategy.resolution import Resolution
from engine.training.objective import Point
from engine.training.scales import EPSILON, UNDERFLOW, Scales

# Pieces cannot be asked for less error than this: their weights are rounded too.
FINEST = 2e-15
# A piece with this much error is not roughly right, and says little about where the trouble is.
UNRESOLVED = 1e-4
# Pieces × (weights a piece)², by coordinates: the factorisation then stays within about 3 GB.
MOST_ENTRIES = {1: 6e7, 2: 2.5e7, 3: 4e7}
# The weights of one piece: its factorisation then takes about 3 GB.
MOST_WIDTH = 10_000
# A spectrum that falls by less than this over its upper half has reached rounding, or noise.
PLATEAU = 30
HIGHEST_PLATEAU = 1e-7
# Such a plateau is accepted up to this multiple of the wanted accuracy; the verdict measures it.
PLATEAU_ALLOWANCE = 1e3


def spectra(job: Job, networks: Networks, mesh: Mesh, scales: np.ndarray, axis: int) -> np.ndarray:
    """[cell, degree]: the largest relative weight from each degree on, over the solved fields."""
    found = []
    for group, (network, fields) in enumerate(zip(networks, job.scope.groups)):
        leader = job.scope.leader(group)
        if axis in leader.axes and leader.role != "inferred":
            assert isinstance(network, Pieces)
            own = (network.spectrum(leader.axes.index(axis)) / scales[fields, None]).max(axis=1)
            if network.mesh is not mesh:
                own = own[network.mesh.locate(mesh.cells[:, leader.axes].mean(axis=2))]
            found.append(own)
    length = min((own.shape[1] for own in found), default=0)
    return (
        np.max([own[:, :length] for own in found], axis=0) if found else np.zeros((len(mesh), 99))
    )


def tails(spectrum: np.ndarray, resolution: Resolution) -> np.ndarray:
    if resolution.axes > 1:
        return spectrum[:, -2]
    tail = spectrum[:, resolution.tail]
    flat = (spectrum[:, resolution.tail // 2] < PLATEAU * tail) & (tail < HIGHEST_PLATEAU)
    return np.where(flat, tail / PLATEAU_ALLOWANCE, tail)


def local_errors(
    job: Job, point: Point, mesh: Mesh, resolution: Resolution, scales: np.ndarray
) -> np.ndarray:
    """[cell, axis]: about what each piece adds to the relative error, and which axis is to blame.

    On a line the residual vanishes at the points, and the last weights tell. Over an area least
    squares leaves a residual, and they only apportion it.
    """
    by_axis = [spectra(job, point.networks, mesh, scales, axis) for axis in range(job.axes)]
    found = np.stack([tails(spectrum, resolution) for spectrum in by_axis], axis=1)
    if job.axes == 1:
        return found
    squares = np.zeros(len(mesh))
    for part, residual in zip(point.objective.parts, point.residuals):
        if part.kind != "data":
            rows = host(residual).reshape(*part.shares.shape, -1) / part.strength
            squares += np.bincount(
                part.cells[part.batch.take].ravel(), (rows**2).sum(axis=2).ravel(), len(mesh)
            )
    share = mesh.volumes / job.model.region.spans.prod()
    blame = (found + 1e-300) / (found + 1e-300).max(axis=1, keepdims=True)
    return (np.sqrt(squares) * share**0.4)[:, None] * blame


def yardsticks(job: Job, networks: Networks, scales: Scales, accuracy: float) -> np.ndarray:
    """What each field's local error is relative to: its variation, unless that is rounding."""
    if job.axes > 1:
        return scales.typical
    low, high = extremes(networks, job.scope)
    size = np.maximum(abs(low), abs(high))
    return above_rounding(high - low, size, scales.implied * (low * high <= 0), accuracy)


def above_rounding(
    wanted: np.ndarray, size: np.ndarray, implied: np.ndarray, accuracy: float
) -> np.ndarray:
    return np.maximum(wanted, 4 * EPSILON * np.maximum(size, implied) / accuracy) + UNDERFLOW


def splittable(job: Job, mesh: Mesh) -> np.ndarray:
    rounding = np.spacing(abs(mesh.cells).max(axis=2))
    return mesh.widths > np.maximum(1e3 * rounding, 1e-30 * job.model.region.spans)


def refined(
    job: Job,
    mesh: Mesh,
    resolution: Resolution,
    errors: np.ndarray,
    accuracy: float,
    rounds: int = 0,
) -> tuple[Mesh, Resolution]:
    """Halve the worst pieces. In many dimensions that is beyond reach, and the degree rises."""
    worst = mesh.cells[errors.max(axis=1).argmax()].mean(axis=1)
    if job.axes > 3:
        resolution = replace(resolution, degree=resolution.degree + 1)
    else:
        mesh = resolution.pruned(
            mesh.split(errors > max(accuracy, (1e-3 if job.axes == 1 else 0.05) * errors.max()))
        )
    if job.axes == 1 and rounds == 4 and errors.max() > UNRESOLVED:
        # A very thin layer spoils every piece alike until it is resolved. Most lie at an end.
        low, high = job.model.region.box[0]
        steps = (high - low) / 4.0 ** np.arange(3, 19)
        steps = steps[steps > 1e4 * np.spacing(max(abs(low), abs(high)))]
        mesh = Mesh.grid([np.union1d(mesh.edges[0], [*(low + steps), *(high - steps)])])
    check_size(job, mesh, resolution, worst)
    return mesh, resolution


def check_first_size(job: Job, resolution: Resolution, marched: int | None) -> None:
    """Refuses, before anything is allocated, what could not be held even on the fewest pieces."""
    if (width := _width(job, resolution)) > (most := int(MOST_WIDTH * capacity(job.like) ** 0.5)):
        raise TooLarge(
            f"Each piece would have {width:,} weights, above the limit of {most:,}. Use fewer "
            "functions or coordinates."
        )
    counts = [len(cuts) - 1 for cuts in job.model.cuts]
    if marched is not None:  # along that axis, one window is held at a time
        counts[marched] = 1
    if prod(counts) > 1 and not _fits(job, prod(counts), resolution):
        raise TooLarge(
            f"The jumps and knots in the equations make {prod(counts):,} pieces, more than can be "
            "solved together. Thin any Table, or use a smooth function in its place."
        )


def check_size(job: Job, mesh: Mesh, resolution: Resolution, worst: np.ndarray) -> None:
    bundles = job.collocation.bundles
    coupled = any(bundle.plan.integrals for bundle in bundles if bundle.terms[0].axes)
    if not _fits(job, 10 * len(mesh) ** 2 if coupled else len(mesh), resolution):
        raise Refusal(
            "stalled",
            f"The solution needs more than {len(mesh) * _width(job, resolution):,} weights, which "
            f"is past the limit. It is hardest near {job.model.region.describe(worst)}: look there "
            "for a singularity, a jump, or conditions that disagree. Otherwise loosen the "
            "tolerance.",
        )


def _width(job: Job, resolution: Resolution) -> int:
    """The weights of a piece in the verdict's network; each experiment has pieces of its own."""
    scope = job.scope
    fields = Counter(scope.fields[k].experiment for k in scope.having("solved", "flux"))
    return len(resolution.richer.features(range(job.axes))) * max(fields.values())


def _fits(job: Job, blocks: int, resolution: Resolution) -> bool:
    entries = len(job.scope.names) * blocks * _width(job, resolution) ** 2
    return entries <= MOST_ENTRIES[min(job.axes, 3)] * capacity(job.like)
