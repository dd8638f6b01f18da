"""Finds where expressions of the solution change sign, on a line."""

import numpy as np

from engine.geometry.mesh import Mesh
from engine.geometry.rules import spread
from engine.networks.batch import Batch, Networks, Sites
from engine.networks.plan import Plan

# A crossing this near the end of a piece, as a share of it, counts as being on that end.
ON_EDGE = 1e-11
SAMPLES = 129


def crossings(plan: Plan, networks: Networks, mesh: Mesh) -> np.ndarray:
    """Of any of the plan's expressions, strictly inside the cells of `mesh`."""
    margin = np.maximum(ON_EDGE * mesh.widths, 8 * np.spacing(abs(mesh.cells).max(axis=2)))
    inner = mesh.cells + margin[..., None] * [1, -1]
    unit = np.linspace(0, 1, SAMPLES)
    grid = spread(inner[inner[:, 0, 0] < inner[:, 0, 1]], unit[:, None])[..., 0]
    if not len(grid):
        return np.zeros(0)
    values = _values(plan, networks, grid)
    # An expression that sits on zero, but for rounding, is not crossing it.
    moving = abs(values).max(axis=1, keepdims=True) > 1e-13 * np.ptp(values, axis=(0, 1))
    rows, steps, which = np.nonzero((values[:, :-1] * values[:, 1:] < 0) & moving)
    low, high, each = grid[rows, steps], grid[rows, steps + 1], np.arange(len(rows))
    for _ in range(6 if len(rows) else 0):  # each round gains a factor of SAMPLES
        grid = low[:, None] + (high - low)[:, None] * unit
        signs = np.sign(_values(plan, networks, grid)[each, :, which])
        first = (signs != signs[:, :1]).argmax(axis=1).clip(1)
        low, high = grid[each, first - 1], grid[each, first]
    return np.unique(high)


def _values(plan: Plan, networks: Networks, grid: np.ndarray) -> np.ndarray:
    batch = Batch(plan, networks, Sites(grid.size, {plan.scope.coordinates[0]: grid.ravel()}))
    return batch.unsorted(batch.evaluate(networks, slopes=False).values).reshape(*grid.shape, -1)
