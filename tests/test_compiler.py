"""Compiled values and slopes, against SymPy."""

import numpy as np
import pytest
import sympy as sp
from support import a, b, compiled, ivp, t

from engine.compiler.functions import FUNCTIONS
from engine.compiler.lower import Lowering
from engine.compiler.program import Program

SCOPE = compiled(ivp([a.diff(t) + b, b.diff(t) - a], 1, a - 1, b)).scope
lower = Lowering(SCOPE.names[""], SCOPE.coordinates)
p, q = sp.symbols("p q", real=True)
PROBES = {p: lower(a), q: lower(b)}


def compiled(expression, columns):
    """The values of an expression of p, q and t, and its slopes by p and q."""
    program = Program([lower(expression.xreplace({p: a, q: b}))], SCOPE)
    columns = {PROBES.get(symbol) or lower(symbol): own for symbol, own in columns.items()}
    found = program.numbers(columns, slopes=True)
    slopes = {program.inputs[k]: slope for (_, k), slope in zip(program.pattern, found)}
    return program.numbers(columns)[0], {s: slopes.get(probe, 0) for s, probe in PROBES.items()}


def assert_matches_sympy(expression, columns):
    """The slopes are central differences in 40 digits, so they use none of SymPy's rules."""
    values, slopes = compiled(expression, columns)
    step = sp.Float("1e-12", 40)
    for k, value in enumerate(values):
        point = {symbol: sp.Float(own[k], 40) for symbol, own in columns.items()}

        def exact(shift, point=point):
            return expression.xreplace(point | shift).evalf(40)

        assert value == pytest.approx(complex(exact({})), rel=1e-11, abs=1e-13), expression
        for symbol in expression.free_symbols & slopes.keys():
            after, before = (exact({symbol: point[symbol] + h}) for h in (step, -step))
            slope = np.broadcast_to(slopes[symbol], values.shape)[k]
            expected = complex((after - before) / (2 * step))
            assert slope == pytest.approx(expected, rel=1e-10, abs=1e-12), (expression, symbol)


Z = p * sp.exp(sp.I * q)
# How to call the functions that do not take one argument in (0, 1).
CALLS = {
    **{f: f(1 + p) for f in (sp.acosh, sp.asec, sp.acsc, sp.acoth)},
    **{f: f(p, q) for f in (sp.atan2, sp.beta)},
    **{f: f(p - 0.5) for f in (sp.Abs, sp.sign, sp.Heaviside, sp.acot, sp.acsch, sp.sinc)},
    **{f: f(7 * p - 3) for f in (sp.floor, sp.ceiling, sp.frac)},
    **{f: f(sp.Rational(4, 3), 9 * p) for f in (sp.besselj, sp.bessely, sp.besseli, sp.besselk)},
    **{f: f(Z, evaluate=False) for f in (sp.re, sp.im, sp.arg, sp.conjugate)},
    **{
        f: sp.Piecewise((p**2, f(p, q)), (q, True))
        for f in (sp.Lt, sp.Le, sp.Gt, sp.Ge, sp.Eq, sp.Ne)
    },
    sp.Not: sp.Piecewise((p**2, sp.Not((p < q) & (q < 0.8))), (q, True)),
    sp.Mod: sp.Mod(7 * p - 3, q),
    sp.polygamma: sp.polygamma(1, p),
}
POINTS = {p: [0.13, 0.62, 0.87], q: [0.71, 0.33, 0.95]}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_function(function):
    assert_matches_sympy(CALLS[function] if function in CALLS else function(p), POINTS)


@pytest.mark.parametrize(
    "expression",
    [
        sp.sqrt(2) * p + sp.pi / q + sp.EulerGamma,
        p**q + 2**p + q**-3 + p ** sp.Rational(1, 3),
        sp.Max(p, q, 0.7) * sp.Min(p, q**2),
        sp.log(p, 10),
        sp.Abs(Z + 1) + sp.sin(Z) + sp.sqrt(Z),
        sp.Piecewise((p, (p < 0.2) | (q > 0.9)), (p * q, True)),
        sp.LambertW(-p / 3, -1),
        sp.polygamma(0, p),
    ],
    ids=str,
)
def test_expression(expression):
    assert_matches_sympy(expression, POINTS)


UNARY = (
    *(sp.sin, sp.cos, sp.tanh, sp.atan, sp.erf, sp.sech, sp.asinh, sp.Abs),
    lambda z: sp.exp(-(z**2)),
    lambda z: sp.log(1 + z**2),
    lambda z: sp.sqrt(2 + sp.sin(z)),
)
BINARY = (
    *(sp.Add, sp.Mul) * 2,
    lambda m, n: m / (1 + n**2),
    lambda m, n: (2 + sp.cos(m)) ** n,
    lambda m, n: sp.Piecewise((m, p < q), (n, True)),
)


def random_expression(rng, depth):
    if depth == 0:
        return [p, q, t][rng.integers(3)] * sp.Rational(int(rng.integers(1, 9)), 4)
    if rng.random() < 0.4:
        return UNARY[rng.integers(len(UNARY))](random_expression(rng, depth - 1))
    operands = (random_expression(rng, depth - 1) for _ in range(2))
    return BINARY[rng.integers(len(BINARY))](*operands)


@pytest.mark.parametrize("seed", range(40))
def test_random_expression(seed):
    rng = np.random.default_rng(seed)
    columns = dict(zip((p, q, t), rng.uniform(-1, 1, (3, 2))))
    assert_matches_sympy(random_expression(rng, 3), columns)


def test_unused_branch_leaks_no_nan():
    expression = sp.Piecewise((sp.sqrt(p) + sp.log(p), p > 0), (3 * p, True))
    values, slopes = compiled(expression, {p: [-1, 0, 1]})
    assert values.tolist() == [-3, 0, 1]
    assert slopes[p].tolist() == [3, 3, 1.5]


@pytest.mark.parametrize(
    "expression", [sp.sqrt(p), p**1.5, sp.log(p), sp.LambertW(p), sp.Piecewise((1, p > 0))], ids=str
)
def test_undefined_value_is_nan_and_not_clamped(expression):
    assert np.isnan(compiled(expression, {p: [-1]})[0]).all()


@pytest.mark.parametrize(
    ("expression", "value", "slope"),
    [(sp.sinc(p), 1, 0), (p**3, 0, 0), (sp.besselj(1, p), 0, 0.5), (sp.Si(p), 0, 1)],
    ids=str,
)
def test_slope_at_zero(expression, value, slope):
    values, slopes = compiled(expression, {p: [0]})
    assert (values[0], slopes[p][0]) == (value, slope)


@pytest.mark.parametrize(
    ("expression", "linear"),
    [
        (sp.sin(t) * a.diff(t) + b - t**2, True),
        (sp.Piecewise((a, t < 1), (b, True)), True),
        (a * b, False),
        (sp.Abs(a), False),
        (sp.sign(a) + b, False),
        (sp.Max(a, 0), False),
        (sp.Piecewise((1, a > 0), (2, True)) + b, False),
    ],
    ids=str,
)
def test_linearity(expression, linear):
    assert Program([lower(expression)], SCOPE).linear == linear


def test_every_spelling_of_a_derivative_at_a_point_lowers_alike():
    s = sp.Symbol("s")
    spellings = [a.diff(t).subs(t, 0), sp.Subs(a.func(s).diff(s), s, 0)]
    assert {lower(spelling) for spelling in spellings} == {lower(a.diff(t)).subs(lower(t), 0)}
    assert lower(a.func(2 * t).diff(t)) == 2 * lower(a.diff(t).subs(t, 2 * t))
