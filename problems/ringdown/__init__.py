"""Frequency and damping from synthetic readings, made with ω = 12.57, c = 2 and noise 0.05."""

from collections.abc import Callable
from pathlib import Path

import sympy as sp

from engine import Data, Problem, Unknown, hookimpl

READINGS = Path(__file__).with_name("synthetic.csv")


def ringdown() -> Problem:
    """An oscillator's frequency and damping, from noisy readings (synthetic)."""
    t, omega, c, end = sp.symbols("t omega c T")
    x = sp.Function("x")(t)
    return Problem(
        equations=[x.diff(t, 2) + c * x.diff(t) + omega**2 * x],
        domain={t: (0, end)},
        parameters={omega: Unknown(bounds=(0, None)), c: Unknown(), end: 2},
        data=[Data(READINGS)],
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"ringdown": ringdown}
