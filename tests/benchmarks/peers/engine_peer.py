"""Time one default solve, verdict included: python engine_peer.py CASE TOLERANCE SEED."""

import json
import sys
import time

import cases
import numpy as np
import sympy as sp
import torch  # noqa: F401  (imports stay off the clock, as for the peers)

from engine import Condition, Problem, solve

t, x, y = sp.symbols("t x y")
U = sp.Function("u")


def statement(case):
    if case in cases.OMEGA:
        u = U(t)
        start = [Condition(e, at={t: 0}) for e in (u - 1, u.diff(t))]
        return u, u.diff(t, 2) + cases.OMEGA[case] ** 2 * u, {t: (0, 1)}, start
    from engine import boundary

    if case == "burgers":
        u = U(x, t)
        equation = u.diff(t) + u * u.diff(x) - cases.NU * u.diff(x, 2)
        edges = [Condition(u + sp.sin(sp.pi * x), at={t: 0}), Condition(u, at=boundary(x))]
        return u, equation, {x: (-1, 1), t: (0, 1)}, edges
    u = U(x, y)
    source = cases.HELMHOLTZ_AMPLITUDE * sp.sin(sp.pi * x) * sp.sin(4 * sp.pi * y)
    equation = u.diff(x, 2) + u.diff(y, 2) + u - source
    return u, equation, {x: (-1, 1), y: (-1, 1)}, [Condition(u, at=boundary(x, y))]


case, tolerance, seed = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
begun = time.perf_counter()
u, equation, domain, conditions = statement(case)
problem = Problem(equations=[equation], domain=domain, conditions=conditions)
solution = solve(problem, tolerance=tolerance, seed=seed, device="cpu")
seconds = time.perf_counter() - begun
points, exact = cases.reference(case)
error = np.linalg.norm(solution(u, dict(zip(domain, points.T))) - exact) / np.linalg.norm(exact)
print(json.dumps({"seconds": seconds, "error": float(error)}))
