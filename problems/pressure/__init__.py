"""Pressure from planar velocities. The readings are synthetic: Kovasznay's flow with noise 0.02."""

from collections.abc import Callable
from pathlib import Path

import sympy as sp

from engine import Data, Problem, hookimpl

READINGS = Path(__file__).with_name("synthetic.csv")


def pressure() -> Problem:
    """Pressure from measured velocities, with no boundary conditions (synthetic)."""
    x, y, nu, rho, left, right, bottom, top = sp.symbols("x y nu rho left right bottom top")
    u, v, p = (sp.Function(name)(x, y) for name in "uvp")
    momentum = [
        u * f.diff(x) + v * f.diff(y) + p.diff(axis) / rho - nu * (f.diff(x, 2) + f.diff(y, 2))
        for f, axis in ((u, x), (v, y))
    ]
    return Problem(
        equations=[*momentum, u.diff(x) + v.diff(y)],
        domain={x: (left, right), y: (bottom, top)},
        parameters={nu: 0.025, rho: 1, left: -0.5, right: 1, bottom: -0.5, top: 0.5},
        data=[Data(READINGS, observed={u: "u", v: "v"})],
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"pressure": pressure}
