"""Fits of ODEs to readings equal the maximum-likelihood ones, error bars included."""

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import quad
from scipy.interpolate import CubicSpline
from scipy.optimize import least_squares
from support import a, at, b, bvp, ivp, omega, relative_error, solve, t, u, w, x

from engine import Data, Experiment, Problem, ProblemError, Table, Unknown

k, m, q, u0, damping = sp.symbols("k m q u0 damping")
POSITIVE = (0, None)
TIMES = np.sort(np.random.default_rng(7).uniform(0, 1, 40))


def noise(sigma, seed=0, count=40):
    return sigma * np.random.default_rng(seed).normal(size=count)


def best_fit(misfits, start):
    """SciPy's estimates and their covariance, for misfits in units of sigma."""
    fit = least_squares(misfits, start, "3-point", x_scale="jac", xtol=1e-14, ftol=1e-14)
    return fit.x, np.linalg.inv(fit.jac.T @ fit.jac)


def assert_estimates(solution, names, estimates, covariance, within=1e-3):
    for name, value, std in zip(names, estimates, np.sqrt(np.diag(covariance))):
        found = solution.parameters[name]
        assert found.value == pytest.approx(value, abs=within * std)
        assert found.std == pytest.approx(std, rel=within)
        assert found.inferred


def decay(*data, rate=None):
    parameters = {k: rate or Unknown(), u0: Unknown()}
    return ivp(u.diff(t) + k * u, 1, u - u0, parameters=parameters, data=list(data))


def decayed(p, times=TIMES):
    return p[1] * np.exp(-p[0] * times)


def ringing(p):
    frequency, friction, cosine, sine = p
    phase = np.sqrt(frequency**2 - friction**2 / 4) * TIMES
    return np.exp(-friction * TIMES / 2) * (cosine * np.cos(phase) + sine * np.sin(phase))


DECAYED = decayed([2, 3]) + noise(0.05)
RINGING = ringing([12.57, 2, 1, 0]) + noise(0.05)


def spring(**parameters):
    return Problem(
        u.diff(t, 2) + damping * u.diff(t) + omega**2 * u,
        {t: (0, 1)},
        parameters={"omega": Unknown(10, bounds=POSITIVE), "damping": Unknown(1)} | parameters,
        data=Data({"t": TIMES, "u": RINGING}, sigma=0.05),
    )


@pytest.mark.parametrize("guess", [None, 0.1, 10, 1000])
def test_from_a_poor_guess_with_no_initial_values(guess):
    solution = solve(spring(omega=Unknown(guess, bounds=POSITIVE)))
    expected = best_fit(lambda p: (ringing(p) - RINGING) / 0.05, [12.57, 2, 1, 0])
    assert_estimates(solution, [omega, damping], *expected)
    assert solution.fit[u].consistent
    assert not solution.undetermined


@pytest.mark.parametrize(("seconds", "volts"), [(1e-9, 1e6), (1e7, 1e-12)])
def test_in_any_units(seconds, volts):
    data = Data({"t": TIMES * seconds, "u": DECAYED * volts}, sigma=0.05 * volts)
    solution = solve(decay(data).replace(domain={t: (0, seconds)}))
    estimates, covariance = best_fit(lambda p: (decayed(p) - DECAYED) / 0.05, [2, 3])
    units = np.array([1 / seconds, volts])
    assert_estimates(solution, [k, u0], estimates * units, covariance * np.outer(units, units))


def test_sigma_for_each_reading():
    sigma = np.linspace(0.01, 0.2, 40)
    readings = decayed([2, 3]) + noise(sigma)
    solution = solve(decay(Data({"t": TIMES, "u": readings, "error": sigma}, sigma="error")))
    expected = best_fit(lambda p: (decayed(p) - readings) / sigma, [2, 3])
    assert_estimates(solution, [k, u0], *expected)


def test_estimated_sigma():
    solution = solve(decay(Data({"t": TIMES, "u": DECAYED})))
    estimates, covariance = best_fit(lambda p: decayed(p) - DECAYED, [2, 3])
    variance = np.sum((decayed(estimates) - DECAYED) ** 2) / (40 - 2)
    assert_estimates(solution, [k, u0], estimates, covariance * variance)
    assert solution.fit[u].sigma == pytest.approx(variance**0.5, rel=1e-4)


@pytest.mark.parametrize("given", [None, {a: 0.002, b: 0.1}], ids=["estimated", "by expression"])
def test_sigma_for_each_column(given):
    first, second = np.exp(-2 * TIMES) + noise(0.002), 1 - np.exp(-2 * TIMES) + noise(0.1, 1)
    data = Data({"t": TIMES, "a": first, "b": second}, sigma=given)
    equations = [a.diff(t) + k * a, b.diff(t) - k * a]
    solution = solve(ivp(equations, 1, a - 1, b, parameters={k: Unknown()}, data=data))
    sigmas = solution.fit[a].sigma, solution.fit[b].sigma
    assert sigmas == pytest.approx((0.002, 0.1), rel=1e-9 if given else 0.3)

    def misfits(p):
        left = np.exp(-p[0] * TIMES)
        return np.concatenate([(left - first) / sigmas[0], (1 - left - second) / sigmas[1]])

    assert_estimates(solution, [k], *best_fit(misfits, [2]))


def test_readings_without_noise():
    solution = solve(decay(Data({"t": TIMES, "u": decayed([2, 3])})))
    assert solution.parameters[k].value == pytest.approx(2, rel=3e-8)
    assert solution.parameters[k].std < 1e-7
    assert solution.fit[u].consistent


@pytest.mark.parametrize(
    ("observed", "model"),
    [
        (u.diff(t), lambda p: -p[0] * decayed(p)),
        (u / (1 + u), lambda p: decayed(p) / (1 + decayed(p))),
        (sp.log(u), lambda p: np.log(decayed(p))),
        (sp.Integral(u.subs(t, x), (x, 0, t)), lambda p: (p[1] - decayed(p)) / p[0]),
    ],
    ids=["derivative", "ratio", "logarithm", "running total"],
)
def test_observed_expression(observed, model):
    readings = model([2, 3]) + noise(0.01)
    data = Data(
        {"time": TIMES, "z": readings}, at={t: "time"}, observed={observed: "z"}, sigma=0.01
    )
    solution = solve(decay(data))
    assert_estimates(solution, [k, u0], *best_fit(lambda p: (model(p) - readings) / 0.01, [2, 3]))
    assert solution.fit[observed].readings == 40


@pytest.mark.parametrize("bounds", [POSITIVE, (None, None)], ids=["positive", "unbounded"])
def test_logistic_growth_with_no_guesses(bounds):
    def model(p):
        return p[1] / (1 + (p[1] / p[2] - 1) * np.exp(-p[0] * 60 * TIMES))

    readings = model([0.25, 1e6, 1e3]) + noise(1e4)
    parameters = {k: Unknown(bounds=bounds), q: Unknown(bounds=bounds)}
    data = Data({"t": 60 * TIMES, "u": readings}, sigma=1e4)
    solution = solve(ivp(u.diff(t) - k * u * (1 - u / q), 60, parameters=parameters, data=data))
    expected = best_fit(lambda p: (model(p) - readings) / 1e4, [0.25, 1e6, 1e3])
    assert_estimates(solution, [k, q], *expected)


def test_rates_far_apart():
    times = np.geomspace(1e-6, 1, 40)

    def model(p):
        return p[0] / (p[0] - p[1]) * (np.exp(-p[1] * times) - np.exp(-p[0] * times))

    readings = model([1e4, 2]) + noise(0.005)
    equations = [a.diff(t) + k * a, b.diff(t) - k * a + q * b]
    parameters = {k: Unknown(bounds=POSITIVE), q: Unknown(bounds=POSITIVE)}
    data = Data({"t": times, "b": readings}, sigma=0.005)
    solution = solve(ivp(equations, 1, a - 1, b, parameters=parameters, data=data))
    expected = best_fit(lambda p: (model(p) - readings) / 0.005, [1e4, 2])
    assert_estimates(solution, [k, q], *expected)


def thrown(p):
    """The speed under gravity and quadratic drag, from 1 upward."""
    root = np.sqrt(p[0])
    phase = np.arctan(root) - 2 * root * TIMES
    return np.where(phase > 0, np.tan(phase), np.tanh(phase)) / root


@pytest.mark.parametrize(
    ("rate", "model"),
    [
        (-2 - 2 * k * u * abs(u), thrown),
        (sp.Max(0, t - k), lambda p: 1 + np.maximum(TIMES - p[0], 0) ** 2 / 2),
        (k * sp.Heaviside(t - 0.3), lambda p: 1 + p[0] * np.maximum(TIMES - 0.3, 0)),
        (k * sp.DiracDelta(t - 0.3), lambda p: 1 + p[0] * (TIMES > 0.3)),
    ],
    ids=["quadratic drag", "start of a ramp", "height of a step", "size of a kick"],
)
def test_model_that_is_not_smooth(rate, model):
    readings = model([0.4]) + noise(0.002)
    data = Data({"t": TIMES, "u": readings}, sigma=0.002)
    solution = solve(ivp(u.diff(t) - rate, 1, u - 1, parameters={k: Unknown(0.5)}, data=data))
    assert_estimates(solution, [k], *best_fit(lambda p: (model(p) - readings) / 0.002, [0.4]))


@pytest.mark.parametrize("weight", [1, 1e4])
def test_equation_with_a_fixed_weight_is_approximate_physics(weight):
    strict = decay(Data({"t": TIMES, "u": DECAYED}, sigma=0.05))
    loose = strict.replace(equations=strict.equations[0].replace(weight=weight))
    exact, approximate = solve(strict), solve(loose, max_seconds=5)
    assert approximate.parameters[k].std > exact.parameters[k].std
    assert approximate.parameters[k].value == pytest.approx(
        2, abs=3 * approximate.parameters[k].std
    )


def test_correlations_and_bands():
    solution = solve(decay(Data({"t": TIMES, "u": DECAYED}, sigma=0.05)))
    (rate, start), covariance = best_fit(lambda p: (decayed(p) - DECAYED) / 0.05, [2, 3])
    correlation = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    assert solution.correlations["k", "u0"] == pytest.approx(correlation, abs=1e-5)
    slopes = np.array([-TIMES * start, np.ones(40)]) * np.exp(-rate * TIMES)
    band = np.sqrt(np.einsum("it,ij,jt->t", slopes, covariance, slopes))
    assert solution.std(u, {t: TIMES}) == pytest.approx(band, rel=1e-4)
    assert solution.std(1 / k) == pytest.approx(covariance[0, 0] ** 0.5 / rate**2, rel=1e-4)
    squares = np.sum((decayed([rate, start]) - DECAYED) ** 2) / 0.05**2
    assert solution.fit[u].chi2 == pytest.approx(squares / 38, rel=1e-4)


@pytest.mark.parametrize(("bounds", "end"), [((0, 1.97), 1.97), ((2.05, None), 2.05)])
def test_estimate_at_a_bound(bounds, end):
    data = Data({"t": TIMES, "u": DECAYED}, sigma=0.05)
    solution = solve(decay(data, rate=Unknown(bounds=bounds)))
    (start,), _ = best_fit(lambda p: decayed([end, *p]) - DECAYED, [3])
    assert solution.parameters[k].value == pytest.approx(end, rel=1e-12)
    assert solution.parameters[u0].value == pytest.approx(start, rel=1e-7)
    assert solution.parameters[k].at_bound
    assert not solution.parameters[u0].at_bound
    assert "at a bound" in solution.summary()


@pytest.mark.parametrize("sigma", [0.05, None])
def test_robust_fit_ignores_outliers(sigma):
    readings = DECAYED + 2.0 * np.isin(np.arange(40), [5, 25, 33])
    solution = solve(decay(Data({"t": TIMES, "u": readings}, sigma=sigma, robust=True)))
    (rate, _), covariance = best_fit(lambda p: (decayed(p) - DECAYED) / 0.05, [2, 3])
    assert solution.parameters[k].value == pytest.approx(rate, abs=covariance[0, 0] ** 0.5)
    assert solution.parameters[k].std == pytest.approx(covariance[0, 0] ** 0.5, rel=0.4)
    assert solution.fit[u].outliers == 3
    assert "3 beyond 4σ" in solution.summary()


def test_empty_cells_are_left_out_and_counted():
    gaps = np.arange(40) % 8 == 3
    solution = solve(decay(Data({"t": TIMES, "u": np.where(gaps, np.nan, DECAYED)}, sigma=0.05)))
    expected = best_fit(lambda p: (decayed(p) - DECAYED)[~gaps] / 0.05, [2, 3])
    assert_estimates(solution, [k, u0], *expected)
    assert (solution.fit[u].readings, solution.fit[u].left_out) == (35, 5)


def test_wrong_model_is_flagged_and_its_error_bars_widen():
    solution = solve(spring(damping=0))
    fit = solution.fit[u]
    assert not fit.consistent
    assert "REJECT" in solution.summary().splitlines()[0]
    _, covariance = best_fit(lambda p: (ringing([p[0], 0, *p[1:]]) - RINGING) / 0.05, [12.5, 1, 0])
    widened = np.sqrt(covariance[0, 0] * fit.chi2)
    assert solution.parameters[omega].std == pytest.approx(widened, rel=1e-3)


def test_error_bars_widen_for_correlated_misfits():
    times, memory = np.linspace(0, 1, 1000), 0.9
    drift = np.convolve(noise(0.01, count=1000), memory ** np.arange(200))[:1000]
    readings = decayed([2, 3], times) + drift
    solution = solve(decay(Data({"t": times, "u": readings})))
    _, covariance = best_fit(lambda p: (decayed(p, times) - readings) / drift.std(), [2, 3])
    true_std = np.sqrt(covariance[0, 0] * (1 + memory) / (1 - memory))
    assert solution.fit[u].correlation == pytest.approx(memory, abs=0.05)
    assert true_std / 1.5 < solution.parameters[k].std < true_std * 2


def test_only_a_ratio_is_determined():
    problem = ivp(
        m * u.diff(t) + k * u,
        1,
        u - u0,
        parameters={m: Unknown(2, bounds=POSITIVE), k: Unknown(2, bounds=POSITIVE), u0: Unknown()},
        data=Data({"t": TIMES, "u": DECAYED}, sigma=0.05),
    )
    solution = solve(problem)
    (rate, _), covariance = best_fit(lambda p: (decayed(p) - DECAYED) / 0.05, [2, 3])
    assert set(solution.undetermined) == {"k", "m"}
    assert solution.parameters[k].std == solution.parameters[m].std == np.inf
    assert solution(k / m) == pytest.approx(rate, rel=1e-6)
    assert solution.std(k / m) == pytest.approx(covariance[0, 0] ** 0.5, rel=1e-3)
    assert np.isfinite(solution.std(u, {t: TIMES})).all()


def test_velocities_leave_the_position_free():
    readings = 1 - 3 * TIMES + noise(0.05)
    data = Data({"t": TIMES, "v": readings}, observed={u.diff(t): "v"}, sigma=0.05)
    solution = solve(Problem(u.diff(t, 2) - k, {t: (0, 1)}, parameters={k: Unknown()}, data=data))
    expected = best_fit(lambda p: (p[0] * TIMES + p[1] - readings) / 0.05, [-3, 1])
    assert_estimates(solution, [k], *expected)
    assert solution.undetermined == ("u",)
    assert solution.std(u, {t: 0.5}) == np.inf
    assert np.isfinite(solution.std([u.diff(t), u - u.subs(t, 0)], {t: 0.5})).all()


KNOTS = np.linspace(0, 1, 9)
SUPPLY = np.array([1, 3, 2, 0, -1, 2, 4, 1, 2.0])
INTERPOLANTS = {
    "linear": lambda s: np.interp(s, KNOTS, SUPPLY),
    "cubic": CubicSpline(KNOTS, SUPPLY),
    "previous": lambda s: SUPPLY[int(8 * s)],
}


@pytest.mark.parametrize("interpolation", INTERPOLANTS)
def test_measured_input(interpolation):
    totals = np.array(
        [quad(INTERPOLANTS[interpolation], 0, end, points=KNOTS[end > KNOTS])[0] for end in TIMES]
    )
    readings = 2 * totals + noise(0.05)
    table = Table({"t": KNOTS, "a": SUPPLY}, interpolation=interpolation)
    data = Data({"t": TIMES, "u": readings}, sigma=0.05)
    solution = solve(ivp(u.diff(t) - q * a, 1, u, parameters={a: table, q: Unknown()}, data=data))
    assert_estimates(solution, [q], *best_fit(lambda p: (p[0] * totals - readings) / 0.05, [2]))


def test_unknown_function():
    stiffness, sites = sp.Function("q")(x), np.linspace(0, 1, 200)
    problem = bvp(
        -w.diff(x, 2) + stiffness * w - (sp.pi**2 + 10 + 20 * x**2) * sp.sin(sp.pi * x),
        [w],
        [w],
        parameters={stiffness: Unknown()},
        data=Data({"x": sites, "u": np.sin(np.pi * sites) + noise(1e-3, count=200)}, sigma=1e-3),
    )
    solution, points = solve(problem), {x: sites[20:-20]}
    found, truth = solution(stiffness, points), 10 + 20 * points[x] ** 2
    assert relative_error(found, truth) < 0.1
    assert np.mean(abs(found - truth) < 3 * solution.std(stiffness, points)) > 0.9
    assert solution.std(stiffness, points).max() < 1.5


def test_experiments_share_constants():
    def model(p):
        return np.array([decayed([p[0], 3]), (p[1] - 1 / p[0]) * np.exp(-p[0] * TIMES) + 1 / p[0]])

    readings = model([2, -1]) + noise(0.05, count=(2, 40))
    cold, heated = (Data({"t": TIMES, "u": own}, sigma=0.05) for own in readings)
    experiments = {
        "cold": Experiment(conditions=at(0, u - 3), data=cold),
        "heated": Experiment(
            conditions=at(0, u - u0), parameters={q: 1, u0: Unknown()}, data=heated
        ),
    }
    shared = {k: Unknown(), q: 0}
    problem = Problem(
        u.diff(t) + k * u - q, {t: (0, 1)}, parameters=shared, experiments=experiments
    )
    solution = solve(problem)
    estimates, covariance = best_fit(lambda p: (model(p) - readings).ravel() / 0.05, [2, -1])
    assert_estimates(solution, [k, "u0[heated]"], estimates, covariance)
    for name, expected in zip(experiments, model(estimates)):
        assert solution(u, {t: TIMES}, experiment=name) == pytest.approx(expected, abs=1e-6)
    with pytest.raises(ProblemError, match="experiment="):
        solution(u, {t: 0})
    with pytest.raises(ProblemError, match="Did you mean cold"):
        solution(u, {t: 0}, experiment="colt")


def test_experiments_each_have_their_own_unknown():
    def model(p):
        return np.array([decayed([p[0], p[1]]), decayed([p[0], p[2]])])

    readings = model([2, 3, 1]) + noise(0.05, count=(2, 40))
    experiments = {
        name: Experiment(parameters={u0: Unknown()}, data=Data({"t": TIMES, "u": own}, sigma=0.05))
        for name, own in zip("ab", readings)
    }
    solution = solve(decay().replace(experiments=experiments))
    expected = best_fit(lambda p: (model(p) - readings).ravel() / 0.05, [2, 3, 1])
    assert_estimates(solution, [k, "u0[a]", "u0[b]"], *expected)
    assert solution.fit[u].readings == 80


def test_as_many_readings_as_unknowns():
    times = np.array([0.2, 0.7])
    solution = solve(decay(Data({"t": times, "u": decayed([2, 3], times)}, sigma=0.05)))
    expected = best_fit(lambda p: (decayed(p, times) - decayed([2, 3], times)) / 0.05, [2, 3])
    assert_estimates(solution, [k, u0], *expected)


def test_too_few_readings_to_estimate_sigma_claim_no_precision():
    times = np.array([0.2, 0.7])
    solution = solve(decay(Data({"t": times, "u": decayed([2, 3], times)})))
    assert solution.parameters[k].value == pytest.approx(2, rel=1e-6)
    assert not solution.parameters[k].std < 0.1


def test_history_follows_the_estimates():
    solution = solve(decay(Data({"t": TIMES, "u": DECAYED}, sigma=0.05, name="probe")))
    assert solution.history["parameter/k"][-1] == pytest.approx(solution.parameters[k].value)
    assert len(solution.history["loss/probe"]) == len(solution.history["loss/total"])
