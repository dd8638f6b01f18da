"""Finds where the solution itself switches the equations, as with sign(u′) or Max(u, 0)."""

import numpy as np

from engine.geometry.mesh import Mesh
from engine.geometry.rules import spread
from engine.networks.batch import Batch, Networks, Sites
from engine.networks.plan import Plan
from engine.strategy.job import Job

# An event this near the end of a piece, as a share of it, counts as being on that end.
ON_EDGE = 1e-11
SAMPLES = 129
# An event within this share of the span of a cut made for one is that event.
NEAR = 0.02


class Events:
    """On a line. A piece that ends on each event is smooth inside."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._cuts = np.zeros(0)  # where `recut` last put the events
        self._before: tuple[np.ndarray, np.ndarray] | None = None
        self.plan = (
            Plan(job.model.switches, job.scope) if job.model.switches and job.axes == 1 else None
        )

    def __call__(self, networks: Networks, mesh: Mesh) -> np.ndarray:
        if self.plan is None:
            return np.zeros(0)
        margin = np.maximum(ON_EDGE * mesh.widths, 8 * np.spacing(abs(mesh.cells).max(axis=2)))
        inner = mesh.cells + margin[..., None] * [1, -1]
        unit = np.linspace(0, 1, SAMPLES)
        grid = spread(inner[inner[:, 0, 0] < inner[:, 0, 1]], unit[:, None])[..., 0]
        if not len(grid):
            return np.zeros(0)
        values = self._values(networks, grid)
        # A switch that sits on zero, but for rounding, is not crossing it.
        moving = abs(values).max(axis=1, keepdims=True) > 1e-13 * np.ptp(values, axis=(0, 1))
        rows, steps, switches = np.nonzero((values[:, :-1] * values[:, 1:] < 0) & moving)
        low, high, each = grid[rows, steps], grid[rows, steps + 1], np.arange(len(rows))
        for _ in range(6 if len(rows) else 0):  # each round gains a factor of SAMPLES
            grid = low[:, None] + (high - low)[:, None] * unit
            signs = np.sign(self._values(networks, grid)[each, :, switches])
            first = (signs != signs[:, :1]).argmax(axis=1).clip(1)
            low, high = grid[each, first - 1], grid[each, first]
        return np.unique(high)

    def recut(self, mesh: Mesh, found: np.ndarray) -> Mesh:
        """Move the cuts made for events onto them. An event shifts with its cut, so use secants."""
        span, cuts = self.job.model.region.spans[0], self._cuts
        nearest = abs(found[:, None] - cuts).argmin(axis=1) if len(cuts) else np.zeros(0, int)
        if len(set(nearest)) == len(found) and (abs(found - cuts[nearest]) < NEAR * span).all():
            old, gaps, aims = cuts[nearest], found - cuts[nearest], found
            if self._before is not None and len(self._before[0]) == len(old):
                steps = gaps * (old - self._before[0]) / (self._before[1] - gaps)
                aims = np.where(abs(steps) < 10 * abs(gaps), old + steps, found)
            self._before, self._cuts = (old, gaps), np.union1d(np.setdiff1d(cuts, old), aims)
        else:
            self._before, self._cuts = None, np.union1d(cuts, found)
        edges = np.union1d(np.setdiff1d(mesh.edges[0], cuts), self._cuts)
        return Mesh.grid([np.union1d(edges.clip(*mesh.box[0]), self.job.model.cuts[0])])

    def _values(self, networks: Networks, grid: np.ndarray) -> np.ndarray:
        assert self.plan is not None
        sites = Sites(grid.size, {self.job.scope.coordinates[0]: grid.ravel()})
        batch = Batch(self.plan, networks, sites)
        return batch.unsorted(batch.evaluate(networks, slopes=False).values).reshape(
            *grid.shape, -1
        )
