"""Steady heat in a plate with a hot pipe and a cold one, whose rim loses heat to the air."""

from collections.abc import Callable

import sympy as sp

from engine import Condition, Problem, hookimpl, normal_derivative


def plate() -> Problem:
    """A plate with holes."""
    x, y, radius, biot = sp.symbols("x y r Bi")
    temperature = sp.Function("T")(x, y)
    hot, cold = ((x - a) ** 2 + (y - b) ** 2 for a, b in ((-0.45, 0.1), (0.5, -0.1)))
    rim = sp.Eq(x, -1) | sp.Eq(x, 1) | sp.Eq(y, -0.6) | sp.Eq(y, 0.6)
    cooling = sp.Eq(normal_derivative(temperature), biot * (20 - temperature))
    return Problem(
        equations=[temperature.diff(x, 2) + temperature.diff(y, 2)],
        domain={x: (-1, 1), y: (-0.6, 0.6)},
        region=(hot >= radius**2) & (cold >= radius**2),
        conditions=[
            Condition(sp.Eq(temperature, 90), at=sp.Eq(hot, radius**2), name="hot pipe"),
            Condition(sp.Eq(temperature, 10), at=sp.Eq(cold, radius**2), name="cold pipe"),
            Condition(cooling, at=rim, name="rim"),
        ],
        parameters={radius: 0.2, biot: 1},
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"plate": plate}
