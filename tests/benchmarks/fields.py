"""Hidden fields: python fields.py calibration | rivals | scaling. `rivals` needs DeepXDE."""

import json
import os
import sys
import time

import numpy as np
from numpy.polynomial import chebyshev
from scipy.interpolate import LSQBivariateSpline
from sympy import Function, symbols
from timing import isolated, relative_error

from engine import solve
from engine_problems import synthesize
from engine_problems.pressure import pressure
from engine_problems.thermocouples import thermocouples

DRAWS, VISCOSITY = 50, 0.025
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


def spline(readings, across, up):
    """Smooth the velocities, take the pressure gradient that they imply, and integrate it."""
    knots = np.linspace(-0.5, 1, across + 2)[1:-1], np.linspace(-0.5, 0.5, up + 2)[1:-1]
    box = [-0.5, 1, -0.5, 0.5]
    u, v = (
        LSQBivariateSpline(
            readings["x"], readings["y"], readings[name], *knots, bbox=box, kx=5, ky=5
        ).ev
        for name in "uv"
    )
    gradient = [
        VISCOSITY * (f(X, Y, 2, 0) + f(X, Y, 0, 2))
        - u(X, Y) * f(X, Y, 1, 0)
        - v(X, Y) * f(X, Y, 0, 1)
        for f in (u, v)
    ]
    basis = chebyshev.chebvander2d((X - 0.25) / 0.75, 2 * Y, (10, 10))
    slope, same = np.vstack([chebyshev.chebder(np.eye(11)), np.zeros(11)]), np.eye(11)
    slopes = np.vstack([basis @ np.kron(slope / 0.75, same), basis @ np.kron(same, 2 * slope)])
    return basis @ np.linalg.lstsq(slopes, np.concatenate(gradient))[0]


def deepxde(readings, seconds, weight):
    """A tanh network of three layers of 32: Adam for a tenth of the time, then L-BFGS."""
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde

    dde.config.set_default_float("float64")
    dde.config.set_random_seed(0)

    def flow(at, out):
        def d(i, j):
            return dde.grad.jacobian(out, at, i=i, j=j)

        friction = [
            sum(dde.grad.hessian(out, at, component=i, i=j, j=j) for j in (0, 1)) for i in (0, 1)
        ]
        momentum = [
            out[:, :1] * d(i, 0) + out[:, 1:2] * d(i, 1) + d(2, i) - VISCOSITY * friction[i]
            for i in (0, 1)
        ]
        return [*momentum, d(0, 0) + d(1, 1)]

    sites = np.column_stack([readings["x"], readings["y"]])
    seen = [
        dde.icbc.PointSetBC(sites, readings[n][:, None], component=i) for i, n in enumerate("uv")
    ]
    data = dde.data.PDE(dde.geometry.Rectangle([-0.5, -0.5], [1, 0.5]), flow, seen, 600)
    model = dde.Model(data, dde.nn.FNN([2, 32, 32, 32, 3], "tanh", "Glorot normal"))
    dde.optimizers.set_LBFGS_options(maxiter=10**6, gtol=0)
    dde.optimizers.LBFGS_options |= {"iter_per_step": 50, "fun_per_step": 70}
    for optimizer, share in (("adam", 0.1), ("L-BFGS", 0.9)):
        model.compile(optimizer, lr=3e-3, loss_weights=[weight] * 3 + [1, 1], verbose=0)
        model.train(10**6, callbacks=[dde.callbacks.Timer(share * seconds / 60)], verbose=0)
    return model.predict(np.column_stack([X, Y]))[:, 2]


def rivals():
    """Each rival is given the tuning that does best against the true pressure."""
    readings = synthesize.pressure(np.random.default_rng(0))
    solution = fitted(pressure(), readings)
    seconds = solution.record.seconds
    print(f"engine   {pressure_error(solution(p, {x: X, y: Y})):.2%} in {seconds:.1f} s")
    knots = [(across, up) for across in range(4) for up in range(6)]
    print(f"spline   {min(pressure_error(spline(readings, *k)) for k in knots):.2%}", flush=True)
    best = min(pressure_error(deepxde(readings, 10 * seconds, weight)) for weight in (0.1, 1))
    print(f"DeepXDE  {best:.2%} in {10 * seconds:.0f} s")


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
    {"calibration": calibration, "rivals": rivals, "scaling": scaling}[sys.argv[1]]()
