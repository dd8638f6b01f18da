"""Installed plugins, the four hooks, and `engine new`."""

import subprocess
import sys
from pathlib import Path

import pytest
import sympy as sp
import torch
from commands import HOOKED, write
from support import check, ivp, solve, t, u

from engine import ProblemError, hookimpl, load

DECAY = ivp(u.diff(t) + u, 1, u - 1)


class softsign(sp.Function):
    pass


class Extras:
    @hookimpl
    def engine_functions(self):
        return {softsign: lambda z: z / (1 + z.abs())}

    @hookimpl
    def engine_networks(self):
        def gelu(inputs, outputs, width=8):
            layers = (
                torch.nn.Linear(inputs, width),
                torch.nn.GELU(),
                torch.nn.Linear(width, outputs),
            )
            return torch.nn.Sequential(*layers)

        return {"gelu": gelu, "nothing": lambda *_: None}

    @hookimpl
    def engine_optimizers(self):
        return {"rprop": torch.optim.Rprop}


def test_installed_plugin(engine, run, install):
    install("my_plugin", HOOKED)
    listing = dict(line.split(maxsplit=1) for line in engine("list").out.splitlines())
    assert listing["my-decay"] == "Exponential decay."
    assert "oscillator" in listing
    assert run("problems/my-decay")["error"] < 1e-8


@pytest.mark.parametrize("source", ["1 / 0", "raise SystemExit", "def ("])
def test_broken_plugin_is_named_and_stops_no_other(engine, install, source):
    install("bad_plugin", source)
    done = engine("list")
    assert "bad_plugin" in done.err
    assert "oscillator" in done.out
    assert engine("show", "oscillator").status == 0
    assert "bad_plugin" in engine("show", "its-problem").err


def test_two_plugins_with_one_name(engine, install):
    install("first_plugin", HOOKED)
    install("second_plugin", HOOKED)
    done = engine("run", "my-decay")
    assert done.status == 2
    assert "first_plugin" in done.err
    assert "second_plugin" in done.err


def test_function_of_the_solution():
    problem = ivp(u.diff(t) * softsign(u) - 1 / (2 + t) - t / (2 + t), 1, u - 1)
    check(problem, {u: 1 + t}, plugins=[Extras()]).save("saved")
    assert load("saved", [Extras()])(softsign(u), {t: 1}) == pytest.approx(2 / 3)
    with pytest.raises(ProblemError, match=r"softsign is not supported.*engine_functions"):
        solve(problem)


def test_network_by_name_follows_the_seed():
    def weights(seed):
        options = {"network": {"name": "gelu", "width": 12}, "plugins": [Extras()], "seed": seed}
        return check(DECAY, {u: sp.exp(-t)}, 1e-5, **options)(u, {t: 0.3})

    before = torch.get_rng_state()
    assert weights(1) == weights(1) != weights(2)
    assert torch.equal(before, torch.get_rng_state())


def test_optimizer_by_name():
    stages = [{"optimizer": "rprop", "steps": 2000}]
    check(DECAY, {u: sp.exp(-t)}, 1e-2, network="tanh", stages=stages, plugins=[Extras()])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": {"name": "gelu", "depth": 2}}, "gelu could not be made.*depth"),
        ({"network": "nothing"}, "not a module"),
        ({"stages": [{"optimizer": "rporp"}]}, "Did you mean rprop"),
    ],
)
def test_wrong_use_of_an_offer(options, message):
    with pytest.raises(ProblemError, match=message):
        solve(DECAY, plugins=[Extras()], **options)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("@engine.hookimpl\ndef engine_netwroks(): ...", "Did you mean engine_networks"),
        ("def engine_networks(): ...", "not marked as a hook"),
        ("@engine.hookimpl\ndef engine_functions(): return {'f': abs}", "must return"),
    ],
)
def test_wrong_hook(engine, source, message):
    write("extras.py", f"import engine\n{source}\n")
    done = engine("run", "oscillator", "--plugin", "extras.py")
    assert done.status == 2
    assert message in done.err


def test_installed_function_serves_run_and_eval(engine, run, install):
    install(
        "cube_plugin",
        "import engine, sympy\nclass cube(sympy.Function): pass\n@engine.hookimpl\n"
        "def engine_functions(): return {cube: lambda z: z**3}\n",
    )
    folder = run("oscillator")["run"]
    assert float(engine("eval", folder, "cube(x)", "--at", "t=1/12").out.split(",")[-1]) == (
        pytest.approx(1 / 8)
    )


def test_new_plugin_runs_passes_its_test_and_installs(engine, run, monkeypatch):
    assert engine("new", "my-kettle").status == 0
    assert run("my-kettle")["error"] < 1e-8
    subprocess.run([sys.executable, "-m", "pytest", "-q", "my-kettle"], check=True)
    write("my-kettle/data/readings.csv", "t,T\n0,363\n100,319\n200,302\n")
    source = Path("my-kettle/problem.py").read_text().replace("k: 0.01", "k: engine.Unknown()")
    readings = 'data=engine.Data(HERE / "data/readings.csv"), domain='
    write("my-kettle/problem.py", source.replace("domain=", readings))
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", "site", "./my-kettle"], check=True)
    monkeypatch.syspath_prepend(Path("site").resolve())
    Path("my-kettle").rename("moved")
    assert "Newton's law of cooling" in engine("list").out
    assert run("my-kettle")["parameters"]["k"]["value"] == pytest.approx(0.01, rel=0.02)


@pytest.mark.parametrize("name", ["1st", "a b", "oscillator", "taken", 'x"y'])
def test_new_refuses_a_name(engine, name):
    write("taken/problem.py", "precious")
    assert engine("new", name).status == 2
    assert [path.read_text() for path in Path().rglob("*.*")] == ["precious"]
