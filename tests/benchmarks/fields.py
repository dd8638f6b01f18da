"""Hidden fields: python fields.py calibration | scaling."""

import json
import sys
import time

import numpy as np
from sympy import Function, symbols
from timing import isolated, relative_error

from engine import solve
from engine_problems import synthesize
from engine_problems.pressure import pressure
from engine_problems.thermocouples import thermocouples

DRAWS = 50
x, y, t = symbols("x y t")
p, temperature = Function("p")(x, y), Function("T")(x, t)
X, Y = (a.ravel() for a in np.meshgrid(np.linspace(-0.5, 1, 40), np.linspace(-0.5, 0.5, 30)))
TRUTH = synthesize.kovasznay(X, Y)["p"]


def fitted(problem, readings):
    return solve(problem.replace(data=[data.replace(source=readings) for data in problem.data]))


def pressure_error(found):
    return relative_error(found - found.mean(), TRUTH - TRUTH.mean())


def calibration():
    """The share of points at which the 95% band holds the truth, over draws of the noise."""
    depths, times = np.meshgrid(np.linspace(0, 0.04, 21), np.linspace(0, 180, 61))
    rise = TRUTH - synthesize.kovasznay(np.array(0.25), np.array(0.0))["p"]
    cases = {
        "temperature": (
            thermocouples,
            temperature,
            {x: depths, t: times},
            synthesize.wall(depths, times),
        ),
        "pressure difference": (pressure, p - p.subs({x: 0.25, y: 0}), {x: X, y: Y}, rise),
    }
    for name, (make, expression, points, truth) in cases.items():
        covered = []
        for seed in range(DRAWS):
            found = fitted(make(), getattr(synthesize, make.__name__)(np.random.default_rng(seed)))
            misses = abs(found(expression, points) - truth)
            covered.append(np.mean(misses <= 1.96 * found.std(expression, points)))
        print(f"{name}: the 95% band covers {np.mean(covered):.1%} over {DRAWS} draws", flush=True)


def scaling():
    for count in (1000, 10_000, 100_000):
        line = "{:7,} vectors: {seconds:.1f} s, {megabytes:.0f} MB, pressure error {error:.2%}"
        print(line.format(count, **isolated(__file__, count)), flush=True)


if sys.argv[1].isdigit():
    readings, begun = (
        synthesize.pressure(np.random.default_rng(0), int(sys.argv[1])),
        time.perf_counter(),
    )
    error = pressure_error(fitted(pressure(), readings)(p, {x: X, y: Y}))
    print(json.dumps({"seconds": time.perf_counter() - begun, "error": error}))
else:
    {"calibration": calibration, "scaling": scaling}[sys.argv[1]]()
