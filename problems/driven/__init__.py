"""A damped mass on a spring, shaken from rest: x″ + 2ζω x′ + ω²x = F cos Ωt."""

from collections.abc import Callable

import sympy as sp

from engine import Condition, Problem, hookimpl


def driven() -> Problem:
    """A damped oscillator, driven near resonance."""
    t, omega, zeta, force, drive = sp.symbols("t omega zeta F Omega")
    x = sp.Function("x")(t)
    motion = x.diff(t, 2) + 2 * zeta * omega * x.diff(t) + omega**2 * x
    return Problem(
        equations=[sp.Eq(motion, force * sp.cos(drive * t))],
        domain={t: (0, 120)},
        conditions=[Condition(x, at={t: 0}), Condition(x.diff(t), at={t: 0})],
        parameters={omega: 2, zeta: 0.02, force: 1, drive: 1.8},
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"driven": driven}
