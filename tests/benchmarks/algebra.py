"""How much of a large solve is dense linear algebra, and how near the machine's rate that runs.

Each operation's best rate is measured on large random matrices. A solve's efficiency is the time
that its operations would take at those rates, over the time that they took.
"""

import time
from collections import Counter

import numpy as np
import sympy as sp
import torch
from timing import median_time

from engine import Condition, Problem, boundary, solve
from engine_problems.burgers import burgers
from engine_problems.cavity import cavity

x, y, z, t = sp.symbols("x y z t")


def householder(matrix, *_, **__):
    short, long = sorted(matrix.shape[-2:])
    return matrix.shape[:-2].numel() * 2 * short**2 * (long - short / 3)


def product(left, right, **_):
    return 2 * left.numel() * right.shape[-1]


# Each is where torch keeps it, its count of operations, and large arguments made from A, QR, AᵀA.
OPERATIONS = {
    "geqrf": (torch, householder, lambda a, qr, gram: (a,)),
    "qr": (torch.linalg, householder, lambda a, qr, gram: (a, "r")),
    "ormqr": (
        torch,
        lambda a, _, b, **__: 2 * a.shape[1] * (2 * len(a) - a.shape[1]) * b.shape[1],
        lambda a, qr, gram: (*qr, a),
    ),
    "cholesky_ex": (torch.linalg, lambda a: len(a) ** 3 / 3, lambda a, qr, gram: (gram,)),
    "cholesky_inverse": (
        torch,
        lambda a: 2 * len(a) ** 3 / 3,
        lambda a, qr, gram: (torch.linalg.cholesky(gram),),
    ),
    "addmm_": (torch.Tensor, lambda _, a, b: product(a, b), lambda a, qr, gram: (+gram, a.T, a)),
}


def poisson(axes):
    u, truth = sp.Function("u")(*axes), sp.sin(sum(axes)) / (1 + sum(c**2 for c in axes) / 4)
    laplacian = sum((u - truth).diff(c, 2) for c in axes)
    edge = Condition(u - truth, at=boundary(*axes))
    return Problem(laplacian, dict.fromkeys(axes, (0, 1)), conditions=edge)


def soliton():
    u = sp.Function("u")(x, t)
    equation = sp.I * u.diff(t) + u.diff(x, 2) / 2 + sp.Abs(u) ** 2 * u
    start = Condition(u - 2 * sp.sech(x), at={t: 0})
    return Problem(equation, {x: (-12, 12), t: (0, 1.5)}, conditions=start, periodic=x)


CASES = {
    "Cavity at Re = 100, to 1e-4": (cavity(), 1e-4),
    "Cavity at Re = 400, to 1e-4": (cavity().with_values({"Re": 400}), 1e-4),
    "Schrödinger's breather, to 1e-4": (soliton(), 1e-4),
    "Poisson in five coordinates, to 1e-4": (poisson(sp.symbols("x:5")), 1e-4),
    "Burgers, to 1e-10": (burgers(), 1e-10),
}


def best_rates():
    a = torch.from_numpy(np.random.default_rng(0).normal(size=(2000, 4000))).T
    parts, rates = (a, torch.geqrf(a), a.T @ a), {}
    for name, (home, count, large) in OPERATIONS.items():
        arguments, function = large(*parts), getattr(home, name)
        rates[name] = count(*arguments) / median_time(lambda: function(*arguments))[0]  # noqa: B023
    return rates


def counted(name, function, count):
    def call(*arguments, **options):
        begun = time.perf_counter()
        result = function(*arguments, **options)
        seconds[name] += time.perf_counter() - begun
        operations[name] += count(*arguments, **options)
        return result

    return call


rates, seconds, operations = best_rates(), Counter(), Counter()
print("GFLOP/s:", ", ".join(f"{name} {rate / 1e9:.0f}" for name, rate in rates.items()))
for name, (home, count, _) in OPERATIONS.items():
    setattr(home, name, counted(name, getattr(home, name), count))
for title, (problem, tolerance) in CASES.items():
    seconds.clear(), operations.clear()
    whole, dense = solve(problem, tolerance=tolerance).record.seconds, seconds.total()
    ideal = sum(count / rates[name] for name, count in operations.items())
    print(f"{title}: {whole:.1f} s, {dense / whole:.0%} dense, at {ideal / dense:.0%}", flush=True)
