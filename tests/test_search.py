"""Fits whose first start does not lead to the best one."""

import numpy as np
import sympy as sp
from support import ivp, solve, t, u

from engine import Data, Unknown

p, q, r = sp.symbols("p q r")
TIMES, POSITIVE = np.linspace(0, 10, 200), Unknown(bounds=(0, None))


def noisy(times, clean, sigma):
    return Data({"t": times, "u": np.random.default_rng(0).normal(clean, sigma)})


def assert_recovers(problem, truth):
    solution = solve(problem)
    assert solution.fit[u].consistent
    for symbol, value in truth.items():
        found = solution.parameters[symbol]
        assert abs(found.value - value) < 3 * found.std < 0.3 * value


def test_long_gap_in_the_readings():
    times = TIMES[(TIMES < 3) | (TIMES > 7)]
    data = noisy(times, np.cos(5 * times), 0.2)
    assert_recovers(ivp(u.diff(t, 2) + p**2 * u, 20, parameters={p: POSITIVE}, data=data), {p: 5})


def test_frequency_of_a_forcing():
    data = noisy(TIMES, 3 * (np.sin(4 * TIMES) - 4 * np.cos(4 * TIMES)) / 17, 0.02)
    equation = u.diff(t) + u - p * sp.sin(q * t)
    assert_recovers(
        ivp(equation, 10, parameters={p: Unknown(), q: Unknown()}, data=data), {p: 3, q: 4}
    )


def test_unknown_power_of_a_function_that_starts_near_zero():
    times = np.arange(1.0, 16)
    data = noisy(times, 700 / (1 + np.exp(5.3 - 0.76 * times)) ** (1 / 1.3), 5)
    equation = u.diff(t) - p / q * u * (1 - (u / r) ** q)
    parameters = {p: Unknown(), q: Unknown(), r: Unknown(guess=100)}
    assert_recovers(ivp(equation, 15, parameters=parameters, data=data), {p: 0.76, r: 700})


def test_unknown_function_with_many_turns():
    force = sp.Function("f")(t)
    data = noisy(
        TIMES, (np.sin(9 * TIMES) - 9 * np.cos(9 * TIMES) + 9 * np.exp(-TIMES)) / 82, 0.005
    )
    solution = solve(ivp(u.diff(t) + u - force, 10, u, parameters={force: Unknown()}, data=data))
    assert np.std(solution(force, {t: TIMES}) - np.sin(9 * TIMES)) < 0.1
