"""The optimizers that a recipe can name, and how any of torch's becomes one."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from engine.training.gradients import gradient_at, lbfgs
from engine.training.objective import Point
from engine.training.optimizers import Memory, Refresh, gauss_newton, levenberg_marquardt
from engine.training.steps import Stepper

Make = Callable[..., torch.optim.Optimizer]


class Method(NamedTuple):
    #: From a start, the user's rate, a way to adapt the loss's weights, and its state so far.
    points: Callable[[Point, float | None, Refresh, Memory], Iterator[Point]]
    output_only: bool = False  # whether it leaves the hidden layers as they are
    balance_every: int = 0  # steps between adaptations of the loss's weights; 0 for never


def from_torch(make: Make) -> Method:
    return Method(partial(_torch_points, make), balance_every=100)


def _torch_points(
    make: Make, point: Point, rate: float | None, refresh: Refresh, memory: Memory
) -> Iterator[Point]:
    """The optimizer sees all weights as one vector."""

    def weights_of(own: Point) -> Tensor:
        return torch.cat([network.weights.flatten() for network in own.networks])

    def moved() -> Point:
        trial, weights.grad = gradient_at(
            point, Stepper().allowed(point, weights - weights_of(point))
        )
        weights.copy_(weights_of(trial))
        return trial

    def closure() -> float:
        with torch.no_grad():
            nonlocal point
            point = point if torch.equal(weights, weights_of(point)) else moved()
        return point.loss

    weights = weights_of(point).requires_grad_()
    optimizer = make([weights], **({"lr": rate} if rate else {}))
    if memory:
        optimizer.load_state_dict(optimizer.state_dict() | {"state": {0: _lists(memory)}})
    while True:
        if (fresh := refresh(point)) is not point or weights.grad is None:
            point = fresh
            point = moved()
        # In its first step, torch 2.11 would put its counter on the default device.
        with nullcontext() if memory else torch.device("cpu"):
            optimizer.step(closure)
        point = moved()
        memory.update(deepcopy(optimizer.state[weights]))
        yield point


def _lists(state: Memory) -> Memory:
    """A saved list comes back as a tuple."""
    return {k: list(v) if isinstance(v, tuple) else v for k, v in deepcopy(state).items()}


METHODS: dict[str, Method | Make] = {
    "gauss-newton": Method(lambda point, *_: gauss_newton(point, Stepper()), output_only=True),
    "levenberg-marquardt": Method(
        lambda point, rate, _, memory: levenberg_marquardt(point, Stepper(), rate or 0.1, memory)
    ),
    "lbfgs": Method(lbfgs, balance_every=10),
    # Adam's own epsilon, 1e-8, would stall it on a small loss.
    "adam": partial(torch.optim.Adam, eps=1e-30),
}
