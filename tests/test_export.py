"""Solutions in pandas, xarray, torch, ONNX and a notebook."""

import sys
from functools import cache

import numpy as np
import onnxruntime
import pytest
import sympy as sp
import torch
from support import grid, ivp, solve, t, u, x, y
from test_storage import CASES, READINGS, TIMES, k, plane

from engine import Data, Unknown, load

SOURCE = sp.Function("q")(t)
PROBLEMS = {name: CASES[name] for name in ("complex", "region", "two materials", "layers")} | {
    "far from zero": (ivp(u.diff(t, 2) + 1e-4 * (u - 300), 1e4, u - 300.01, u.diff(t)), []),
    "bounded function": (
        ivp(
            u.diff(t) + SOURCE * u,
            1,
            parameters={SOURCE: Unknown(bounds=(0, None))},
            data=Data({"t": TIMES, "u": READINGS}),
        ),
        [],
    ),
}


@cache
def solved(name):
    problem, _, *options = PROBLEMS[name]
    return solve(problem, tolerance=1e-4, **dict(*options))


def sampled(name):
    """Points [point, coordinate] and the table there."""
    solution, points = solved(name), grid(PROBLEMS[name][0].domain, 200)
    inside = solution.region.contains(np.column_stack([*points.values()]))
    frame = solution.to_pandas(points={c: own[inside] for c, own in points.items()})
    return frame[[c.name for c in points]].to_numpy(), frame


@pytest.mark.parametrize("name", PROBLEMS)
def test_module_and_onnx_agree_with_the_solution(name):
    solved(name).save("saved")
    (points, frame), solution = sampled(name), load("saved")
    module = solution.to_torch()
    expected = pytest.approx(frame[module.functions].to_numpy(), rel=1e-11, abs=1e-11)
    assert module(torch.tensor(points)).numpy() == expected
    solution.to_onnx("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
    assert session.run(None, {"coordinates": points.copy()})[0] == expected


def test_module_is_differentiable_in_physical_units():
    solution, times = solved("far from zero"), torch.linspace(0, 1e4, 50, dtype=torch.float64)
    found = solution.to_torch()(times.requires_grad_()[:, None])
    for order in (1, 2):
        (found,) = torch.autograd.grad(found.sum(), times, create_graph=True)
        expected = solution(u.diff(t, order), {t: times.detach()})
        assert found.detach().numpy() == pytest.approx(expected, abs=1e-8 * abs(expected).max())


def test_module_does_not_extrapolate():
    found = solved("layers").to_torch()(torch.tensor([[-0.1], [1.0], [1.1]]))
    assert found.dtype == torch.float32
    assert found.isnan().ravel().tolist() == [True, False, True]


def test_table_has_bands():
    fit = ivp(
        u.diff(t) + k * u, 1, parameters={k: Unknown()}, data=Data({"t": TIMES, "u": READINGS})
    )
    frame = (solution := solve(fit)).to_pandas(u, k * u, points={t: TIMES})
    assert list(frame) == ["t", "u", "k*u(t)", "std(u)", "std(k*u(t))"]
    assert (frame["std(u)"] == solution.std(u, {t: TIMES})).all()
    assert len(solution.to_pandas()) == 1001


def test_dataset_is_empty_outside_the_region():
    found = solved("region").to_xarray()["u"]
    assert found.dims == ("x", "y")
    assert np.isnan(found[0, 0])
    assert float(found.sel(x=0, y=0, method="nearest")) == pytest.approx(0.25, rel=1e-3)
    line = solved("region").to_xarray(plane.diff(x), points={x: [0, 0.5], y: 0})
    assert line[str(plane.diff(x))].values == pytest.approx([0, -0.25], abs=1e-3)


@pytest.mark.parametrize("package", ["pandas", "xarray", "onnx"])
def test_absent_package(monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        getattr(solved("complex"), f"to_{package}")(*["model.onnx"] * (package == "onnx"))


def test_notebook(tmp_path):
    from jupyter_client import KernelManager

    manager, shown = KernelManager(transport="ipc", ip=str(tmp_path / "k")), []
    manager.start_kernel()
    try:
        client = manager.client()
        client.start_channels()
        client.wait_for_ready(60)
        for cell in (
            "import engine, engine_problems.oscillator as own; problem = own.oscillator(); problem",
            "solution = engine.solve(problem); solution",
            "solution.plot()",
        ):
            client.execute_interactive(cell, output_hook=shown.append, timeout=60)
        client.stop_channels()
    finally:
        manager.shutdown_kernel(now=True)
    problem, solution, figure = (
        m["content"]["data"] for m in shown if m["msg_type"] == "execute_result"
    )
    updates = [m["content"]["data"] for m in shown if m["msg_type"] == "update_display_data"]
    assert r"\frac{d^{2}}{d t^{2}} x" in problem["text/latex"]
    assert solution["text/plain"].startswith("Converged")
    assert "image/png" in figure
    assert "loss" in updates[0]["text/plain"]
    assert updates[-1]["text/plain"] == ""
