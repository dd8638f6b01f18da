"""Seeded random ODE problems with known solutions, over many scales.

Each is made on the unit interval for functions z of size 1, as z⁽ᵖ⁾ + g(z, z′, …) = f, where f is
what the left side gives for the chosen z. It is then stated for u = offset + size × z on a random
span. All numbers are rational, so that the chosen z solves the stated problem exactly.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import sympy as sp
from support import relative_error, t

from engine import Condition, NotConverged, Problem, solve

s = sp.Symbol("s")
NONLINEARITIES = (sp.sin, sp.tanh, sp.atan, lambda z: z**3 / 4, lambda z: z / (1 + z**2))


class Trial(NamedTuple):
    solved: bool
    error: float  # NaN unless solved
    estimate: float
    tolerance: float


class Case(NamedTuple):
    problem: Problem
    truth: dict  # for each function, its offset, its size, and z in terms of s
    tolerance: float


def _between(rng, low, high):
    return sp.Rational(round(100 * rng.uniform(low, high)), 100)


def _shape(rng):
    """A wave, plus a growth, a front, a bump or a cubic."""
    wave = sp.sin(_between(rng, 1, 25) * s + _between(rng, 0, 6))
    centred = _between(rng, 2, 25) * (s - _between(rng, 0.1, 0.9))
    others = (sp.exp(_between(rng, -6, 1) * s), sp.tanh(centred), 1 / (1 + centred**2), s**3 - s)
    return _between(rng, 0.2, 1) * wave + _between(rng, 0.2, 1) * others[rng.integers(len(others))]


def _operator(rng, order, count, initial, nonlinear):
    """From the derivatives [function][order] to the left sides. It is mild, so z is isolated."""
    lower = [[_between(rng, -1, 1) for _ in range(order)] for _ in range(count)]
    coupling = [_between(rng, -0.5, 0.5) for _ in range(count)]
    bend = NONLINEARITIES[rng.integers(len(NONLINEARITIES))] if nonlinear else lambda z: 0
    # The sign that makes a boundary-value problem coercive, and an initial-value problem stable.
    sign = -1 if order == 2 and not initial else 1
    stiffness = sign * _between(rng, 1, 3) * 10 ** int(rng.integers(3 if order < 3 else 1))

    def left_sides(z, s):
        return [
            (1 + s / 2) * z[i][order]
            + sum(weight * z[i][k] for k, weight in enumerate(lower[i]))
            + stiffness * z[i][0]
            + sign * bend(z[i][0])
            + coupling[i] * sp.cos(3 * s) * z[i - 1][0]
            for i in range(count)
        ]

    return left_sides


def case(seed):
    rng = np.random.default_rng(seed)
    order, count = int(rng.integers(1, 5)), int(rng.choice([1, 1, 2, 3]))
    initial, nonlinear = order == 1 or rng.random() < 0.5, rng.random() < 0.6
    tolerance = 10.0 ** -int(rng.integers(4, 11))
    span = sp.Integer(10) ** int(rng.integers(-12, 13))
    start = span * int(rng.choice([0, 0, -1, 3, 100]))
    truth = {}
    for i in range(count):
        size = sp.Integer(10) ** int(rng.integers(-12, 13))
        offset = size * int(rng.choice([0, 0, 5, -300]))
        truth[sp.Function(f"u{i}")(t)] = offset, size, _shape(rng)

    unit = (t - start) / span
    chosen = [[z.diff(s, k) for k in range(order + 1)] for *_, z in truth.values()]
    sought = [
        [((u - offset) / size).diff(t, k) * span**k for k in range(order + 1)]
        for u, (offset, size, _) in truth.items()
    ]
    left_sides = _operator(rng, order, count, initial, nonlinear)
    equations = [
        sp.Integer(10) ** int(rng.integers(-12, 13)) * (left - right.xreplace({s: unit}))
        for left, right in zip(left_sides(sought, unit), left_sides(chosen, s))
    ]
    places = [(k, 0) if initial else (k // 2, k % 2) for k in range(order)]
    conditions = [
        Condition(sought[i][k] - chosen[i][k].subs(s, end), at={t: start + end * span})
        for i in range(count)
        for k, end in places
    ]
    problem = Problem(equations, {t: (start, start + span)}, conditions=conditions)
    return Case(problem, truth, tolerance)


@cache
def trial(seed, max_seconds=10):
    """Solve one problem with default settings, and measure the error of its worst function."""
    problem, truth, tolerance = case(seed)
    try:
        solution = solve(problem, tolerance=tolerance, max_seconds=max_seconds)
    except NotConverged as failure:
        return Trial(False, np.nan, failure.solution.error_estimate, tolerance)
    low, high = map(float, problem.domain[t])
    unit = (np.arange(4000) + 0.5) / 4000
    errors = []
    for u, (offset, size, z) in truth.items():
        found = (solution(u, {t: low + (high - low) * unit}) - float(offset)) / float(size)
        errors.append(relative_error(found, sp.lambdify(s, z)(unit)))
    return Trial(True, max(errors), solution.error_estimate, tolerance)
