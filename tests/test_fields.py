"""PDEs with readings: hidden fields, gauges and bands, against closed forms."""

import numpy as np
import pytest
import sympy as sp
from support import U, grid, relative_error, solve, t, values, x, y

import engine
from engine import Condition, Data, Problem, Unknown, boundary

field, plane = U(x, t), U(x, y)
BOX, SQUARE = {x: (0, 1), t: (0, 1)}, {x: (0, 1), y: (0, 1)}
DECAY = sp.exp(-(sp.pi**2) * t / 5) * sp.sin(sp.pi * x)


def readings(truths, box, count, sigma):
    rng = np.random.default_rng(0)
    sites = {c: rng.uniform(low, high, count) for c, (low, high) in box.items()}
    noisy = {name: values(v, sites) + rng.normal(0, sigma, count) for name, v in truths.items()}
    return {c.name: column for c, column in sites.items()} | noisy


def assert_band(solution, expression, truth, points, limit):
    found, expected = solution(expression, points), values(truth, points)
    std = solution.std(expression, points)
    assert relative_error(found, expected) < limit
    assert np.mean(abs(found - expected) <= 3 * std) > 0.9
    assert np.linalg.norm(std) < 2 * limit * np.linalg.norm(expected)


def test_diffusivity_equals_the_closed_form_fit():
    from scipy.optimize import curve_fit

    alpha, table = sp.Symbol("alpha"), readings({"u": DECAY}, BOX, 100, 0.01)
    known = [Condition(field - sp.sin(sp.pi * x), {t: 0}), Condition(field, boundary(x))]
    problem = Problem(
        field.diff(t) - alpha * field.diff(x, 2),
        BOX,
        conditions=known,
        parameters={alpha: Unknown(bounds=(0, None))},
        data=Data(table, sigma=0.01),
    )
    (value,), ((variance,),) = curve_fit(
        lambda _, a: np.exp(-a * np.pi**2 * table["t"]) * np.sin(np.pi * table["x"]),
        None, table["u"], [0.2], np.full(100, 0.01), absolute_sigma=True,
    )  # fmt: skip
    found = solve(problem).parameters[alpha]
    assert found.value == pytest.approx(value, abs=0.1 * found.std)
    assert found.std == pytest.approx(variance**0.5, rel=0.02)


def test_bands_widen_away_from_the_sensors():
    table = readings({"u": DECAY}, {x: (0.3, 0.7), t: (0, 1)}, 200, 0.005)
    solution = solve(Problem(field.diff(t) - field.diff(x, 2) / 5, BOX, data=Data(table)))
    assert_band(solution, field, DECAY, grid(BOX, 400), 0.05)
    assert solution.std(field, {x: 0, t: 0.5}) > 2 * solution.std(field, {x: 0.5, t: 0.5})


def test_unknown_source():
    source, shape = sp.Function("q")(t), sp.cos(sp.pi * x)
    truth = shape * sp.exp(-t) + sp.sin(3 * t)
    problem = Problem(
        field.diff(t) - field.diff(x, 2) / sp.pi**2 - source,
        BOX,
        conditions=[Condition(field - shape, {t: 0}), Condition(field.diff(x), boundary(x))],
        parameters={source: Unknown()},
        data=Data(readings({"u": truth}, BOX, 300, 0.01)),
    )
    assert_band(solve(problem), source, 3 * sp.cos(3 * t), grid({t: (0, 1)}, 50), 0.03)


def test_pressure_has_zero_mean_and_only_its_level_is_free(tmp_path):
    a, b, p = (sp.Function(name)(x, y) for name in "abp")
    inertia = [a * f.diff(x) + b * f.diff(y) + p.diff(axis) for f, axis in ((a, x), (b, y))]
    friction = [f.diff(x, 2) + f.diff(y, 2) for f in (a, b)]
    equations = [*(m - f / 10 for m, f in zip(inertia, friction)), a.diff(x) + b.diff(y)]
    table = readings({"a": x, "b": -y}, SQUARE, 300, 0.01)
    solve(Problem(equations, SQUARE, data=Data(table)), max_seconds=60).save(tmp_path / "flow")
    solution, points = engine.load(tmp_path / "flow"), grid(SQUARE, 100)
    assert solution.undetermined == ("p",)
    assert abs(solution(sp.Integral(p, (x, 0, 1), (y, 0, 1)))) < 1e-8
    assert np.isinf(solution.std(p, points)).all()
    assert_band(solution, p - p.subs({x: 0, y: 0}), -(x**2 + y**2) / 2, points, 0.03)
    assert_band(solution, p.diff(x), -x, points, 0.05)


def test_grid_with_cells_masked_by_an_obstacle():
    across, up = np.linspace(0, 1, 20)[:, None], np.linspace(0, 1, 20)[None, :]
    noisy = across * up + np.random.default_rng(0).normal(0, 0.01, (20, 20))
    hidden = (across - 0.5) ** 2 + (up - 0.5) ** 2 < 0.04
    problem = Problem(
        plane.diff(x, 2) + plane.diff(y, 2),
        SQUARE,
        region=(x - 0.5) ** 2 + (y - 0.5) ** 2 >= 0.04,
        data=Data({"x": across, "y": up, "u": np.ma.masked_where(hidden, noisy)}),
    )
    solution = solve(problem)
    assert solution.fit[plane].left_out == hidden.sum()
    assert_band(solution, plane, x * y, grid({x: (0, 0.25), y: (0, 1)}, 100), 0.03)


def test_wrong_model_is_flagged():
    alpha, table = sp.Symbol("alpha"), readings({"u": sp.sin(3 * x - 4 * t)}, BOX, 300, 0.01)
    equation, unknown = field.diff(t) - alpha * field.diff(x, 2), Unknown(bounds=(0, None))
    problem = Problem(equation, BOX, parameters={alpha: unknown}, data=Data(table, sigma=0.01))
    assert not solve(problem, max_seconds=120).fit[field].consistent


def test_fine_detail_is_not_taken_for_a_wrong_model():
    truth = sp.sin(x) * sp.exp(-t / 400) + sp.sin(30 * x) * sp.exp(-9 * t / 4) / 5
    table = readings({"u": truth}, BOX, 1000, 0.01)
    solution = solve(Problem(field.diff(t) - field.diff(x, 2) / 400, BOX, data=Data(table)))
    assert solution.fit[field].consistent
    assert_band(solution, field, truth, grid(BOX, 400), 0.01)


def test_diffusivity_from_three_sensors_and_a_poor_guess():
    alpha, (places, times) = sp.Symbol("alpha"), np.meshgrid([0.2, 0.5, 0.8], np.linspace(0, 1, 60))
    wave = np.exp(-2 * places) * np.sin(8 * times - 2 * places)
    table = {"x": places, "t": times, "u": np.random.default_rng(0).normal(wave, 0.005)}
    equation, unknown = field.diff(t) - alpha * field.diff(x, 2), Unknown(0.01, bounds=(0, None))
    found = solve(Problem(equation, BOX, parameters={alpha: unknown}, data=Data(table))).parameters
    assert abs(found[alpha].value - 1) < 3 * found[alpha].std < 0.1


def test_unfinished_fit_claims_no_error_bars():
    problem = Problem(
        field.diff(t) - field.diff(x, 2), BOX, data=Data(readings({"u": x}, BOX, 50, 0.1))
    )
    with pytest.raises(engine.NotConverged) as failure:
        solve(problem, max_seconds=1e-9)
    assert np.isnan(failure.value.solution.std(field, {x: 0.5, t: 0.5}))


def test_wave_speed_from_sensors_that_see_many_periods():
    speed, (places, times) = sp.Symbol("c"), np.meshgrid([0.2, 0.45, 0.7], np.linspace(0, 8, 200))
    modes = np.sin(np.pi * places) * np.cos(np.pi * times)
    modes += np.sin(2 * np.pi * places) * np.sin(2 * np.pi * times) / 3
    table = {"x": places, "t": times, "u": np.random.default_rng(0).normal(modes, 0.02)}
    problem = Problem(
        field.diff(t, 2) - speed**2 * field.diff(x, 2),
        {x: (0, 1), t: (0, 8)},
        conditions=Condition(field, boundary(x)),
        parameters={speed: Unknown(0.8, bounds=(0, None))},
        data=Data(table),
    )
    found = solve(problem, max_seconds=60).parameters[speed]
    assert abs(found.value - 1) < 3 * found.std < 0.01


def test_pieces_are_not_split_to_chase_a_wrong_model():
    table = readings({"u": sp.log((x + 0.2) ** 2 + y**2) + x**2 + y**2}, SQUARE, 600, 0.01)
    problem = Problem(plane.diff(x, 2) + plane.diff(y, 2), SQUARE, data=Data(table, sigma=0.01))
    solution = solve(problem, max_seconds=60)
    assert not solution.fit[plane].consistent
    assert len(solution.outcome.networks[0].mesh) == 1
