"""Lorenz's convection model. With `--set T=100` it is refused: no float64 solver can follow it."""

from collections.abc import Callable

import sympy as sp

from engine import Condition, Problem, hookimpl


def lorenz() -> Problem:
    """Chaos, with the error carried through it."""
    t, sigma, rho, beta, end = sp.symbols("t sigma rho beta T")
    x, y, z = (sp.Function(name)(t) for name in "xyz")
    return Problem(
        equations=[
            sp.Eq(x.diff(t), sigma * (y - x)),
            sp.Eq(y.diff(t), x * (rho - z) - y),
            sp.Eq(z.diff(t), x * y - beta * z),
        ],
        domain={t: (0, end)},
        conditions=[Condition(sp.Eq(state, 1), at={t: 0}) for state in (x, y, z)],
        parameters={sigma: 10, rho: 28, beta: sp.Rational(8, 3), end: 20},
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"lorenz": lorenz}
