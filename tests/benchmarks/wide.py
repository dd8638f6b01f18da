"""Every feature at a usual size and at ten times that: python wide.py [NAME ...].

Each line is its own process, so that its peak memory is its own.
"""

import json
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import sympy as sp
from timing import isolated, median_time, process

from engine import Condition, Problem, load, solve
from engine.builtin import registry_with
from engine.compiler.passes import compile_problem
from engine.results.report import report
from engine_problems.burgers import burgers
from engine_problems.oscillator import oscillator
from engine_problems.pressure import pressure
from engine_problems.ringdown import ringdown

ENGINE = Path(sys.executable).with_name("engine")
t, x, y = sp.symbols("t x y")
position = sp.Function("x")(t)


def ring(count):
    """Nonlinear cells, each coupled to its two neighbours."""
    cells = [sp.Function(f"u{k}")(t) for k in range(count)]
    equations = [
        u.diff(t) + u**3 - (cells[k - 1] - 2 * u + cells[(k + 1) % count])
        for k, u in enumerate(cells)
    ]
    start = [Condition(u - np.cos(k), at={t: 0}) for k, u in enumerate(cells)]
    return Problem(equations, {t: (0, 1)}, conditions=start)


def in_pieces(count):
    """About that many."""
    return oscillator().with_values({"nu": 2.8 * count})


def reloaded(problem):
    solve(problem).save("saved")
    return load("saved")


def query(problem, expression, count, kind="__call__"):
    solution, rng = reloaded(problem), np.random.default_rng(0)
    points = {c: rng.uniform(*span, count) for c, span in zip(problem.domain, solution.region.box)}
    return partial(getattr(solution, kind), expression, points)


def fresh(problem, action):
    reloaded(problem)
    return lambda: action(load("saved"))


def command(*arguments):
    return partial(process, ENGINE, *arguments)


def evaluation(count):
    reloaded(ringdown())
    return command("eval", "saved", "diff(x, t)", "--at", f"t=0:2:{count}")


def compiling(count):
    sp.core.cache.clear_cache()
    return compile_problem(ring(count), registry_with().finder("function"))


FIELD, GRADIENT = sp.Function("u")(x, t), sp.Function("p")(x, y).diff(x)
EQUATIONS, PIECES, POINTS = (10, 100), (100, 1000), (100_000, 1_000_000)
# Each prepares, for a size, the action to be timed.
CASES = {
    "state and compile equations": (EQUATIONS, lambda n: partial(compiling, n)),
    "solve equations": (EQUATIONS, lambda n: partial(solve, ring(n))),
    "solve pieces": (PIECES, lambda n: partial(solve, in_pieces(n))),
    "save pieces": (PIECES, lambda n: partial(solve(in_pieces(n)).save, "saved")),
    "load pieces": (PIECES, lambda n: fresh(in_pieces(n), repr)),
    "plot pieces": (PIECES, lambda n: fresh(in_pieces(n), lambda own: own.png())),
    "report pieces": (PIECES, lambda n: fresh(in_pieces(n), lambda own: report(own, "", [], {}))),
    "engine run, pieces": (PIECES, lambda n: command("run", "oscillator", f"--set=nu={2.8 * n}")),
    "points of an ODE": (POINTS, lambda n: query(in_pieces(1000), position.diff(t), n)),
    "bands of an ODE": (POINTS, lambda n: query(ringdown(), position.diff(t), n, "std")),
    "points of a PDE": (POINTS, lambda n: query(burgers(), FIELD.diff(x), n)),
    "bands of a PDE": (POINTS, lambda n: query(pressure(), GRADIENT, n, "std")),
    "engine eval, points with bands": (POINTS, evaluation),
    "plot a field with bands": ((1,), lambda _: fresh(pressure(), lambda own: own.png())),
    "engine run pressure": ((1,), lambda _: command("run", "pressure")),
}


def measure(name, size):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        seconds, result = median_time(CASES[name][1](size))
    print(json.dumps({"seconds": seconds, "child": result[1] if "engine" in name else None}))


if __name__ == "__main__" and sys.argv[1:2] == ["--measure"]:
    measure(sys.argv[2], int(sys.argv[3]))
elif __name__ == "__main__":
    for name in (name for name in CASES if all(word in name for word in sys.argv[1:])):
        found = {size: isolated(__file__, "--measure", name, size) for size in CASES[name][0]}
        cells = (
            f"{size:,}: {own['seconds']:.3g} s, {own['child'] or own['megabytes']:.0f} MB"
            for size, own in found.items()
        )
        print(f"{name:32}", *(f"{cell:32}" for cell in cells), flush=True)
