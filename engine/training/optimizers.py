"""Least-squares optimizers. Each yields the points that it accepts, while it finds any."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from engine.training.damped import damped_solver
from engine.training.objective import Point
from engine.training.steps import Stepper

# A Gauss-Newton step is cut in four this many times before the direction is given up.
BACKTRACKS = 6
# Levenberg-Marquardt has stalled when even this damping, relative to the columns, gains nothing.
MOST_DAMPING = 1e6
# The second-order part of a step is used only while it is below this share of the step.
MOST_ACCELERATION = 0.75

Refresh = Callable[[Point], Point]
#: An optimizer's state. It starts from what is there, and replaces the entries before each yield.
Memory = dict[str, Any]


def unchanged(point: Point) -> Point:
    return point


def gauss_newton(
    point: Point, stepper: Stepper, search: bool = True, refresh: Refresh = unchanged
) -> Iterator[Point]:
    """Full steps, by QR. With `search`, only steps that lower the loss.

    A step that raises it gets one more step to recover before it is shortened: where heavy
    constraints curve, every good step first leaves them.
    """
    while np.isfinite(point.loss):
        step = stepper(point)
        trial = point.moved(step)
        if search and not stepper.negligible(point, trial):
            if point.loss < trial.loss < np.inf:
                trial = trial.moved(stepper(trial))
                stepper.last = None
            for cut in range(1, BACKTRACKS + 1):
                if trial.loss < point.loss:
                    break
                trial, stepper.last = point.moved(step / 4**cut), None
            if not trial.loss < point.loss:
                return
        yield trial
        point = refresh(trial)


def anderson(
    point: Point, stepper: Stepper, units: Tensor, refresh: Refresh = unchanged
) -> Iterator[Point]:
    """Gauss-Newton for misfits that stay large, where it alone converges slowly or not at all.

    Each move is the mix of the last few that would have left the least step (Anderson, 1965).
    """
    steps: deque[Tensor] = deque(maxlen=6)
    moves: deque[Tensor] = deque(maxlen=5)
    while True:
        steps.append(move := stepper(point))
        if moves:
            changes = torch.stack(list(steps), dim=1).diff(dim=1)
            mix = torch.linalg.pinv(changes / units[:, None], rtol=1e-6) @ (move / units)
            move = stepper.allowed(point, move - (torch.stack(list(moves), dim=1) + changes) @ mix)
        moves.append(move)
        point = point.moved(move)
        if not np.isfinite(point.loss):
            return
        yield point
        point = refresh(point)


def levenberg_marquardt(
    point: Point, stepper: Stepper, damping: float = 1e-2, memory: Memory | None = None
) -> Iterator[Point]:
    """Damped steps with geodesic acceleration (Transtrum and Sethna, 2012)."""
    memory = {} if memory is None else memory
    damping = memory.get("damping", damping)
    while np.isfinite(point.loss):
        solver = damped_solver(point, stepper)
        while True:
            step, solve = solver(damping)
            trial = point.moved(step)
            if np.isfinite(trial.loss):
                correction = solve(trial.vector - point.vector - solver.push(step))
                if solver.size(correction) < MOST_ACCELERATION * solver.size(step):
                    bent = point.moved(stepper.allowed(point, step + correction))
                    trial = min(trial, bent, key=lambda p: p.loss)
            if trial.loss < point.loss:
                break
            if (damping := damping * 3) > MOST_DAMPING:
                return
        memory["damping"] = damping = max(damping / 2.5, 1e-13)
        yield (point := trial)
