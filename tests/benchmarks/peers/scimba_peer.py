"""Time scimba_jax on one case: python scimba_peer.py CASE --seconds S --seed K."""

import cases
import jax
import jax.numpy as jnp
from scimba_jax.domains.meshless_domains.domains_1d import Segment1D
from scimba_jax.domains.meshless_domains.domains_2d import Square2D
from scimba_jax.nonlinear_approximation.approximation_spaces.approximation_spaces import (
    ApproximationSpace,
)
from scimba_jax.nonlinear_approximation.integration.monte_carlo import (
    DomainSampler,
    TensorizedSampler,
)
from scimba_jax.nonlinear_approximation.integration.monte_carlo_time import UniformTimeSampler
from scimba_jax.nonlinear_approximation.networks.mlp import MLP
from scimba_jax.nonlinear_approximation.numerical_solvers.projectors import Projector
from scimba_jax.physical_models.abstract_physical_model import AbstractPhysicalModel
from scimba_jax.physical_models.abstract_residuals import InitialResidual, InteriorResidual
from scimba_jax.physical_models.boundary_residuals import DirichletResidual
from scimba_jax.physical_models.initial_residuals import ProjectionResidual
from scimba_jax.utils.scimba_pytree import strip_weak_types

# The library's defaults (ENG, tanh, penalty conditions, 1000 fresh points per step).
DOCS = dict(
    hidden=[16, 16],
    activation="tanh",
    scale=1,
    hard=False,
    normalize=False,
    points=1000,
    edge_points=1000,
    resample=True,
    optimizer="ENG",
    options={},
    steps_per_call=1,
)
DAMPED = dict(linesearch="armijo", adaptive_matrix_regularization=True)
LOW_FLOOR = DAMPED | dict(adaptive_matrix_regularization_min=1e-16)
SINE = DOCS | dict(activation="sin", normalize=True, edge_points=1, options=LOW_FLOOR)
BEST = {
    "oscillator": SINE | dict(hidden=[16], scale=8, points=200, steps_per_call=5),
    "oscillator20": SINE | dict(hidden=[64], scale=80, points=400, steps_per_call=5),
    "burgers": DOCS | dict(hidden=[12] * 4, scale=2, hard=True, points=4000, options=DAMPED),
    "helmholtz": SINE | dict(hidden=[150], scale=12, points=1000, edge_points=300),
}
SETUPS = {case: {"docs": DOCS, "best": best} for case, best in BEST.items()}
TIME = (0.0, 1.0)


def oscillator(case, s):
    w = cases.OMEGA[case]
    unit = w if s["normalize"] else 1.0

    class Equation(InteriorResidual):
        def construct_residual(self, x):
            return (x.d_tt() + w**2 * x) / unit**2

    class Start(InitialResidual):
        def construct_residual(self, x):
            return type(x).cat([x, x.d_t() / unit]).set_t_0(0.0)

    model = AbstractPhysicalModel(time_domain=TIME)
    model.physical_residuals["interior"] = Equation(model_type="t", time_domain=TIME)
    space = dict(dims={"t": 1}, model_type="t", pre_processing=lambda t: s["scale"] * (2 * t - 1))
    if s["hard"]:
        space["post_processing"] = lambda n, t: 1 + jnp.tanh(unit * t) ** 2 * n
    else:
        model.physical_residuals["ic interior"] = Start(
            size=2, model_type="t", f_rhs=lambda: jnp.array([1.0, 0.0])
        )
    sampler = TensorizedSampler([UniformTimeSampler(TIME)], model_type="t", ic=not s["hard"])
    return model, space, sampler, lambda p: (p,)


def burgers(case, s):
    class Equation(InteriorResidual):
        def construct_residual(self, u):
            return u.d_t() + u * u.partial_derivative("x", 0) - cases.NU * u.laplacian("x")

    domain = Segment1D((-1.0, 1.0), is_main_domain=True)
    model = AbstractPhysicalModel(domain, TIME)
    model.physical_residuals[domain.get_label()] = Equation(
        domain, model_type="t_x", time_domain=TIME
    )
    space = dict(
        dims={"x": 1},
        model_type="t_x",
        pre_processing=lambda t, x: s["scale"] * jnp.concatenate([t, x]),
    )
    if s["hard"]:
        space["post_processing"] = lambda n, t, x: -jnp.sin(jnp.pi * x) + t * (1 - x**2) * n
    else:
        model.add_on_every_boundary(DirichletResidual, model_type="t_x", time_domain=TIME)
        model.add_initial_condition(
            ProjectionResidual, model_type="t_x", f_rhs=lambda x: -jnp.sin(jnp.pi * x)
        )
    samplers = [UniformTimeSampler(TIME), DomainSampler(domain)]
    sampler = TensorizedSampler(samplers, model_type="t_x", bc=not s["hard"], ic=not s["hard"])
    return model, space, sampler, lambda p: (p[:, 1:], p[:, :1])


def helmholtz(case, s):
    unit = abs(cases.HELMHOLTZ_AMPLITUDE) if s["normalize"] else 1.0

    class Equation(InteriorResidual):
        def construct_residual(self, u):
            return (u.laplacian("x") + u) / unit

    def source(x):
        return (
            cases.HELMHOLTZ_AMPLITUDE / unit * jnp.sin(jnp.pi * x[:1]) * jnp.sin(4 * jnp.pi * x[1:])
        )

    domain = Square2D([(-1.0, 1.0), (-1.0, 1.0)], is_main_domain=True)
    model = AbstractPhysicalModel(domain)
    model.physical_residuals[domain.get_label()] = Equation(domain, model_type="x", f_rhs=source)
    space = dict(
        dims={"x": 2}, model_type="x", pre_processing=lambda x: jnp.asarray(s["scale"]) * x
    )
    if s["hard"]:
        space["post_processing"] = lambda n, x: jnp.prod(1 - x**2) * n
    else:
        model.add_on_every_boundary(DirichletResidual, model_type="x")
    sampler = TensorizedSampler([DomainSampler(domain)], model_type="x", bc=not s["hard"])
    return model, space, sampler, lambda p: (p,)


def main():
    run = cases.Run("scimba", SETUPS)
    s = run.setup
    build = {"burgers": burgers, "helmholtz": helmholtz}.get(run.case, oscillator)
    model, space_options, sampler, columns = build(run.case, s)
    key, net_key = jax.random.split(jax.random.PRNGKey(run.seed))
    net = MLP(run.points.shape[1], 1, s["hidden"], s["activation"], key=net_key)
    space = ApproximationSpace(list_models=[(net, "scalar", None)], **space_options)
    projector = Projector(model, space, sampler, s["optimizer"], **s["options"])

    # Projector.project has no callback or time limit, so drive its single step.
    step = projector.build_one_step_optim(s["points"], s["edge_points"], s["edge_points"])

    def advance(state, _=None):
        _, space, key, optimizer = step(*state)
        return (space, key if s["resample"] else state[1], optimizer), None

    state = strip_weak_types((space, key, projector.optimizer))
    before = run.seconds
    train = jax.jit(lambda state: jax.lax.scan(advance, state, length=s["steps_per_call"])[0])
    train = train.lower(state).compile()
    run.compile_seconds = run.seconds - before

    predict = jax.jit(lambda space, p: projector.evaluator.evaluate_variables(space, *columns(p)))
    steps, done = 0, False
    while not done:
        state = jax.block_until_ready(train(state))
        steps += s["steps_per_call"]
        done = run.record(lambda p, state=state: predict(state[0], p))
    run.report(steps=steps, parameters=space.ndof, build_seconds=round(before, 3))


if __name__ == "__main__":
    main()
