"""ODEs beside SciPy at equal error, and how time and memory grow with the span."""

import json
import sys
import time

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp
from timing import isolated, median_time, relative_error

from engine import Condition, Problem, solve

t = sp.Symbol("t")
a, b, c = (sp.Function(name)(t) for name in "abc")
INFECTIONS, FAST = 0.5 * a * b / 7_900_010, 1e4 * b * c
# name: rates, start, end, SciPy's method
CASES = {
    "oscillator, 100 periods": ({a: b, b: -a}, [1, 0], 200 * np.pi, "DOP853"),
    "predator and prey": (
        {a: 2 * a - a * b / 25, b: a * b / 50 - 1.06 * b},
        [100, 15],
        50,
        "DOP853",
    ),
    "epidemic": ({a: -INFECTIONS, b: INFECTIONS - 0.33 * b}, [7.9e6, 10], 150, "DOP853"),
    "Lorenz": (
        {a: 10 * (b - a), b: a * (28 - c) - b, c: a * b - 8 * c / 3},
        [1, 1, 1],
        10,
        "DOP853",
    ),
    "Robertson": (
        {a: FAST - a / 25, b: a / 25 - FAST - 3e7 * b**2, c: 3e7 * b**2},
        [1, 0, 0],
        1e5,
        "Radau",
    ),
    "Van der Pol, μ = 100": ({a: b, b: 100 * (1 - a**2) * b - a}, [2, 0], 200, "Radau"),
}


def statement(rates, start, end):
    conditions = [Condition(f - value, at={t: 0}) for f, value in zip(rates, start)]
    return Problem([f.diff(t) - r for f, r in rates.items()], {t: (0, end)}, conditions=conditions)


def race(name, rates, start, end, method):
    """SciPy gets the loosest tolerance that matches our error, or else its tightest but one."""
    times, states = np.linspace(0, end, 2000), sp.symbols(f"s:{len(rates)}")
    right = sp.Matrix([sp.sympify(rate).subs(dict(zip(rates, states))) for rate in rates.values()])
    function = sp.lambdify((t, states), list(right))
    extra = {"jac": sp.lambdify((t, states), right.jacobian(states))} if method == "Radau" else {}

    def classical(rtol):
        return solve_ivp(
            function, (0, end), start, method, times, rtol=rtol, atol=rtol / 1e4, **extra
        ).y

    def error(found):
        return max(map(relative_error, found, truth))

    truth = classical(2.3e-14)
    ours, solution = median_time(lambda: solve(statement(rates, start, end)))
    reached = error(solution(list(rates), {t: times}).T)
    rtol = next(
        (r for r in 10.0 ** -np.arange(6, 13, 0.5) if error(classical(r)) <= reached), 1e-13
    )
    theirs, found = median_time(lambda: classical(rtol))
    print(
        f"{name:24} engine {ours:.3f} s ({reached:.0e})  {method} {theirs:.3f} s "
        f"({error(found):.0e})  ratio {ours / theirs:.1f}"
    )


if sys.argv[1:]:
    begun = time.perf_counter()
    solve(statement({a: b, b: -a}, [1, 0], 2 * np.pi * int(sys.argv[1])))
    print(json.dumps({"seconds": time.perf_counter() - begun}))
else:
    for name, case in CASES.items():
        race(name, *case)
    for periods in (100, 300, 1000):
        print(
            "{:5} periods: {seconds:.2f} s, {megabytes:.0f} MB".format(
                periods, **isolated(__file__, periods)
            )
        )
