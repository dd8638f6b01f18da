"""Takes the verdict's one Gauss-Newton step in a richer network."""

from typing import NamedTuple

import numpy as np

from engine.geometry.mesh import Mesh
from engine.networks.batch import Networks
from engine.strategy.job import Job
from engine.strategy.resolution import Resolution
from engine.strategy.settle import scaled
from engine.training.collocation import Past
from engine.training.objective import Point
from engine.training.scales import Scales
from engine.training.steps import Stepper
from engine.verdict.uniqueness import Loosest, loosest

# Past this amplification of the scaled residuals, rounding alone could move the solution by its
# own size in a few places, and it counts as free. Over an area, a missing condition shows only as
# far as the pieces resolve what it would have fixed, so the bar is lower.
FREE_ON_A_LINE = 1e11
FREE_OVER_AN_AREA = 1e7


class Checked(NamedTuple):
    corrected: Point
    scales: Scales
    loosest: Loosest | None


def correct(
    job: Job,
    networks: Networks,
    mesh: Mesh,
    resolution: Resolution,
    past: Past | None = None,
) -> Checked:
    """With a `past`, uniqueness is taken as settled by the window that began the march."""
    richer = resolution.richer
    wide = richer.moved(networks, mesh)
    point, scales = scaled(job, job.collocation.objective(wide, mesh, richer.rule, past).at(wide))
    stepper = Stepper(quick=past is not None)
    corrected = point.moved(stepper(point))
    if past is not None or stepper.factor is None:
        return Checked(corrected, scales, None)
    # A field that is only the rounding of larger terms is not free for changing by its own size.
    sizes = np.maximum(scales.typical, 1e-6 * scales.implied)
    return Checked(corrected, scales, loosest(point, stepper.factor, sizes, job.rng))


def is_free(job: Job, found: Loosest) -> bool:
    return found.amplification > (FREE_ON_A_LINE if job.axes == 1 else FREE_OVER_AN_AREA)
