"""ODEs solved with default settings, against closed forms and SciPy."""

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_bvp, solve_ivp
from scipy.special import xlogy
from support import U, a, at, b, bvp, c, check, grid, ivp, relative_error, s, solve, t, u, w, x
from sympy import Abs, DiracDelta, Eq, Heaviside, Integral, Piecewise, cos, exp, pi, sin, sqrt

from engine import Problem, Unknown

du, ddu, dw, ddw = u.diff(t), u.diff(t, 2), w.diff(x), w.diff(x, 2)
E, k = sp.symbols("E k")
EPOCH = 1.7e9
STEP = Piecewise((1, x < 0.5), (4, True))
V = sp.Function("V")(t)


def friction(t):
    swings = np.floor(t / np.pi)
    return (4.9 - 0.2 * swings) * np.cos(t) + 0.1 * (-1) ** swings


# Each is a problem and the closed form of its functions.
SMOOTH = {
    "coupled masses": (
        ivp([a.diff(t, 2) + 2 * a - b, b.diff(t, 2) + 2 * b - a], 10, a - 1, b, a.diff(), b.diff()),
        {a: (cos(t) + cos(sqrt(3) * t)) / 2, b: (cos(t) - cos(sqrt(3) * t)) / 2},
    ),
    "fifty periods": (ivp(ddu + u, 100 * pi, u - 1, du), {u: cos(t)}),
    "clamped beam": (bvp(w.diff(x, 4) + 1, [w, dw], [w, dw]), {w: -(x**2) * (1 - x) ** 2 / 24}),
    "robin end": (bvp(ddw - w, [dw + 2 * w - 3], [w - sp.E]), {w: exp(x)}),
    "from the far end": (
        Problem(du - u * cos(t), {t: (0, 30)}, conditions=at(30, u - exp(sin(30)))),
        {u: exp(sin(t))},
    ),
    "from the middle": (
        Problem(ddu + u, {t: (-20, 30)}, conditions=at(0, u, du - 1)),
        {u: sin(t)},
    ),
    "conductivity that varies": (
        bvp((w**3 * dw).diff(x), [w - 1], [w - 5]),
        {w: (1 + 624 * x) ** sp.Rational(1, 4)},
    ),
    "consistent extra condition": (
        Problem(du + u, {t: (0, 1)}, conditions=[Eq(U(0), 1), Eq(U(1), exp(-1))]),
        {u: exp(-t)},
    ),
    "complex": (ivp(sp.I * du - 3 * u, 5, u - 1), {u: exp(-3 * sp.I * t)}),
    "imaginary start": (ivp(du + u, 1, u - sp.I), {u: sp.I * exp(-t)}),
    "outgoing wave": (bvp(ddw + 25 * w, [w - 1], [dw - 5 * sp.I * w]), {w: exp(5 * sp.I * x)}),
    "leading coefficient of zero": (
        ivp(k * ddu + du + u, 1, u - 1, parameters={k: 0}),
        {u: exp(-t)},
    ),
    "bounds pick the branch": (
        ivp(du**2 - 1, 1, u, parameters={u: Unknown(guess=-t, bounds=(None, 0))}),
        {u: -t},
    ),
    "algebraic unknown": (Problem([a.diff(t) - b, a - sin(t)], {t: (0, 20)}), {b: cos(t)}),
}
SCALES = {
    "kelvin": (ivp(du + u - 300, 5, u - 300.5), {u: 300 + exp(-t) / 2}),
    "unix time": (
        Problem(ddu + u, {t: (EPOCH, EPOCH + 100)}, conditions=at(EPOCH, u - 1, du)),
        {u: lambda t: np.cos(t - EPOCH)},
    ),
    "femtoseconds": (ivp(ddu + 1e30 * u, 1e-13, u - 1e-25, du), {u: 1e-25 * cos(1e15 * t)}),
    "growth by 1e130": (ivp(du - u, 300, u - 1), {u: exp(t)}),
    "dip to 1e-22 and back": (ivp(du - 4 * (t - 5) * u, 10, u - 1), {u: exp(2 * t * (t - 10))}),
    "dip to 1e-72 and back": (
        ivp(0.003 * du - (t - 1) * u, 2, u - 2),
        {u: 2 * exp(500 * t * (t - 2) / 3)},
    ),
    "constant": (ivp(du - u * (1 - u), 20, u - 1), {u: 1}),
    "constant by cancellation": (ivp(du + u - sin(t) ** 2 - cos(t) ** 2, 20, u - 1), {u: 1}),
}
STIFF = {
    "fast transient": (
        ivp(du + 1e9 * (u - cos(t)) + sin(t), 10, u - 2),
        {u: cos(t) + exp(-1e9 * t)},
    ),
    "boundary layer": (
        bvp(1e-6 * ddw - dw, [w - 1], [w]),
        {w: lambda x: -np.expm1((x - 1) / 1e-6)},
    ),
    "turning point": (
        bvp(1e-8 * ddw + (x - 0.1) * dw, [w + 1], [w - 1], (-1, 1)),
        {w: sp.erf((x - 0.1) / sqrt(2e-8))},
    ),
    "many waves": (bvp(ddw + 300**2 * w, [w], [w - sin(300)]), {w: sin(300 * x)}),
}
SINGULAR = {
    "bessel": (bvp(x * ddw + dw + x * w, [w - 1], [], (0, 30)), {w: sp.besselj(0, x)}),
    "bessel between ends": (
        bvp(ddw + dw / x + w, [dw], [w - 1], (0, 2)),
        {w: sp.besselj(0, x) / sp.besselj(0, 2)},
    ),
    "legendre": (
        bvp(((1 - x**2) * dw).diff(x) + 12 * w, [], [w - 1], (-1, 1)),
        {w: sp.legendre(3, x)},
    ),
    "logarithm at the start": (ivp(du - sp.log(t), 1, u), {u: lambda t: xlogy(t, t) - t}),
    "tank until empty": (ivp(du + sqrt(u), 2, u - 1), {u: (1 - t / 2) ** 2}),
    "tank past empty": (
        ivp(du + sqrt(sp.Max(u, 0)), 3, u - 1),
        {u: lambda t: np.maximum(1 - t / 2, 0) ** 2},
    ),
}
ROUGH = {
    "quadratic drag": (
        ivp(du + 1 + u * Abs(u), 4, u - 1),
        {u: Piecewise((sp.tan(pi / 4 - t), t < pi / 4), (-sp.tanh(t - pi / 4), True))},
    ),
    "dry friction": (ivp(ddu + u + 0.1 * sp.sign(du), 30, u - 5, du), {u: friction}),
    "square wave": (ivp(du - sp.sign(sin(pi * t)), 20, u), {u: lambda t: 1 - abs(t % 2 - 1)}),
    "narrow pulses": (
        ivp(du - Piecewise((1000, sp.Mod(t, 1) < 0.001), (0, True)), 10, u),
        {u: lambda t: np.floor(t) + np.minimum(t % 1 * 1000, 1)},
    ),
    "narrow smooth pulse": (
        ivp(du - 1e-6 / (1e-12 + (t - 0.637) ** 2), 1, u),
        {u: sp.atan((t - 0.637) * 1e6) + sp.atan(0.637e6)},
    ),
    "kicks": (
        ivp(ddu + u - DiracDelta(t - 1) - 2 * DiracDelta(2 * t - 6), 10, u, du),
        {u: sin(t - 1) * Heaviside(t - 1) + sin(t - 3) * Heaviside(t - 3)},
    ),
    "derivative of a step": (
        ivp(du + u - V.diff(t), 3, u, parameters={V: Piecewise((0, t < 1), (2, True))}),
        {u: lambda t: 2 * np.exp(1 - t) * (t >= 1)},
    ),
    "two materials": (
        bvp(sp.Derivative(STEP * dw, x), [w], [w - 1]),
        {w: Piecewise((1.6 * x, x < 0.5), (0.6 + 0.4 * x, True))},
    ),
    "sign of the solution": (
        bvp(ddw - sp.sign(w), [w + 1.5], [w - 4], (-1, 2)),
        {w: x + x * Abs(x) / 2},
    ),
}
NONLOCAL = {
    "fredholm": (Problem(w - x - Integral(x * s * U(s), (s, 0, 1)), {x: (0, 1)}), {w: 1.5 * x}),
    "convolution": (ivp(du + Integral(U(t - s), (s, 0, t)), 10, u - 1), {u: cos(t)}),
    "kernel with a kink": (
        Problem(w + Integral(Abs(x - s) * U(s), (s, 0, 1)) - x**2 + x - 1.5, {x: (0, 1)}),
        {w: 1},
    ),
    "oscillating kernel": (
        ivp(du - Integral(cos(500 * s * t), (s, 0, 1)), 1, u),
        {u: sp.Si(500 * t) / 500},
    ),
    "pantograph": (ivp(du - U(t / 2) ** 2, 3, u - 1), {u: exp(t)}),
    "periodic": (
        Problem(du + u - sin(t), {t: (0, 2 * pi)}, periodic=[t]),
        {u: (sin(t) - cos(t)) / 2},
    ),
    "integral condition": (
        Problem(du + u, {t: (0, 1)}, conditions=[Eq(Integral(u, (t, 0, 1)), 1)]),
        {u: exp(-t) / (1 - exp(-1))},
    ),
}
CASES = SMOOTH | SCALES | STIFF | SINGULAR | ROUGH | NONLOCAL


@pytest.mark.parametrize("name", CASES)
def test_closed_form(name):
    check(*CASES[name])


@pytest.mark.parametrize("tolerance", [1e-3, 1e-6, 1e-9, 1e-12])
def test_tolerance(tolerance):
    check(ivp(du - u * (1 - u), 10, u - 0.1), {u: 1 / (1 + 9 * exp(-t))}, tolerance)


# Each is a problem, an expression, where to look, and its known value there.
VALUES = {
    "blasius": (
        bvp(w.diff(x, 3) + w * ddw / 2, [w, dw], [dw - 1], (0, 20)),
        (ddw, {x: 0}, 0.332057336215196),
    ),
    "pulse train": (
        Problem(du - exp(-1e6 * sin(t) ** 2) * 1e3 / sqrt(pi), {t: (1, 20)}, conditions=at(1, u)),
        (u, {t: 20}, 6 * (1 + 2.5e-7)),
    ),
    "window in another function": (
        ivp([a.diff(t) - 1, b.diff(t) - Piecewise((1, Abs(a - 63) < 0.005), (0, True))], 100, a, b),
        (b, {t: 100}, 0.01),
    ),
    "pulse in another function": (
        ivp([a.diff(t) - 1, b.diff(t) - exp(-((100 * (a - 63)) ** 2))], 100, a, b),
        (b, {t: 100}, np.sqrt(np.pi) / 100),
    ),
    "loads 1e-7 apart": (
        bvp(w.diff(x, 4) - DiracDelta(x - 0.5) - DiracDelta(x - 0.5000001), [w, ddw], [w, ddw]),
        (w, {x: 0.5}, 1 / 24),
    ),
    "zero by cancellation": (
        ivp([a.diff(t) + a, b.diff(t) + b, c.diff(t) - a + b], 2, a - 1, b - 1, c),
        (c, {t: 2}, 0),
    ),
    "zero by an identity": (ivp(du + u + 1 - sin(t) ** 2 - cos(t) ** 2, 20, u), (u, {t: 3}, 0)),
    "shooting": (
        Problem(
            du + k * u, {t: (0, 1)}, conditions={U(0): 1, U(1): 0.1}, parameters={k: Unknown()}
        ),
        (k, {}, np.log(10)),
    ),
    "period of van der pol": (
        ivp(
            ddu - k * (1 - u**2) * du + k**2 * u,
            1,
            du,
            periodic=[t],
            parameters={k: Unknown(guess=6), u: Unknown(guess=2 * cos(2 * pi * t))},
        ),
        (k, {}, 6.6632868593231),
    ),
}


@pytest.mark.parametrize("name", VALUES)
def test_known_value(name):
    problem, (expression, point, expected) = VALUES[name]
    assert solve(problem)(expression, point) == pytest.approx(expected, rel=1e-7, abs=1e-10)


@pytest.mark.parametrize(
    ("rates", "start", "end", "method"),
    [
        ([10 * (b - a), a * (28 - c) - b, a * b - 8 * c / 3], [-8, 7, 27], 5, "DOP853"),
        ([b, 20 * (1 - a**2) * b - a], [2, 0], 25, "LSODA"),
        (
            [1e4 * b * c - 0.04 * a, 0.04 * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2],
            [1, 0, 0],
            1e3,
            "LSODA",
        ),
    ],
    ids=["lorenz", "van der pol", "robertson"],
)
def test_against_scipy(rates, start, end, method):
    states, times = [a, b, c][: len(rates)], np.linspace(0, end, 500)
    right = sp.lambdify((t, states), rates)
    truth = solve_ivp(right, (0, end), start, method, times, rtol=1e-12, atol=1e-18).y
    equations = [Eq(f.diff(t), rate) for f, rate in zip(states, rates)]
    solution = solve(ivp(equations, end, *map(Eq, states, start)), tolerance=1e-7)
    for state, expected in zip(states, truth):
        assert relative_error(solution(state, {t: times}), expected) < 3e-7


def test_interior_shock():
    """Outside a layer at x = 1/4, the solution is x − 1 and x + 1/2."""
    solution = solve(bvp(0.001 * ddw + w * dw - w, [w + 1], [w - 1.5]))
    assert solution(w, {x: [0.1, 0.9]}) == pytest.approx([-0.9, 1.4], rel=1e-7)
    assert solution(w, {x: 0.24}) < 0 < solution(w, {x: 0.26})


@pytest.mark.parametrize("height", [0, 4])
def test_guess_picks_the_branch(height):
    mesh = np.linspace(0, 1, 200)
    start = height * np.array([np.sin(np.pi * mesh), np.pi * np.cos(np.pi * mesh)])
    reference = solve_bvp(
        lambda _, z: [z[1], -np.exp(z[0])], lambda p, q: [p[0], q[0]], mesh, start, tol=1e-7
    )
    guess = {w: Unknown(guess=height * sin(pi * x))}
    found = solve(bvp(ddw + exp(w), [w], [w], parameters=guess))(w, {x: mesh})
    assert relative_error(found, reference.sol(mesh)[0]) < 1e-6


@pytest.mark.parametrize(("guess", "level"), [(4, 1), (18, 2), (40, 3), (480, 10)])
def test_eigenvalue_nearest_the_guess(guess, level):
    conditions = [U(0), U(1), Eq(Integral(w**2, (x, 0, 1)), 1)]
    parameters = {E: Unknown(guess=guess)}
    problem = Problem(ddw / 2 + E * w, {x: (0, 1)}, conditions=conditions, parameters=parameters)
    assert solve(problem).parameters[E].value == pytest.approx((level * np.pi) ** 2 / 2, rel=3e-8)


def test_parameter_as_a_coordinate():
    f, box = U(t, k), {t: (0, 1), k: (1, 3)}
    check(Problem(f.diff(t) + k * f, box, conditions=at(0, f - 1)), {f: exp(-k * t)}, 1e-6)


def test_chain_of_thirty_equations():
    count = 30
    links = [sp.Function(f"f{i}")(t) for i in range(count)]
    padded, mode = [0, *links, 0], np.sin(np.pi * np.arange(1, count + 1) / (count + 1))
    equations = [f.diff(t) - (p - 2 * f + q) for p, f, q in zip(padded, links, padded[2:])]
    problem = ivp(equations, 50, *map(Eq, links, mode))
    rate = 4 * np.sin(np.pi / 2 / (count + 1)) ** 2
    check(problem, {links[7]: mode[7] * exp(-rate * t)}, points=grid(problem.domain, 100))
