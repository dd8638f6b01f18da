"""Quick PDEs, against closed forms."""

import numpy as np
import pytest
import sympy as sp
from support import U, at, check, grid, solve, t, x, y
from sympy import Eq, Integral, cos, exp, pi, sin

from engine import Condition, NotConverged, Problem, ProblemError, boundary, normal_derivative

z = sp.Symbol("z")
u, w, v, solid = U(x, t), U(x, y), sp.Function("v")(x, y), U(x, y, z)
level = sp.Function("level")(t)
SLAB, SQUARE, AROUND = {x: (0, 1), t: (0, 1)}, {x: (0, 1), y: (0, 1)}, {x: (-1, 1), y: (-1, 1)}
RING = {x: (0, 2 * pi), t: (0, 1)}
ENDS, EDGE = boundary(x), boundary(x, y)
STEP = sp.Piecewise((1, x < 0.5), (4, True))
SQUARED, HARMONIC = x**2 + y**2, exp(x) * sin(y)


def laplacian(f, axes=(x, y)):
    return sum(f.diff(axis, 2) for axis in axes)


def manufactured(operator, f, truth, domain, *places, **fields):
    """The problem that `truth` solves, with its values given at the places."""
    conditions = [Condition(f - truth, at=place) for place in places]
    problem = Problem(operator(f) - operator(truth), domain, conditions=conditions, **fields)
    return problem, {f: truth}


CASES = {
    "heat in SI units": (
        Problem(
            Eq(4e6 * u.diff(t), 200 * u.diff(x, 2)),
            {x: (0, 0.04), t: (0, 30)},
            conditions=[*at(0, u - 300 - 70 * sin(25 * pi * x)), Condition(u - 300, at=ENDS)],
        ),
        {u: 300 + 70 * sin(25 * pi * x) * exp(-5e-5 * (25 * pi) ** 2 * t)},
    ),
    "heat with literal conditions": (
        Problem(
            u.diff(t) - u.diff(x, 2),
            SLAB,
            conditions=[U(x, 0) - sin(pi * x / 2), U(0, t), u.diff(x).subs(x, 1)],
        ),
        {u: sin(pi * x / 2) * exp(-(pi**2) * t / 4)},
    ),
    "wave": (
        Problem(
            u.diff(t, 2) - 4 * u.diff(x, 2),
            SLAB,
            conditions=[
                Eq(u.diff(t).subs(t, 0), 2 * pi * sin(pi * x)),
                U(x, 0),
                Condition(u, ENDS),
            ],
        ),
        {u: sin(pi * x) * sin(2 * pi * t)},
    ),
    "periodic transport": (
        Problem(u.diff(t) + 5 * u.diff(x), RING, periodic=[x], conditions=at(0, u - sin(x))),
        {u: sin(x - 5 * t)},
    ),
    "periodic by a condition": (
        Problem(u.diff(t) + u.diff(x), RING, conditions=[U(x, 0) - sin(x), U(0, t) - U(2 * pi, t)]),
        {u: sin(x - t)},
    ),
    "schrödinger": (
        Problem(
            sp.I * u.diff(t) + u.diff(x, 2), RING, periodic=[x], conditions=at(0, u - cos(2 * x))
        ),
        {u: cos(2 * x) * exp(-4 * sp.I * t)},
    ),
    "imaginary start": manufactured(
        lambda f: f.diff(t) - f.diff(x, 2), u, sp.I * sin(x) * exp(-t), SLAB, {t: 0}, ENDS
    ),
    "two materials": (
        Problem(
            sum(sp.Derivative(STEP * w.diff(axis), axis) for axis in (x, y)),
            SQUARE,
            conditions=[U(0, y), U(1, y) - 1, Condition(w.diff(y), at=boundary(y))],
        ),
        {w: sp.Piecewise((1.6 * x, x < 0.5), (0.6 + 0.4 * x, True))},
    ),
    "burgers": manufactured(
        lambda f: f.diff(t) + f * f.diff(x) - f.diff(x, 2) / 5,
        u,
        1 - sp.tanh(5 * (x - t) / 2),
        SLAB,
        {t: 0},
        ENDS,
    ),
    "mixed derivative": manufactured(
        lambda f: laplacian(f) + f.diff(x, y) - f**3, w, sin(3 * x + y), SQUARE, EDGE
    ),
    "three dimensions": manufactured(
        lambda f: laplacian(f, (x, y, z)),
        solid,
        HARMONIC * cos(z),
        SQUARE | {z: (0, 1)},
        boundary(x, y, z),
    ),
    "clamped plate": (
        Problem(
            laplacian(laplacian(w)),
            SQUARE,
            conditions=[Condition(e(w - x * HARMONIC), EDGE) for e in (sp.Id, normal_derivative)],
        ),
        {w: x * HARMONIC},
    ),
    "parts of an edge": (
        Problem(
            laplacian(w),
            SQUARE,
            conditions=[
                Condition(w - HARMONIC, at=Eq(y, 0) | Eq(y, 1) | (Eq(x, 0) & (y <= 0.5))),
                Condition(normal_derivative(w) + HARMONIC, at=Eq(x, 0) & (y > 0.5)),
                Condition(normal_derivative(w) - HARMONIC, at=Eq(x, 1)),
            ],
        ),
        {w: HARMONIC},
    ),
    "different argument lists": (
        Problem(
            [u.diff(t) - u.diff(x, 2), level.diff(t) + u.diff(x).subs(x, 0)],
            SLAB,
            conditions=[*at(0, u - sin(x), level - 1), U(0, t), Eq(U(1, t), sin(1) * level)],
        ),
        {u: sin(x) * exp(-t), level: exp(-t)},
    ),
    "matrix equation": (
        Problem(
            Eq(sp.Matrix([laplacian(w), laplacian(v)]), 2 * sp.Matrix([v, -w])),
            SQUARE,
            conditions=Condition(sp.Matrix([w - exp(x) * cos(x), v + exp(x) * sin(x)]), at=EDGE),
        ),
        {w: exp(x) * cos(x), v: -exp(x) * sin(x)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_closed_form(name):
    check(*CASES[name], 1e-6, max_seconds=10)


def within(region):
    points = grid(AROUND)
    inside = sp.lambdify((x, y), region)(*points.values())
    return {axis: column[inside] for axis, column in points.items()}


@pytest.mark.parametrize(
    "region",
    [x + y <= 0, (x <= 0) | (y <= 0), abs(x) + abs(y) <= 1],
    ids=["triangle", "L", "diamond"],
)
@pytest.mark.parametrize("tolerance", [1e-4, 1e-6])
def test_region_with_corners(region, tolerance):
    problem, truth = manufactured(laplacian, w, HARMONIC, AROUND, EDGE, region=region)
    check(problem, truth, tolerance, within(region))


def test_disc_with_a_normal_derivative():
    truth = SQUARED + HARMONIC
    outward = x * truth.diff(x) + y * truth.diff(y)
    robin = Condition(Eq(normal_derivative(w) + w, outward + truth), at=EDGE)
    problem = Problem(laplacian(w) - 4, AROUND, region=SQUARED <= 1, conditions=robin)
    check(problem, {w: truth}, 1e-6, within(problem.region))


def test_normal_points_into_a_hole():
    truth = sp.log(SQUARED) / 2
    conditions = [
        Condition(normal_derivative(w) + 2, at=Eq(SQUARED, 0.25)),
        Condition(w, at=Eq(SQUARED, 1)),
    ]
    region = (SQUARED <= 1) & ~(SQUARED < 0.25)
    problem = Problem(laplacian(w), AROUND, region=region, conditions=conditions)
    check(problem, {w: truth}, 1e-4, within(region))


def test_double_integral_fixes_a_free_constant():
    truth = 2 + cos(pi * x) * cos(pi * y)
    conditions = [Condition(normal_derivative(w), at=EDGE), Integral(w, (x, 0, 1), (y, 0, 1)) - 2]
    check(Problem(laplacian(w - truth), SQUARE, conditions=conditions), {w: truth}, 1e-6)


def test_short_pulse_of_heat_from_cold():
    heating = u.diff(t) - u.diff(x, 2) - exp(-((1000 * (t - 0.6)) ** 2))
    problem = Problem(heating, SLAB, conditions=[U(x, 0), Condition(u.diff(x), at=ENDS)])
    assert solve(problem)(u, {x: 0.5, t: 1}) == pytest.approx(np.sqrt(np.pi) / 1000, rel=3e-4)


def test_integral_along_one_coordinate():
    solution, times = solve(CASES["wave"][0], tolerance=1e-6), np.linspace(0, 1, 7)
    energy = Integral(u.diff(t) ** 2 + 4 * u.diff(x) ** 2, (x, 0, 1))
    assert solution(energy, {t: times}) == pytest.approx(2 * np.pi**2, rel=1e-4)


@pytest.mark.parametrize(
    "problem",
    [
        Problem(u.diff(t) - u.diff(x, 2), SLAB, conditions=[U(x, 0) - sin(x), U(0, t)]),
        Problem(u.diff(t, 2) - u.diff(x, 2), RING, periodic=[x], conditions=[U(x, 0) - sin(x)]),
        Problem(laplacian(w), SQUARE, conditions=Condition(w - HARMONIC, at=ENDS)),
        Problem(
            laplacian(w) - cos(pi * x), SQUARE, conditions=Condition(normal_derivative(w), EDGE)
        ),
        Problem(
            laplacian(w),
            SQUARE,
            region=(x <= 0.3) | (x >= 0.7),
            conditions=[
                Condition(w - 1, at={x: 0}),
                Condition(normal_derivative(w), at=Eq(x, 0.3) | Eq(x, 0.7) | Eq(x, 1)),
                Condition(normal_derivative(w), at=boundary(y)),
            ],
        ),
    ],
    ids=["one end", "initial velocity", "two sides", "only fluxes", "island"],
)
def test_missing_condition(problem):
    with pytest.raises(NotConverged, match="not unique") as caught:
        solve(problem, max_seconds=10)
    assert caught.value.reason == "not-unique"


@pytest.mark.parametrize(
    ("region", "condition", "message"),
    [
        (SQUARED > 9, Condition(w, at=EDGE), "empty"),
        (SQUARED < 0, Condition(w, at={x: 0}), "empty"),
        (None, Condition(w, at=Eq(SQUARED, 9)), "holds nowhere"),
        (None, Condition(w, at=Eq(x, 1) & (y > 2)), "holds nowhere"),
        (SQUARED < 0.25, Condition(w, at={x: 1}), "holds nowhere"),
        (None, Condition(normal_derivative(w), at={x: 0}), "not on the region's edge"),
        (w > 0, Condition(w, at=EDGE), "only on coordinates"),
    ],
)
def test_bad_geometry(region, condition, message):
    with pytest.raises(ProblemError, match=message):
        solve(Problem(laplacian(w), AROUND, region=region, conditions=condition))


def test_inexact_steps_are_not_taken_for_coarse_pieces():
    f, heat = U(x, t), 1.05 + sp.cos(sp.pi * x) * sp.exp(-(sp.pi**2) * t / 20)
    truth = -heat.diff(x) / heat / 10  # by Cole and Hopf's transformation
    start = [Condition(f - truth, at={t: 0}), Condition(f, at=boundary(x))]
    equation = f.diff(t) + f * f.diff(x) - f.diff(x, 2) / 20
    solution = check(Problem(equation, {x: (0, 1), t: (0, 1)}, conditions=start), {f: truth}, 1e-10)
    assert len(solution.outcome.networks[0].mesh) < 60
