"""Time neurodiffeq on one ODE case: python neurodiffeq_peer.py CASE --seconds S --seed K."""

import cases
import torch
import torch._dynamo  # torch.optim imports this lazily; keep it off the clock
from neurodiffeq import diff
from neurodiffeq.conditions import IVP, NoCondition
from neurodiffeq.generators import Generator1D
from neurodiffeq.networks import FCNN, SinActv
from neurodiffeq.solvers import Solver1D

DOCS = dict(library_defaults=True, normalize=False, hard=True)
TUNED = dict(
    library_defaults=False, normalize=True, hard=False, scale=1.5, history=100, loss_scale=1e12
)
SETUPS = {
    "oscillator": {"docs": DOCS, "best": TUNED | dict(hidden=[32], points=100)},
    "oscillator20": {"docs": DOCS, "best": TUNED | dict(hidden=[128], points=300)},
}


def tuned_options(s, end):
    def loss(residual, funcs, coords):
        (x,), (t,) = funcs, coords  # the first point is t = 0
        start = 0 if s["hard"] else (x[0, 0] - 1) ** 2 + diff(x, t)[0, 0] ** 2
        # torch's L-BFGS drops curvature pairs below an absolute 1e-10; a larger loss avoids that.
        return s["loss_scale"] * ((residual**2).mean() + start)

    net = FCNN(hidden_units=s["hidden"], actv=SinActv)
    with torch.no_grad():
        net.NN[0].weight *= s["scale"]
    points = Generator1D(s["points"], 0.0, end, method="equally-spaced")
    lbfgs = torch.optim.LBFGS(
        net.parameters(),
        max_iter=50,
        history_size=s["history"],
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )
    return dict(
        nets=[net],
        optimizer=lbfgs,
        train_generator=points,
        valid_generator=points,
        n_batches_valid=1,
        loss_fn=loss,
    )


def main():
    run = cases.Run("neurodiffeq", SETUPS)
    s = run.setup
    torch.set_num_threads(1)
    torch.manual_seed(run.seed)
    w = cases.OMEGA[run.case]
    # IVP's built-in constraint has a fixed time scale of 1, so rescale time itself.
    end = w if s["normalize"] else 1.0
    options = {} if s["library_defaults"] else tuned_options(s, end)
    condition = IVP(0.0, 1.0, 0.0) if s["hard"] else NoCondition()
    solver = Solver1D(
        lambda x, t: [diff(x, t, order=2) + (w / end) ** 2 * x],
        [condition],
        t_min=0.0,
        t_max=end,
        **options,
    )

    def predict(points):
        return solver.get_solution(best=False)(end * points[:, 0], to_numpy=True)

    done = False
    while not done:
        solver.fit(10 if s["library_defaults"] else 1, tqdm_file=None)
        done = run.record(predict)
    run.report(epochs=solver.global_epoch)


if __name__ == "__main__":
    main()
