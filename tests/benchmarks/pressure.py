"""Pressure from velocities, beside a smoothing spline and DeepXDE, which must be installed.

Each rival is told the viscosity, and gets the tuning that does best against the true pressure.
"""

import os
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
import sympy as sp
import torch
from numpy.polynomial import chebyshev
from scipy.interpolate import BSpline
from timing import median_time, relative_error

from engine import Data, Problem, solve

DRAWS = 8
x, y, t = sp.symbols("x y t")
RATE, FADE = 20 - sp.sqrt(400 + 4 * sp.pi**2), sp.exp(-t / 10)


class Flow(NamedTuple):
    box: dict
    viscosity: float
    vectors: int
    truth: tuple  # u, v and p


FLOWS = {
    "Taylor-Green vortex": Flow(
        {x: (0, np.pi), y: (0, np.pi), t: (0, 2)},
        0.05,
        2000,
        (
            -sp.cos(x) * sp.sin(y) * FADE,
            sp.sin(x) * sp.cos(y) * FADE,
            -(sp.cos(2 * x) + sp.cos(2 * y)) / 4 * FADE**2,
        ),
    ),
    "Kovasznay flow": Flow(
        {x: (-0.5, 1), y: (-0.5, 0.5)},
        0.025,
        800,
        (
            1 - sp.exp(RATE * x) * sp.cos(2 * sp.pi * y),
            RATE / (2 * sp.pi) * sp.exp(RATE * x) * sp.sin(2 * sp.pi * y),
            (1 - sp.exp(2 * RATE * x)) / 2,
        ),
    ),
}


def ours(flow, sites, velocities, plane):
    u, v, p = (sp.Function(name)(*flow.box) for name in "uvp")
    momentum = [
        f.diff(t) + u * f.diff(x) + v * f.diff(y) + p.diff(axis)
        - flow.viscosity * (f.diff(x, 2) + f.diff(y, 2))
        for f, axis in ((u, x), (v, y))
    ]  # fmt: skip
    data = Data(dict(zip([*map(str, flow.box), "u", "v"], [*sites.T, *velocities.T])))
    solution = solve(Problem([*momentum, u.diff(x) + v.diff(y)], flow.box, data=data))
    return solution(p, dict(zip(flow.box, plane.T)))


def spline(flow, sites, velocities, plane, counts):
    """Smooth the velocities, take the pressure gradient that they imply, and integrate it."""
    lines = []
    for (low, high), count in zip(flow.box.values(), counts):
        degree = min(5, count - 1)
        knots = np.pad(np.linspace(low, high, count - degree + 1), degree, "edge")
        lines.append(BSpline(knots, np.eye(count), degree))

    def basis(points, axis=0, order=0):
        parts = (line(points[:, a], order * (a == axis)) for a, line in enumerate(lines))
        return reduce(lambda a, b: (a[..., None] * b[:, None]).reshape(len(a), -1), parts)

    weights = np.linalg.lstsq(basis(sites), velocities)[0]
    u, v = (basis(plane) @ weights).T[..., None]
    friction = flow.viscosity * (basis(plane, 0, 2) + basis(plane, 1, 2))
    change = basis(plane, 2, 1) if t in flow.box else 0
    gradient = (friction - u * basis(plane, 0, 1) - v * basis(plane, 1, 1) - change) @ weights
    halves = np.ptp(plane[:, :2], axis=0) / 2
    table = chebyshev.chebvander2d(*((plane[:, :2] - plane[0, :2]) / halves - 1).T, (10, 10))
    slope, same = np.vstack([chebyshev.chebder(np.eye(11)), np.zeros(11)]), np.eye(11)
    slopes = [table @ np.kron(slope / halves[0], same), table @ np.kron(same, slope / halves[1])]
    return table @ np.linalg.lstsq(np.vstack(slopes), gradient.T.ravel())[0]


def deepxde(flow, sites, velocities, plane, seconds, weight):
    """A tanh network of three layers of 32: Adam for a tenth of the time, then L-BFGS."""
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde

    dde.config.set_default_float("float64")
    dde.config.set_random_seed(0)
    torch.set_num_threads(1)

    def equations(at, out):
        def d(i, j):
            return dde.grad.jacobian(out, at, i=i, j=j) if j < len(flow.box) else 0

        def momentum(i):
            friction = sum(dde.grad.hessian(out, at, component=i, i=j, j=j) for j in (0, 1))
            inertia = d(i, 2) + out[:, :1] * d(i, 0) + out[:, 1:2] * d(i, 1)
            return inertia + d(2, i) - flow.viscosity * friction

        return [momentum(0), momentum(1), d(0, 0) + d(1, 1)]

    seen = [dde.icbc.PointSetBC(sites, velocities[:, [i]], component=i) for i in (0, 1)]
    box = dde.geometry.Hypercube(*map(list, zip(*flow.box.values())))
    network = dde.nn.FNN([len(flow.box), 32, 32, 32, 3], "tanh", "Glorot normal")
    model = dde.Model(dde.data.PDE(box, equations, seen, 600), network)
    dde.optimizers.set_LBFGS_options(maxiter=10**6, gtol=0)
    dde.optimizers.LBFGS_options |= {"iter_per_step": 50, "fun_per_step": 70}
    for optimizer, share in (("adam", 0.1), ("L-BFGS", 0.9)):
        model.compile(optimizer, lr=3e-3, loss_weights=[weight] * 3 + [1, 1], verbose=0)
        model.train(10**6, callbacks=[dde.callbacks.Timer(share * seconds / 60)], verbose=0)
    return model.predict(plane)[:, 2]


def error(method, flow, seed, *tuning):
    """A method's relative error in the pressure, apart from its level, on one draw of the noise."""
    rng, (low, high) = np.random.default_rng(seed), np.array([*flow.box.values()]).T
    truth = sp.lambdify(list(flow.box), flow.truth)
    sites = rng.uniform(low, high, (flow.vectors, len(low)))
    velocities = np.transpose(truth(*sites.T)[:2]) + rng.normal(0, 0.02, (flow.vectors, 2))
    lines = [*np.linspace(low, high, 30).T[:2], *((low + high)[2:, None] / 2)]
    plane = np.array([*product(*lines)])
    found, pressure = method(flow, sites, velocities, plane, *tuning), truth(*plane.T)[2]
    return relative_error(found - found.mean(), pressure - pressure.mean())


def tuned(method, flow, tunings):
    """The root-mean-square error over the draws, with the one tuning that does best on them."""
    return min(
        np.sqrt(np.mean([error(method, flow, seed, *tuning) ** 2 for seed in range(DRAWS)]))
        for tuning in tunings
    )


# The engine's runs come first, before DeepXDE changes torch's defaults.
timed = {name: median_time(partial(tuned, ours, flow, [()]), 1) for name, flow in FLOWS.items()}
for name, flow in FLOWS.items():
    seconds, found = timed[name][0] / DRAWS, timed[name][1]
    sizes = product(range(4, 11), range(4, 11), *[range(2, 5)] * (t in flow.box))
    smoothed = tuned(spline, flow, ([counts] for counts in sizes))
    trained = tuned(deepxde, flow, [(10 * seconds, weight) for weight in (0.1, 1)])
    print(
        f"{name}: engine {found:.2%} in {seconds:.1f} s, spline {smoothed:.2%}, "
        f"DeepXDE {trained:.2%} in {10 * seconds:.0f} s",
        flush=True,
    )
