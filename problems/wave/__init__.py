"""A string with fixed ends, released with a bump: u_tt = c² u_xx."""

from collections.abc import Callable

import sympy as sp

from engine import Condition, Problem, boundary, hookimpl


def wave() -> Problem:
    """A vibrating string."""
    x, t, c = sp.symbols("x t c")
    u = sp.Function("u")(x, t)
    shape = sp.sin(sp.pi * x) ** 7
    return Problem(
        equations=[sp.Eq(u.diff(t, 2), c**2 * u.diff(x, 2))],
        domain={x: (0, 1), t: (0, 2)},
        conditions=[
            Condition(sp.Eq(u, shape), at={t: 0}),
            Condition(u.diff(t), at={t: 0}),
            Condition(u, at=boundary(x)),
        ],
        parameters={c: 1},
        exact={u: (shape.subs(x, x - c * t) + shape.subs(x, x + c * t)) / 2},
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"wave": wave}
