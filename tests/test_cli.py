"""The `engine` command, and how it finds problems in files, folders and plugins."""

import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from commands import DECAY, FITTED, HOOKED, PLAIN, write, write_readings

from engine import load


def test_first_run(run):
    summary = run("problems/oscillator")
    folder = Path(summary["run"])
    assert summary["converged"]
    assert max(summary["error"], summary["error_estimate"]) < 1e-8
    assert folder.parent == Path("runs")
    assert json.loads((folder / "summary.json").read_text()) == summary
    assert (folder / "solution.png").read_bytes().startswith(b"\x89PNG")
    assert list(folder.rglob("events.out.tfevents.*"))
    assert load(folder / "solution.safetensors").error_estimate == summary["error_estimate"]
    times, position = np.loadtxt(folder / "solution.csv", delimiter=",", skiprows=1).T
    assert position == pytest.approx(np.cos(4 * np.pi * times), abs=1e-7)
    assert run("oscillator")["run"] != summary["run"]


def test_summary_in_words(engine):
    done = engine("run", "oscillator", "--out", "first")
    assert (done.status, done.err) == (0, "")
    assert "Converged" in done.out
    assert "Written to first" in done.out


def test_set(run):
    run("oscillator", "--set", "nu=10/2", "--set", "x0=0", "--set", "v0 = 10*pi", "--out", "five")
    times, position = np.loadtxt("five/solution.csv", delimiter=",", skiprows=1).T
    assert position == pytest.approx(np.sin(10 * np.pi * times), abs=1e-7)


def test_flags_win_over_the_config_file(run):
    write("settings.toml", "tolerance = 1e-3\n")
    assert run("oscillator", "--config", "settings.toml")["tolerance"] == 1e-3
    assert run("oscillator", "--config", "settings.toml", "--tolerance", 1e-5)["tolerance"] == 1e-5


def test_classic_recipe(run):
    recipe = files("engine_problems.oscillator") / "classic.toml"
    assert run("oscillator", "--config", recipe)["error"] < 1e-3


def test_out_is_never_overwritten(engine):
    write("earlier/summary.json", "precious")
    done = engine("run", "oscillator", "--out", "earlier")
    assert done.status == 2
    assert "never overwritten" in done.err
    assert [path.read_text() for path in Path("earlier").iterdir()] == ["precious"]


def test_data_is_relative_to_the_problem_file_unless_swapped(run):
    write("study/problem.py", FITTED)
    write_readings("study/readings.csv", 2)
    write_readings("mine.csv", 3)
    own, swapped = run("study"), run("study", "--data", "mine.csv")
    assert own["parameters"]["k"]["value"] == pytest.approx(2)
    assert swapped["parameters"]["k"]["value"] == pytest.approx(3)
    assert 0 < own["parameters"]["k"]["std"] < 0.1


@pytest.mark.parametrize(
    ("path", "source", "target"),
    [
        ("mine.py", PLAIN + "print('noise on standard output')\n", "mine.py"),
        ("mine.py", DECAY, "mine.py:decay"),
        ("mine.py", HOOKED, "mine.py"),
        ("mine.py", HOOKED, "mine.py:my-decay"),
        ("my study/anything.py", PLAIN, "my study"),
        ("oscillator/problem.py", PLAIN, "oscillator"),
        ("mine.py", PLAIN + "if __name__ == '__main__':\n    1 / 0\n", "mine.py"),
    ],
    ids=["file", "callable", "hook", "hook by name", "folder", "path wins", "script"],
)
def test_target(run, path, source, target):
    write(path, source)
    assert run(target)["parameters"]["k"]["value"] == 2


def test_show(engine):
    done = engine("show", "oscillator", "--set", "nu=5", "--draw", "points.png")
    assert done.status == 0
    assert "nu = 5" in done.out
    assert "x''(t)" in done.out
    assert "velocity: -v0 + x'(t) = 0  at t = 0" in done.out
    assert [path.name for path in Path().iterdir()] == ["points.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run oscilator", "Did you mean oscillator"),
        ("run mywork/oscillator", "mywork"),
        ("run absent.py", "no file or folder absent.py"),
        ("run settings.toml", "not a Python file"),
        ("run oscillator --set mass=3", "no parameter mass"),
        ("run oscillator --set nu", "NAME=VALUE"),
        ("run oscillator --set nu=fast", "should be a number"),
        ("run oscillator --set nu=open('made','w')", "should be a number"),
        ("run oscillator --set nu=1/0", "finite"),
        ("run oscillator --set nu=1e999", "range of a float"),
        ("run oscillator --set nu=10**400", "nu"),
        ("run oscillator --tolerance -1", "tolerance"),
        ("run oscillator --seed many", "--seed"),
        ("run oscillator --device cuda:99", "cuda:99"),
        ("run oscillator --config absent.toml", "absent.toml"),
        ("run oscillator --config settings.toml", "not valid TOML"),
        ("run oscillator --data settings.toml", "has none"),
        ("run oscillator --out settings.toml", "settings.toml"),
        ("show oscillator --draw points.doc", "doc"),
    ],
)
def test_bad_command(engine, arguments, message):
    write("settings.toml", "tolerance: 1e-3")
    done = engine(*arguments.split())
    assert done.status == 2
    assert message in done.err
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["settings.toml"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("problem = decay(kk)", "NameError"),
        ("problem = decay(", "SyntaxError"),
        ("import not_installed", "ModuleNotFoundError"),
        ("problem = decay().replace(parameters={})", "No value for k"),
        ("problem = y.diff(3)", "ValueError"),
    ],
)
def test_mistake_in_a_file_shows_its_line(engine, line, message):
    write("mine.py", f"{DECAY}{line}\n")
    done = engine("run", "mine.py")
    assert done.status == 2
    assert f"mine.py, line 10:\n    {line}\n" in done.err
    assert message in done.err
    assert "Traceback" not in done.err


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (DECAY + "other = decay()", "choices are: other"),
        ("problem = 3", "not a Problem"),
        (HOOKED.replace("engine_problems", "engine_problem"), "engine_problem"),
        (HOOKED.replace("{'my-decay': decay}", "[decay]"), "must return"),
    ],
    ids=["other name", "wrong type", "misspelt hook", "hook returns a list"],
)
def test_file_without_a_problem(engine, source, message):
    write("mine.py", source)
    done = engine("run", "mine.py")
    assert done.status == 2
    assert message in done.err


def test_not_converged_keeps_the_best_solution(engine):
    write("mine.py", DECAY + "problem = decay().replace(equations=[y.diff(t) - k * y**2])")
    done = engine("run", "mine.py", "--json", "--max-seconds", 10)
    summary = json.loads(done.out, parse_constant=pytest.fail)
    assert (done.status, summary["converged"], summary["reason"]) == (3, False, "diverged")
    assert "diverged" in done.err
    assert not load(Path(summary["run"], "solution.safetensors")).converged


def test_help_imports_neither_torch_nor_sympy():
    command = [sys.executable, "-X", "importtime", "-m", "engine", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "engine.cli" in imported
    assert not {"torch", "sympy"} & imported
    assert all(word in done.stdout for word in ("run", "list", "show"))
