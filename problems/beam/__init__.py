"""A steel cantilever under its own weight q and a point load P at x = a, in SI units."""

from collections.abc import Callable

import sympy as sp

from engine import Condition, Problem, hookimpl


def beam() -> Problem:
    """A cantilever with a point load."""
    x, length, stiffness, q, load, a = sp.symbols("x L EI q P a")
    w = sp.Function("w")(x)
    weight = q * x**2 * (6 * length**2 - 4 * length * x + x**2) / 24
    point = load * sp.Piecewise((x**2 * (3 * a - x), x < a), (a**2 * (3 * x - a), True)) / 6
    return Problem(
        equations=[sp.Eq(stiffness * w.diff(x, 4), -q - load * sp.DiracDelta(x - a))],
        domain={x: (0, length)},
        conditions=[
            Condition(w, at={x: 0}, name="no deflection"),
            Condition(w.diff(x), at={x: 0}, name="no slope"),
            Condition(w.diff(x, 2), at={x: length}, name="no moment"),
            Condition(w.diff(x, 3), at={x: length}, name="no shear"),
        ],
        parameters={length: 3, stiffness: 4.1e6, q: 220, load: 5000, a: 2},
        exact={w: -(weight + point) / stiffness},
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"beam": beam}
