"""Burgers' equation to the last digits, against Cole and Hopf: python records.py [DEVICE]."""

import sys

import numpy as np
import sympy as sp
from peers.cases import burgers_exact, reference
from timing import relative_error

from engine import solve
from engine_problems.burgers import burgers

x, t = sp.symbols("x t")
points, device = reference("burgers")[0], (*sys.argv[1:], "cpu")[0]
for nu, tolerance in ((0.01, 1e-12), (0.01 / np.pi, 1e-9)):
    solution = solve(burgers().with_values({"nu": nu}), tolerance=tolerance, device=device)
    found = solution(sp.Function("u")(x, t), dict(zip((x, t), points.T)))
    print(
        f"nu = {nu:.3g} to {tolerance:g}: {solution.record.seconds:.1f} s, error "
        f"{relative_error(found, burgers_exact(*points.T, nu)):.1e}, "
        f"estimate {solution.error_estimate:.1e}"
    )
