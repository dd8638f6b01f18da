"""Steady flow in a square cavity, driven by a lid whose speed falls smoothly to 0 at its ends."""

from collections.abc import Callable

import sympy as sp

from engine import Condition, Problem, boundary, hookimpl


def cavity() -> Problem:
    """The Navier-Stokes equations in a lid-driven cavity."""
    x, y, reynolds = sp.symbols("x y Re")
    u, v, p = (sp.Function(name)(x, y) for name in "uvp")
    velocity = sp.Matrix([u, v])
    inertia = velocity.jacobian([x, y]) * velocity
    friction = (velocity.diff(x, 2) + velocity.diff(y, 2)) / reynolds
    return Problem(
        equations=[
            Condition(inertia + sp.Matrix([p.diff(x), p.diff(y)]) - friction, name="momentum"),
            Condition(u.diff(x) + v.diff(y), name="mass"),
        ],
        domain={x: (0, 1), y: (0, 1)},
        conditions=[
            Condition(sp.Eq(u, (4 * x * (1 - x)) ** 2), at={y: 1}, name="lid"),
            Condition(u, at=sp.Eq(x, 0) | sp.Eq(x, 1) | sp.Eq(y, 0), name="walls, u"),
            Condition(v, at=boundary(x, y), name="walls, v"),
            Condition(p, at={x: 0, y: 0}, name="pressure level"),
        ],
        parameters={reynolds: 100},
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"cavity": cavity}
