"""An SIR epidemic seen only through its synthetic case counts, made with β = 0.5 and γ = 0.2."""

from collections.abc import Callable
from pathlib import Path

import sympy as sp

from engine import Condition, Data, Problem, Unknown, hookimpl

READINGS = Path(__file__).with_name("synthetic.csv")


def epidemic() -> Problem:
    """Rates and hidden groups of an epidemic, from one series (synthetic)."""
    t, beta, gamma, people, end = sp.symbols("t beta gamma N T")
    susceptible, infected, recovered = (sp.Function(name)(t) for name in "SIR")
    infections = beta * susceptible * infected / people
    positive = Unknown(bounds=(0, None))
    return Problem(
        equations=[
            sp.Eq(susceptible.diff(t), -infections),
            sp.Eq(infected.diff(t), infections - gamma * infected),
            sp.Eq(recovered.diff(t), gamma * infected),
        ],
        domain={t: (0, end)},
        conditions=[
            Condition(sp.Eq(susceptible + infected, people), at={t: 0}),
            Condition(recovered, at={t: 0}),
        ],
        parameters={beta: positive, gamma: positive, people: 100_000, end: 70},
        data=[Data(READINGS, at={t: "day"}, observed={infected: "infected"})],
    )


@hookimpl
def engine_problems() -> dict[str, Callable[[], Problem]]:
    return {"epidemic": epidemic}
