"""Fits from poor guesses beside `least_squares` over `solve_ivp`, and fits to many readings."""

import json
import sys
import time

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from timing import isolated

from engine import Condition, Data, NotConverged, Problem, Unknown, solve

STARTS, BUDGET = 20, 5.0
t, (p, q, r, s) = sp.Symbol("t"), sp.symbols("p q r s")
a, b, c = (sp.Function(name)(t) for name in "abc")
# name: rates, start, end, true constants, what is observed
CASES = {
    "oscillator": ({a: b, b: -p * a - q * b}, [1, 0], 2, {p: 158, q: 2}, [a]),
    "logistic": ({a: p * a * (1 - a / q)}, [10], 40, {p: 0.3, q: 5000}, [a]),
    "epidemic": (
        {a: -p * a * b / 1e5, b: p * a * b / 1e5 - q * b},
        [99_950, 50],
        70,
        {p: 0.5, q: 0.2},
        [b],
    ),
    "predator and prey": (
        {a: p * a - q * a * b, b: r * a * b - s * b},
        [30, 4],
        20,
        {p: 0.55, q: 0.028, r: 0.024, s: 0.8},
        [a, b],
    ),
    "FitzHugh-Nagumo": (
        {a: r * (a - a**3 / 3 + b), b: (p - a - q * b) / r},
        [-1, 1],
        20,
        {p: 0.2, q: 0.2, r: 3},
        [a, b],
    ),
    "Lorenz": (
        {a: p * (b - a), b: a * (q - c) - b, c: a * b - r * c},
        [-8, 7, 27],
        2,
        {p: 10, q: 28, r: 8 / 3},
        [a, b, c],
    ),
}


overall = {"engine": [], "SciPy": []}


def race(name, rates, start, end, truth, observed):
    rng, times = np.random.default_rng(0), np.linspace(0, end, 80)
    states = sp.symbols(f"y:{len(rates)}")
    right = [rate.subs(dict(zip(rates, states))) for rate in rates.values()]
    function = sp.lambdify((t, states, list(truth)), right)

    def model(values, deadline=np.inf):
        def rate(now, state):
            if time.perf_counter() > deadline:
                raise TimeoutError
            return function(now, state, values)

        found = solve_ivp(rate, (0, end), start, "LSODA", times, rtol=1e-8, atol=1e-10)
        return (
            found.y[: len(rates)][[list(rates).index(f) for f in observed]]
            if found.success
            else 1e3 * clean
        )

    exact = np.array([*truth.values()], float)
    clean = model(exact)
    sigma = 0.05 * clean.std(axis=1, keepdims=True)
    readings = clean + sigma * rng.normal(size=clean.shape)

    def misfit(values, deadline=np.inf):
        return np.nan_to_num((model(values, deadline) - readings) / sigma, nan=1e6).ravel()

    def classical(guess):
        """In the logarithms of the constants, which suits guesses that are off by a factor."""
        deadline = time.perf_counter() + BUDGET
        return np.exp(
            least_squares(lambda z: misfit(np.exp(z), deadline), np.log(guess), diff_step=1e-5).x
        )

    def ours(guess):
        problem = Problem(
            [f.diff(t) - rate for f, rate in rates.items()],
            {t: (0, end)},
            conditions=[Condition(f - value, at={t: 0}) for f, value in zip(rates, start)],
            parameters={k: Unknown(guess=g, bounds=(0, None)) for k, g in zip(truth, guess)},
            data=[
                Data({"t": times, f.name: y}, sigma=e)
                for f, y, (e,) in zip(observed, readings, sigma)
            ],
        )
        found = solve(problem, max_seconds=BUDGET).parameters
        return [found[k].value for k in truth]

    best = np.sum(misfit(classical(exact)) ** 2)
    guesses = exact * 10 ** rng.uniform(-2, 2, (STARTS, len(exact)))
    for label, fit in (("engine", ours), ("SciPy", classical)):
        hits, seconds = 0, []
        for guess in guesses:
            begun = time.perf_counter()
            try:
                found = fit(guess)
            except (NotConverged, TimeoutError):
                found = None
            seconds.append(time.perf_counter() - begun)
            hits += found is not None and np.sum(misfit(found) ** 2) < best + 0.1
        overall[label] += seconds
        print(
            f"{name:18} {label:7} best fit in {hits}/{STARTS}, median {np.median(seconds):.2f} s",
            flush=True,
        )


def many_readings(count):
    times = np.linspace(0, 2, count)
    readings = np.exp(-times) * np.cos(12.5 * times) + np.random.default_rng(0).normal(
        0, 0.05, count
    )
    unknowns, data = {p: Unknown(), q: Unknown()}, Data({"t": times, "a": readings})
    begun = time.perf_counter()
    solve(
        Problem(a.diff(t, 2) + q * a.diff(t) + p * a, {t: (0, 2)}, parameters=unknowns, data=data)
    )
    print(json.dumps({"seconds": time.perf_counter() - begun}))


if sys.argv[1:]:
    many_readings(int(sys.argv[1]))
else:
    with np.errstate(all="ignore"):
        for name, case in CASES.items():
            race(name, *case)
    print("median of all starts:", *(f"{k} {np.median(v):.2f} s" for k, v in overall.items()))
    for count in (10**4, 10**5, 10**6):
        print(
            "{:9,} readings: {seconds:.2f} s, {megabytes:.0f} MB".format(
                count, **isolated(__file__, count)
            )
        )
