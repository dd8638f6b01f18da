"""Finds the pieces that are too coarse, and along which axis."""

import numpy as np

from engine.geometry.mesh import Mesh
from engine.networks.base import host
from engine.networks.batch import Networks
from engine.networks.pieces import Pieces
from engine.strategy.job import Job
from engine.strategy.resolution import Resolution
from engine.training.objective import Point

# A spectrum that falls by less than this over its upper half has reached rounding, or noise.
PLATEAU = 30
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
    tail = spectrum[:, resolution.tail]
    flat = spectrum[:, resolution.tail // 2] < PLATEAU * tail
    return np.where(flat, tail / PLATEAU_ALLOWANCE, tail) if resolution.axes == 1 else tail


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
