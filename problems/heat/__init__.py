"""A slab cooling between two baths, in SI units: T_t = α T_xx."""

from collections.abc import Callable

import sympy as sp

from engine import Condition, Problem, boundary, hookimpl


def heat() -> Problem:
    """A cooling slab."""
    x, t, alpha, length = sp.symbols("x t alpha L")
    temperature = sp.Function("T")(x, t)
    exact = 300 + sum(
        size * sp.sin(k * sp.pi * x / length) * sp.exp(-alpha * (k * sp.pi / length) ** 2 * t)
        for k, size in ((1, 400), (3, 150))
    )
    return Problem(
        equations=[sp.Eq(temperature.diff(t), alpha * temperature.diff(x, 2))],
        domain={x: (0, length), t: (0, 10)},
        conditions=[
            Condition(sp.Eq(temperature, sp.Subs(exact, t, 0).doit()), at={t: 0}),
            Condition(sp.Eq(temperature, 300), at=boundary(x)),
        ],
        parameters={alpha: 1.2e-5, length: 0.04},
        exact={temperature: exact},
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"heat": heat}
