"""Burgers' equation, u_t + u u_x = ν u_xx, in which a sine steepens into a thin front."""

from collections.abc import Callable

import sympy as sp

from engine import Condition, Problem, boundary, hookimpl


def burgers() -> Problem:
    """A front that forms from a smooth start."""
    x, t, nu = sp.symbols("x t nu")
    u = sp.Function("u")(x, t)
    return Problem(
        equations=[sp.Eq(u.diff(t) + u * u.diff(x), nu * u.diff(x, 2))],
        domain={x: (-1, 1), t: (0, 1)},
        conditions=[
            Condition(sp.Eq(u, -sp.sin(sp.pi * x)), at={t: 0}),
            Condition(u, at=boundary(x)),
        ],
        parameters={nu: 0.01 / sp.pi},
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"burgers": burgers}
