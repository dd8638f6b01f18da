"""Starts from an earlier solution, of this problem or of one like it."""

from functools import partial

import numpy as np

from engine.compiler.model import Scope
from engine.errors import ProblemError
from engine.geometry.mesh import Mesh
from engine.networks.batch import Networks
from engine.networks.outcome import Outcome
from engine.networks.pieces import Pieces
from engine.strategy.job import Job
from engine.strategy.resolution import Resolution
from engine.strategy.starts import guessed


def check_start(job: Job) -> None:
    if job.earlier and not any(_source(job, k) for k in job.scope.having("solved")):
        names = ", ".join(
            job.earlier.scope.fields[k].name for k in job.earlier.scope.having("solved")
        )
        raise ProblemError(
            f"The start is a solution for {names}. It has none of this problem's functions, by "
            "name and coordinates."
        )


def on_device(job: Job, networks: Networks) -> Networks:
    return [network.on(job.like.device) for network in networks]


def latest_networks(job: Job) -> Networks:
    assert job.earlier is not None
    outcome = job.earlier.outcome
    return on_device(job, outcome.memo.get("networks", outcome.networks))


def complete(job: Job) -> Outcome | None:
    """The earlier outcome, if it has an error estimate and is not a march that stopped short."""
    assert job.earlier is not None
    outcome = job.earlier.outcome
    marched = "shadow" in outcome.memo and "networks" not in outcome.memo
    return outcome if outcome.error < np.inf and not marched else None


def adopted(job: Job, resolution: Resolution, least: Mesh | None = None) -> Networks | None:
    """The earlier functions and constants, by name, on their own pieces where those will do.

    On a line, the pieces also end wherever those of `least` do.
    """
    if job.earlier is None:
        return None
    networks = latest_networks(job)
    mesh = _mesh(job, resolution, networks)
    if least is not None:
        edges, own = mesh.edges[0], least.edges[0]
        nearest = edges[np.searchsorted((edges[1:] + edges[:-1]) / 2, own)]
        mesh = Mesh.grid([np.union1d(edges, own[abs(own - nearest) > 1e-9 * np.ptp(edges)])])
    if job.earlier.same and mesh is resolution.mesh_of(networks):
        return networks if job.axes > 1 else resolution.moved(networks, mesh)
    found = []
    for group, usual in enumerate(guessed(job, resolution, mesh)):
        values = partial(_values, job, networks, group, usual)
        own_pieces = Pieces.through(values, usual.mesh, usual.features, job.like)
        found.append(resolution.shaped(group, own_pieces))
    return found


def _mesh(job: Job, resolution: Resolution, networks: Networks) -> Mesh:
    """The earlier pieces, if they fill this region and none lies across a cut."""
    assert job.earlier is not None
    region, before = job.model.region, job.earlier.scope.region
    if before.coordinates != region.coordinates or str(before.shape) != str(region.shape):
        return resolution.mesh()
    mesh = resolution.mesh_of(networks)
    across = (
        np.searchsorted(cuts, mesh.cells[:, axis, 0], "right")
        < np.searchsorted(cuts, mesh.cells[:, axis, 1])
        for axis, cuts in enumerate(job.model.cuts)
    )
    fills = np.array_equal(mesh.box, resolution.mesh().box)
    return mesh if fills and not any(own.any() for own in across) else resolution.mesh()


def _source(job: Job, index: int) -> tuple[int, int] | None:
    """The earlier network and output that hold a field."""
    assert job.earlier is not None

    def keys(scope: Scope) -> list[tuple]:
        # An inferred function's bounds are built into it, so they are part of what it is.
        return [
            (f.name, [scope.coordinates[a].name for a in f.axes], f.role == "inferred" and f.bounds)
            for f in scope.fields
        ]

    now, then = keys(job.scope), keys(job.earlier.scope)
    matches = [k for k, key in enumerate(then) if key == now[index]]
    part = now[:index].count(now[index])  # a complex function is two fields
    return job.earlier.scope.slots[matches[part]] if part < len(matches) else None


def _values(
    job: Job, networks: Networks, group: int, usual: Pieces, points: np.ndarray
) -> np.ndarray:
    """Beyond the earlier domain, the values at its edge."""
    values, tables = usual(points), {}
    for output, index in enumerate(job.scope.groups[group]):
        if source := _source(job, index):
            network, field = networks[source[0]], job.scope.fields[index]
            if source[0] not in tables:
                tables[source[0]] = network(points.clip(*network.mesh.box.T))
            column = tables[source[0]][:, source[1]]
            values[:, output] = column if field.axes else column.clip(*field.bounds)
    return values
