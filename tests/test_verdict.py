"""What cannot be solved is refused, with the right reason, and is never answered wrongly."""

import numpy as np
import pytest
from manufactured import trial
from support import U, a, at, b, bvp, check, ivp, oscillator, solve, t, u, w, x
from sympy import cos, exp, pi, sin, sqrt, tan

from engine import NotConverged, Problem, Table

du, ddu, dw, ddw = u.diff(t), u.diff(t, 2), w.diff(x), w.diff(x, 2)

# Each is a problem, and the reasons that would be right.
REFUSED = {
    "blow-up": (ivp(du - 1 - u**2, 2, u), "diverged"),
    "logarithmic blow-up": (ivp(du - exp(u), 2, u), "diverged"),
    "overflow": (ivp(du - u, 1000, u - 1), "diverged"),
    "pole in the forcing": (ivp(du - 1 / (t - 1), 2, u - 1), "diverged stalled"),
    "solution ends": (ivp(du + 1 / u, 2, u - 1), "diverged stalled"),
    "unstable": (ivp(du - 10 * (u - sin(t)) - cos(t), 5, u), "sensitive"),
    "canard": (ivp(0.01 * du - (t - 1) * (u - 1), 2, u - 2), "sensitive"),
    "branching at the start": (ivp(du - sqrt(u), 3, u), "not-unique"),
    "null mode": (bvp(ddw + 400 * pi**2 * w, [w], [w]), "not-unique"),
    "free constant": (bvp(ddw - cos(pi * x), [dw], [dw]), "not-unique"),
    "one condition twice": (ivp(ddu + u, 1, u - 1, 2 * u - 2), "not-unique"),
    "one equation twice": (
        ivp([a.diff(t) + b.diff(t), 2 * a.diff(t) + 2 * b.diff(t)], 1, a, b - 1),
        "not-unique",
    ),
    "free periodic mode": (Problem(ddu + u, {t: (0, 2 * pi)}, periodic=[t]), "not-unique"),
    "contradiction": (ivp(du + u, 1, u - 1, u - 2), "stalled"),
    "slight contradiction": (
        Problem(du + u, {t: (0, 1)}, conditions={U(0): 1, U(1): 0.3679}),
        "stalled",
    ),
    "past the fold": (bvp(ddw + 4 * exp(w), [w], [w]), "stalled"),
}


def refusal(problem, **options):
    with pytest.raises(NotConverged) as caught:
        solve(problem, **options)
    return caught.value


@pytest.mark.parametrize("name", REFUSED)
def test_reason(name):
    problem, reasons = REFUSED[name]
    failure = refusal(problem)
    assert failure.reason in reasons.split(), str(failure)
    assert not failure.solution.converged
    assert failure.reason in failure.solution.summary()


@pytest.mark.parametrize(
    "problem",
    [bvp(ddw + pi**2 * w - 1, [w], [w]), bvp(ddw - 1, [dw], [dw])],
    ids=["resonance", "fluxes that do not balance"],
)
def test_no_solution_is_not_reported_as_many(problem):
    with pytest.raises(NotConverged, match=r"cannot all hold|no solution"):
        solve(problem)


def test_blow_up_is_located_and_the_part_before_it_is_kept():
    failure = refusal(REFUSED["blow-up"][0])
    assert "t = 1.57" in str(failure)
    assert failure.solution(u, {t: 1}) == pytest.approx(float(tan(1)), rel=1e-7)
    with pytest.raises(ValueError, match="outside the domain"):
        failure.solution(u, {t: 1.9})


def test_time_runs_out():
    failure = refusal(ivp(ddu + u, 1e7, u - 1, du), max_seconds=0.3)
    assert failure.reason == "time"
    assert "max_seconds" in str(failure)


def test_no_time_at_all_still_gives_a_solution():
    failure = refusal(oscillator(), max_seconds=1e-9)
    assert failure.reason == "time"
    assert np.isfinite(failure.solution(u, {t: 0}))


def test_tolerance_below_rounding():
    failure = refusal(ivp(ddu + u, 100, u - 1, du), tolerance=1e-17)
    assert failure.reason in ("sensitive", "stalled")
    assert "tolerance" in str(failure)


def test_nan_names_the_term_and_the_point():
    failure = refusal(oscillator(equations=[ddu + u - sqrt(0.5 - t)], parameters={}))
    assert failure.reason == "diverged"
    assert "equation" in str(failure)
    assert "t = 0.5" in str(failure)


def test_leaving_a_table_is_named():
    rate = Table({"x": [0, 2], "a": [0, 2]})
    failure = refusal(ivp(du - a.func(u), 1, u - 1, parameters={a.func(x): rate}))
    assert "Table" in str(failure)
    assert "t = 0.693" in str(failure)


def test_near_resonance_is_refused_unless_the_tolerance_allows_for_it():
    """One rounding of k moves the solution by 1e-7."""
    k = np.pi * (1 + 1e-9)
    problem = bvp(ddw + k**2 * w - 1, [w], [w])
    assert refusal(problem).reason == "sensitive"
    check(problem, {w: lambda x: (1 - np.cos(k * (x - 0.5)) / np.cos(k / 2)) / k**2}, 1e-4)


def test_instability_is_solved_while_rounding_allows():
    problem = Problem(du - 10 * (u - sin(t)) - cos(t), {t: (0, 1)}, conditions=at(0, u))
    check(problem, {u: sin(t)})


@pytest.mark.parametrize("seed", range(25))
def test_no_wrong_answer_to_a_manufactured_problem(seed):
    solved, error, estimate, tolerance = trial(seed)
    assert not solved or (error <= 3 * tolerance and estimate <= tolerance)


def test_most_manufactured_problems_are_solved():
    assert sum(trial(seed).solved for seed in range(25)) >= 22


@pytest.mark.parametrize("seed", [26, 120, 290])
def test_coarse_solution_is_not_taken_for_a_contradiction(seed):
    assert trial(seed).solved
