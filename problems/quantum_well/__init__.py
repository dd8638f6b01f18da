"""A bound state of a finite square well, with ħ = m = 1. `--set guess=9` finds another level."""

from collections.abc import Callable

import sympy as sp

from engine import Condition, Problem, Unknown, hookimpl


def quantum_well() -> Problem:
    """An energy level and its wave function."""
    x, energy, depth, guess = sp.symbols("x E V0 guess")
    psi = sp.Function("psi")(x)
    potential = sp.Piecewise((0, abs(x) < 1), (depth, True))
    return Problem(
        equations=[sp.Eq(-psi.diff(x, 2) / 2 + potential * psi, energy * psi)],
        domain={x: (-4, 4)},
        conditions=[
            Condition(psi, at={x: -4}),
            Condition(psi, at={x: 4}),
            Condition(sp.Eq(sp.Integral(psi**2, (x, -4, 4)), 1), name="normalisation"),
        ],
        parameters={depth: 20, guess: 4, energy: Unknown(guess=guess)},
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"quantum-well": quantum_well}
