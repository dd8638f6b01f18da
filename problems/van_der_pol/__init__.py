"""Van der Pol's oscillator, x″ = μ(1 − x²)x′ − x, which is stiff for large μ."""

from collections.abc import Callable

import sympy as sp

from engine import Condition, Problem, hookimpl


def van_der_pol() -> Problem:
    """A stiff relaxation oscillator."""
    t, mu = sp.symbols("t mu")
    x = sp.Function("x")(t)
    return Problem(
        equations=[sp.Eq(x.diff(t, 2), mu * (1 - x**2) * x.diff(t) - x)],
        domain={t: (0, 3 * mu + 20)},
        conditions=[Condition(sp.Eq(x, 2), at={t: 0}), Condition(x.diff(t), at={t: 0})],
        parameters={mu: 100},
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"van-der-pol": van_der_pol}
