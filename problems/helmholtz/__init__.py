"""Helmholtz's equation on a square, with the source that makes u = sin(aπx) sin(bπy)."""

from collections.abc import Callable

import sympy as sp

from engine import Condition, Problem, boundary, hookimpl


def helmholtz() -> Problem:
    """A standing wave on a square."""
    x, y, k, a, b = sp.symbols("x y k a b")
    u = sp.Function("u")(x, y)
    exact = sp.sin(a * sp.pi * x) * sp.sin(b * sp.pi * y)
    source = (k**2 - (a**2 + b**2) * sp.pi**2) * exact
    return Problem(
        equations=[sp.Eq(u.diff(x, 2) + u.diff(y, 2) + k**2 * u, source)],
        domain={x: (-1, 1), y: (-1, 1)},
        conditions=[Condition(sp.Eq(u, exact), at=boundary(x, y))],
        parameters={k: 1, a: 1, b: 4},
        exact={u: exact},
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"helmholtz": helmholtz}
