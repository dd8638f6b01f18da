"""Time DeepXDE (PyTorch) on one case: python deepxde_peer.py CASE --seconds S --seed K."""

import os

os.environ["DDE_BACKEND"] = "pytorch"

import cases
import deepxde as dde
import numpy as np
import torch
import torch._dynamo  # torch.optim imports this lazily; keep it off the clock

# "docs" takes its sizes from the nearest DeepXDE demo (with more points for the oscillators).
BASE = dict(
    activation="tanh",
    scale=None,
    hard=False,
    normalize=False,
    lr=1e-3,
    gtol=1e-8,
    history=100,
    refine=0,
    loss_scale=1,
    threads=2,
)
ODE = BASE | dict(hidden=[50] * 3, points=400, adam=10000, threads=1)
BURGERS = BASE | dict(hidden=[20] * 3, points=2540, adam=15000, threads=1)
HELMHOLTZ = BASE | dict(hidden=[150] * 3, activation="sin", hard=True, points=1600, adam=5000)
TUNED = BASE | dict(normalize=True, gtol=0, loss_scale=1e12, lr=1e-2)
SINE = TUNED | dict(activation="sin", threads=1)
SETUPS = {
    "oscillator": {
        "docs": ODE | dict(points=100),
        "best": SINE | dict(hidden=[32], scale=40, points=100, adam=0),
    },
    "oscillator20": {
        "docs": ODE,
        "best": SINE | dict(hidden=[128], scale=700, points=200, adam=300),
    },
    "burgers": {
        "docs": BURGERS,
        "best": TUNED
        | dict(
            hidden=[20] * 3,
            hard=True,
            points=2000,
            adam=500,
            lr=5e-3,
            refine=8,
            history=50,
            loss_scale=1e6,
        ),
    },
    "helmholtz": {
        "docs": HELMHOLTZ,
        "best": SINE | dict(hidden=[100], scale=60, points=1000, adam=200, threads=2),
    },
}


def oscillator(case, s):
    w = cases.OMEGA[case]
    unit = w if s["normalize"] else 1.0

    def equation(t, x):
        return (dde.grad.hessian(x, t) + w**2 * x) / unit**2

    def at_start(t, on_boundary):
        return on_boundary and np.isclose(t[0], 0)

    domain = dde.geometry.TimeDomain(0, 1)
    conditions = (
        []
        if s["hard"]
        else [
            dde.icbc.DirichletBC(domain, lambda t: 1, at_start),
            dde.icbc.OperatorBC(domain, lambda t, x, _: dde.grad.jacobian(x, t) / unit, at_start),
        ]
    )
    data = dde.data.PDE(domain, equation, conditions, s["points"], 2)
    return data, lambda t, n: 1 + torch.tanh(unit * t) ** 2 * n


def burgers(case, s):
    def equation(p, u):
        u_x, u_t = dde.grad.jacobian(u, p, j=0), dde.grad.jacobian(u, p, j=1)
        return u_t + u * u_x - cases.NU * dde.grad.hessian(u, p, i=0, j=0)

    domain = dde.geometry.GeometryXTime(dde.geometry.Interval(-1, 1), dde.geometry.TimeDomain(0, 1))
    conditions = (
        []
        if s["hard"]
        else [
            dde.icbc.DirichletBC(domain, lambda p: 0, lambda p, on: on),
            dde.icbc.IC(domain, lambda p: -np.sin(np.pi * p[:, :1]), lambda p, on: on),
        ]
    )
    data = dde.data.TimePDE(domain, equation, conditions, s["points"], 80, 160)
    return data, lambda p, n: -torch.sin(np.pi * p[:, :1]) + p[:, 1:] * (1 - p[:, :1] ** 2) * n


def helmholtz(case, s):
    unit = abs(cases.HELMHOLTZ_AMPLITUDE) if s["normalize"] else 1.0

    def equation(p, u):
        source = (
            cases.HELMHOLTZ_AMPLITUDE
            * torch.sin(np.pi * p[:, :1])
            * torch.sin(4 * np.pi * p[:, 1:])
        )
        return (
            dde.grad.hessian(u, p, i=0, j=0) + dde.grad.hessian(u, p, i=1, j=1) + u - source
        ) / unit

    domain = dde.geometry.Rectangle([-1, -1], [1, 1])
    conditions = [] if s["hard"] else [dde.icbc.DirichletBC(domain, lambda p: 0, lambda p, on: on)]
    data = dde.data.PDE(domain, equation, conditions, s["points"], 160)
    return data, lambda p, n: (1 - p[:, :1] ** 2) * (1 - p[:, 1:] ** 2) * n


class Stopwatch(dde.callbacks.Callback):
    def __init__(self, run):
        super().__init__()
        self.run = run

    def on_epoch_end(self):
        self.model.stop_training = self.run.record(self.model.predict)


def add_hard_points(model, count):
    """Residual-based refinement: add points drawn in proportion to |residual|."""
    pool = model.data.geom.random_points(20000)
    size = np.abs(model.predict(pool, operator=model.data.pde)).ravel()
    model.data.add_anchors(
        pool[np.random.choice(len(pool), count, replace=False, p=size / size.sum())]
    )


def main():
    run = cases.Run("deepxde", SETUPS)
    s = run.setup
    torch.set_num_threads(s["threads"])
    dde.config.set_default_float("float64")
    dde.config.set_random_seed(run.seed)
    build = {"burgers": burgers, "helmholtz": helmholtz}.get(run.case, oscillator)
    data, constraint = build(run.case, s)
    net = dde.nn.FNN([run.points.shape[1], *s["hidden"], 1], s["activation"], "Glorot normal")
    if s["scale"]:
        scale = torch.tensor(s["scale"])
        net.apply_feature_transform(lambda p: scale * p)
        torch.nn.init.uniform_(net.linears[0].bias, -np.pi, np.pi)  # FNN starts all biases at zero
    if s["hard"]:
        net.apply_output_transform(constraint)
    model = dde.Model(data, net)
    quiet = dict(callbacks=[Stopwatch(run)], display_every=10**9, verbose=0)

    if s["adam"]:
        model.compile("adam", lr=s["lr"], verbose=0)
        model.train(iterations=s["adam"], **quiet)
    # Each refinement round is 500 L-BFGS iterations; the last round runs until time is up.
    for maxiter in [500] * s["refine"] + [10**9]:
        if run.seconds >= run.budget:
            break
        dde.optimizers.set_LBFGS_options(maxcor=s["history"], gtol=s["gtol"], maxiter=maxiter)
        # By default callbacks see L-BFGS only every 1000 iterations.
        dde.optimizers.LBFGS_options.update(iter_per_step=50, fun_per_step=100)
        # torch's L-BFGS drops curvature pairs below an absolute 1e-10; a larger loss avoids that.
        model.compile("L-BFGS", loss_weights=[s["loss_scale"]] * (1 + len(data.bcs)), verbose=0)
        model.train(**quiet)
        if maxiter == 500:
            add_hard_points(model, 200)
    run.record(model.predict, force=True)
    run.report(steps=model.train_state.step, parameters=net.num_trainable_parameters())


if __name__ == "__main__":
    main()
