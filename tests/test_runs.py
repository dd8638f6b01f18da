"""No run is lost: kills, signals, full disks, read-only folders and rivals for one folder."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from commands import FITTED, started, wait_for, write, write_readings

from engine import load

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")

SOLUTION = Path("run/solution.safetensors")
LONG = ("oscillator", "--set", "nu=2000", "--out", "run")
COMPLETE = {"solution.safetensors", "summary.json", "solution.csv", "solution.png", "report.html"}
# Root ignores permissions until it gives up its capabilities.
UNPRIVILEGED = """
import ctypes
ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
"""


def reached():
    return load(SOLUTION).region.box[0, 1]


def assert_finished(done, nu=2000):
    assert done.status == 0, done.err
    assert {path.name for path in Path("run").iterdir()} >= COMPLETE
    assert not list(Path("run").glob("*.partial"))
    t, times = sp.Symbol("t"), np.linspace(0, 1, 97)
    found = load(SOLUTION)(sp.Function("x")(t), {t: times})
    assert found == pytest.approx(np.cos(2 * np.pi * nu * times), abs=3e-8)


def test_killed_at_random_moments(engine):
    rng, arguments, before = np.random.default_rng(0), ("run", *LONG), 0
    for _ in range(3):
        last = SOLUTION.exists() and SOLUTION.stat().st_mtime_ns
        with started(*arguments) as process:
            wait_for(lambda: SOLUTION.exists() and SOLUTION.stat().st_mtime_ns != last, process)  # noqa: B023
            time.sleep(rng.uniform(0, 0.1))
            process.kill()
        assert not load(SOLUTION).converged
        assert before <= (before := reached())
        assert json.loads(Path("run/summary.json").read_text())["reason"] == "unfinished"
        arguments = "resume", "run"
    assert_finished(engine("resume", "run"))


def test_killed_before_any_checkpoint(engine):
    assert engine("run", "oscillator", "--out", "run").status == 0
    for name in COMPLETE:
        Path("run", name).unlink()
    assert "engine resume" in engine("eval", "run", "x", "--at", "t=0").err
    assert_finished(engine("resume", "run"), nu=2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_keeps_the_best_so_far(engine, number):
    with started("run", "oscillator", "--set", "nu=1e6", "--out", "run") as process:
        wait_for(SOLUTION.exists, process)
        assert "Another process" in engine("resume", "run").err
        process.send_signal(number)
        errors = process.communicate()[1]
    assert process.returncode == 130
    assert "engine resume run" in errors
    assert "Traceback" not in errors
    assert load(SOLUTION).outcome.reason == "unfinished"
    assert "Not converged (unfinished)" in Path("run/report.html").read_text()
    assert "unfinished" in engine("eval", "run", "x", "--at", "t=0").err


def test_resume_after_the_time_ran_out(engine):
    assert engine("run", *LONG, "--max-seconds", 0.2).status == 3
    steps = load(SOLUTION).history["loss/total"]
    assert_finished(engine("resume", "run"))
    assert load(SOLUTION).history["loss/total"][: len(steps) - 1] == steps[:-1]


@pytest.mark.parametrize("name", ["beam", "van-der-pol", "heat", "helmholtz", "ringdown"])
def test_resume_refines(engine, run, name):
    run(name, "--tolerance", 1e-2, "--out", "run")
    done = engine("resume", "run", "--tolerance", 1e-7, "--json")
    summary = json.loads(done.out)
    assert (done.status, summary["tolerance"]) in {(0, 1e-7), (0, 1e-2)}
    assert max(summary["error_estimate"], (summary["error"] or 0) / 3) <= 1e-7


def test_failed_refinement_keeps_the_finished_answer(engine, run):
    first = run("burgers", "--tolerance", 1e-2, "--out", "run")
    assert engine("resume", "run", "--tolerance", 1e-9, "--max-seconds", 0.2).status == 3
    assert load(SOLUTION).error_estimate <= first["error_estimate"]
    assert reached() == 1
    assert engine("resume", "run", "--tolerance", 1e-2).status == 0
    assert load(SOLUTION).converged


def test_resume_needs_neither_the_file_nor_the_data(engine):
    write("mine.py", FITTED)
    write_readings("readings.csv", 3)
    assert engine("run", "mine.py", "--out", "run", "--max-seconds", 1e-9).status == 3
    Path("mine.py").unlink(), Path("readings.csv").unlink(), Path("run").rename("moved")
    assert json.loads(engine("resume", "moved", "--json").out)["parameters"]["k"]["value"] == (
        pytest.approx(3)
    )


def test_full_disk(engine):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))"
    with started("run", *LONG, prelude=limit, env=os.environ | {"TMPDIR": os.getcwd()}) as process:
        errors = process.communicate()[1]
    assert process.returncode == 2
    assert "File too large" in errors
    assert "Traceback" not in errors
    assert 0 < reached() < 1
    assert_finished(engine("resume", "run"))


def test_solution_is_rescued_from_a_full_folder(engine, monkeypatch):
    replace = Path.replace

    def full(source, target):
        if Path(target) == SOLUTION:
            raise OSError(28, "No space left on device")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", full)
    monkeypatch.setattr("tempfile.tempdir", os.getcwd())
    done = engine("run", "oscillator", "--out", "run")
    (rescued,) = Path().glob("engine-*/solution.safetensors")
    assert done.status == 2
    assert str(rescued) in done.err
    assert load(rescued).converged


@pytest.mark.parametrize(
    "arguments", ["run oscillator --out run/new", "resume run --tolerance 1e-9"]
)
def test_read_only_folder(run, arguments):
    run("oscillator", "--out", "run")
    before = SOLUTION.read_bytes()
    Path("run").chmod(0o555)
    with started(*arguments.split(), prelude=UNPRIVILEGED) as process:
        errors = process.communicate()[1]
    Path("run").chmod(0o755)
    assert (process.returncode, SOLUTION.read_bytes()) == (2, before)
    assert "Cannot write to run" in errors


@pytest.mark.parametrize(("options", "statuses"), [((), [0, 0]), (("--out", "run"), [0, 2])])
def test_two_runs_at_once(options, statuses):
    processes = [started("run", "oscillator", *options) for _ in range(2)]
    for process in processes:
        process.communicate()
    assert sorted(process.returncode for process in processes) == statuses
    solutions = list(Path().rglob("solution.safetensors"))
    assert [load(path).converged for path in solutions] == [True] * statuses.count(0)


@pytest.mark.parametrize("name", ["settings.json", "problem.safetensors", "solution.safetensors"])
def test_damaged_folder(engine, run, name):
    run("oscillator", "--out", "run")
    Path("run", name).write_bytes(Path("run", name).read_bytes()[:50])
    done = engine("resume", "run")
    assert done.status == 2
    assert name in done.err
