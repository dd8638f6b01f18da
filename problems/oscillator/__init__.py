"""A mass on a spring: x″ + ω²x = 0, with ω = √(k/m) = 2πν."""

from collections.abc import Callable

import sympy as sp

from engine import Condition, Problem, hookimpl


def oscillator() -> Problem:
    """A mass on a spring, released from rest."""
    t, omega, nu, x0, v0 = sp.symbols("t omega nu x0 v0")
    x = sp.Function("x")(t)
    return Problem(
        equations=[Condition(x.diff(t, 2) + omega**2 * x, name="motion")],
        domain={t: (0, 1)},
        conditions=[
            Condition(sp.Eq(x, x0), at={t: 0}, name="position"),
            Condition(sp.Eq(x.diff(t), v0), at={t: 0}, name="velocity"),
        ],
        parameters={omega: 2 * sp.pi * nu, nu: 2, x0: 1, v0: 0},
        exact={x: x0 * sp.cos(omega * t) + v0 * t * sp.sinc(omega * t)},
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"oscillator": oscillator}
