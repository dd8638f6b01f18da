"""Saving and loading: a solution comes back whole, and a bad file gets a clear error."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import U, a, at, b, bvp, ivp, omega, oscillator, s, solve, t, u, w, x, y

from engine import (
    Condition,
    Data,
    Experiment,
    NotConverged,
    Problem,
    ProblemError,
    Table,
    Unknown,
    boundary,
    load,
)

k, plane = sp.Symbol("k"), U(x, y)
TIMES = np.linspace(0, 1, 21)
READINGS = np.exp(-2 * TIMES) + 0.01 * np.random.default_rng(0).normal(size=21)
STEP = sp.Piecewise((1, (t > 0.2) & (t < 0.5)), (sp.Max(t, 0.7), True))


def forced(forcing):
    return ivp(u.diff(t) + u - a, 1, u, parameters={a: forcing})


# Each is a problem, what to ask of it, and any settings.
CASES = {
    "exact form": (oscillator(exact={u: sp.cos(omega * t)}), [u.diff(t, 2) / omega]),
    "complex": (ivp(u.diff(t) - k * u, 1, u - 1, parameters={k: 1 + 2j}), [u, k]),
    "table": (forced(Table({"t": TIMES, "a": READINGS})), [u, a]),
    "piecewise": (forced(STEP), [u, a]),
    "special functions": (forced(sp.besselj(1, t) + sp.Heaviside(t - 0.5) / 3 + 0.1), [u, a]),
    "integral": (forced(sp.Integral(U(s), (s, 0, t)) + 1), [u, a]),
    "impulse": (forced(sp.DiracDelta(t - 0.33)), [u]),
    "two materials": (
        bvp(sp.Derivative(STEP.subs(t, x) * w.diff(x), x) + 1, [w], [w]),
        [w, w.diff(x)],
    ),
    "region": (
        Problem(
            plane.diff(x, 2) + plane.diff(y, 2) + 1,
            {x: (-1, 1), y: (-1, 1)},
            region=x**2 + y**2 <= 1,
            conditions=Condition(plane, at=boundary(x, y)),
        ),
        [plane],
    ),
    "undetermined": (
        ivp(
            [u.diff(t) + k * s * u, b.diff(t) - u],
            1,
            parameters={k: Unknown(1), s: Unknown(1)},
            data=Data({"t": TIMES, "u": READINGS}),
        ),
        [u, b, k, k * s],
    ),
    "layers": (oscillator(), [u.diff(t)], {"network": {"hidden": [64], "fourier_features": 8}}),
    "float32": (forced(1), [u], {"dtype": "float32"}),
}


def reloaded(solution):
    solution.save("saved")
    return load("saved")


@pytest.mark.parametrize("name", CASES)
def test_round_trip(name):
    problem, asked, *options = CASES[name]
    solution = solve(problem, tolerance=1e-4, **dict(*options))
    again, points = reloaded(reloaded(solution)), dict.fromkeys(problem.domain, TIMES * 0.7)
    np.testing.assert_allclose(again(asked, points), solution(asked, points), 1e-14, 1e-15)
    np.testing.assert_allclose(again.std(asked, points), solution.std(asked, points), 1e-12)
    assert again.summary() == solution.summary()
    assert again.history == solution.history
    assert dict(again.parameters) == dict(solution.parameters)


def test_experiments_round_trip():
    experiments = {
        name: Experiment(conditions=at(0, u - 1), parameters={k: rate})
        for name, rate in {"slow": 1, "fast": 3}.items()
    }
    again = reloaded(solve(Problem(u.diff(t) + k * u, {t: (0, 1)}, experiments=experiments)))
    assert again(u, {t: 1}, experiment="slow") == pytest.approx(np.exp(-1))
    assert again(k * u, {t: 1}, experiment="fast") == pytest.approx(3 * np.exp(-3))
    assert again.parameters["k[fast]"].value == 3


def test_bands_need_no_data_file():
    np.savetxt("readings.txt", np.c_[TIMES, READINGS], header="t u")
    solution = solve(
        ivp(u.diff(t) + k * u, 1, parameters={k: Unknown()}, data=Data("readings.txt"))
    )
    Path("readings.txt").unlink()
    again = reloaded(solution)
    assert again.parameters[k] == solution.parameters[k]
    assert again.fit[u] == solution.fit[u]
    assert (again.std(u.diff(t), {t: TIMES}) == solution.std(u.diff(t), {t: TIMES})).all()
    assert again.png() == solution.png()


def test_failure_stays_a_failure():
    with pytest.raises(NotConverged) as caught:
        solve(ivp(u.diff(t) - u**2, 2, u - 1))
    again = reloaded(caught.value.solution)
    assert not again.converged
    assert again(u, {t: 0.5}) == pytest.approx(2)


def test_failure_can_cross_to_another_process():
    again = pickle.loads(pickle.dumps(NotConverged("why", "time")))
    assert (str(again), again.reason) == ("why", "time")


@pytest.fixture
def saved():
    solve(oscillator()).save(path := Path("saved"))
    return path


def test_opens_in_a_new_process(saved):
    script = (
        "import engine, sympy as sp; t = sp.Symbol('t');"
        f"print(engine.load('{saved}')(sp.Function('u')(t).diff(t), {{t: 0.125}}))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script])
    assert float(printed) == pytest.approx(-4 * np.pi, rel=1e-7)


def test_save_writes_exactly_one_file(saved):
    load(saved).save(saved)
    assert list(Path().iterdir()) == [saved]


def test_failed_save_keeps_the_old_file(saved, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before, other = saved.read_bytes(), solve(forced(1))
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space.*saved"):
        other.save(saved)
    assert saved.read_bytes() == before
    assert list(Path().iterdir()) == [saved]


DAMAGE = {
    "empty": lambda content: b"",
    "cut in the header": lambda content: content[:100],
    "cut at the end": lambda content: content[:-1],
    "one bit of a weight": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "one letter of a name": lambda content: content.replace(b"omega", b"omegb"),
    "text": lambda content: b"t,u\n0,1\n",
    "pickle": lambda content: pickle.dumps({"weights": [1.0]}),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damaged_file(saved, name):
    saved.write_bytes(DAMAGE[name](saved.read_bytes()))
    with pytest.raises(ProblemError, match=r"saved is not a saved solution.*damaged"):
        load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": "pt"}, "not a saved solution"), ({"version": "999"}, "newer.*Upgrade")],
)
def test_foreign_or_newer_file(saved, change, message):
    with safe_open(saved, "numpy") as file:
        metadata = file.metadata()
    save_file(load_file(saved), "other", metadata | change)
    with pytest.raises(ProblemError, match=message):
        load("other")


def test_path_that_is_no_file():
    with pytest.raises(FileNotFoundError):
        load("absent")
    with pytest.raises(ProblemError, match="is a folder"):
        load(".")
