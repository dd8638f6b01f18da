"""Optimizers. Each yields the points that it accepts, and returns when it can go no further."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from engine.training.objective import Point
from engine.training.steps import DampedSolver, Stepper

# A Gauss-Newton step is cut in four this many times before the direction is given up.
BACKTRACKS = 6
# Levenberg-Marquardt has stalled when even this damping, relative to the columns, gains nothing.
MOST_DAMPING = 1e6
# The second-order part of a step is used only while it is below this share of the step.
MOST_ACCELERATION = 0.75
# One L-BFGS step is this many updates, as in torch; it remembers as many as MEMORY.
UPDATES = 20
MEMORY = 100

Refresh = Callable[[Point], Point]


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
    point: Point, stepper: Stepper, damping: float = 1e-2, refresh: Refresh = unchanged
) -> Iterator[Point]:
    """Damped steps with geodesic acceleration (Transtrum and Sethna, 2012)."""
    while np.isfinite(point.loss):
        solver = DampedSolver(point, stepper)
        while True:
            step, solve = solver(damping)
            trial = point.moved(step)
            if np.isfinite(trial.loss):
                correction = solve(trial.vector - point.vector - point.push(step))
                if solver.size(correction) < MOST_ACCELERATION * solver.size(step):
                    bent = point.moved(stepper.allowed(point, step + correction))
                    trial = min(trial, bent, key=lambda p: p.loss)
            if trial.loss < point.loss:
                break
            if (damping := damping * 3) > MOST_DAMPING:
                return
        damping = max(damping / 2.5, 1e-13)
        yield trial
        point = refresh(trial)


def gradient_at(point: Point, step: Tensor) -> tuple[Point, Tensor]:
    """The point after a step, and the gradient of its loss by autograd."""
    with torch.enable_grad():
        step = step.detach().requires_grad_()
        trial = point.moved(step)
        (gradient,) = torch.autograd.grad(trial.vector @ trial.vector, step)
    return trial.detached(), gradient


def adam(
    point: Point, stepper: Stepper, rate: float, refresh: Refresh = unchanged
) -> Iterator[Point]:
    mean = point.vector.new_zeros(sum(point.objective.lengths))
    square, step = torch.zeros_like(mean), torch.zeros_like(mean)
    for count in range(1, 2**62):
        point, gradient = gradient_at(point, stepper.allowed(point, step))
        if count > 1:
            yield point
        point = refresh(point)
        mean.lerp_(gradient, 0.1)
        square.lerp_(gradient**2, 0.001)
        spread = (square / (1 - 0.999**count)).sqrt() + torch.finfo(mean.dtype).tiny
        step = -rate * mean / (1 - 0.9**count) / spread


def lbfgs(
    point: Point, stepper: Stepper, rate: float, refresh: Refresh = unchanged
) -> Iterator[Point]:
    """L-BFGS whose tests are all relative, so that it does not stall on a small loss."""
    point, gradient = gradient_at(point, point.vector.new_zeros(sum(point.objective.lengths)))
    pairs: deque[tuple[Tensor, Tensor]] = deque(maxlen=MEMORY)
    while True:
        for _ in range(UPDATES):
            direction = stepper.allowed(point, -_inverse_hessian(pairs, gradient))
            found = _line_search(point, gradient, direction, rate)
            if found is None and not pairs:
                yield point
                return
            if found is None:
                pairs.clear()
                continue
            point, step, after = found
            if step @ (after - gradient) > 0:
                pairs.append((step, after - gradient))
            gradient = after
        yield point
        if (fresh := refresh(point)) is not point:
            point, gradient = gradient_at(fresh, torch.zeros_like(gradient))


def _inverse_hessian(pairs: deque[tuple[Tensor, Tensor]], gradient: Tensor) -> Tensor:
    """The two-loop recursion, with each loop as one triangular solve."""
    if not pairs:
        return gradient / gradient.norm().clamp_min(torch.finfo(gradient.dtype).tiny)
    steps, changes = (torch.stack(rows) for rows in zip(*pairs))
    products = steps @ changes.T
    first = torch.linalg.solve_triangular(products, (steps @ gradient)[:, None], upper=True)[:, 0]
    inner = (gradient - first @ changes) * products[-1, -1] / (changes[-1] @ changes[-1])
    right = products.diagonal() * first - changes @ inner
    return (
        inner + torch.linalg.solve_triangular(products.T, right[:, None], upper=False)[:, 0] @ steps
    )


def _line_search(
    point: Point, gradient: Tensor, direction: Tensor, length: float
) -> tuple[Point, Tensor, Tensor] | None:
    """A step that meets Wolfe's conditions, starting from `length`; or the best one tried."""
    start = float(gradient @ direction)
    low, high, best = 0.0, np.inf, None
    for _ in range(25 if start < 0 else 0):
        trial, after = gradient_at(point, length * direction)
        slope = float(after @ direction)
        if trial.loss < point.loss + 1e-4 * length * start:
            best, low = (trial, length * direction, after), length
            if slope > start / 2:
                break
        else:
            high = length
        flat = length * start / (start - slope) if slope > start else np.inf  # by the secant
        if high < np.inf:
            length = float(np.clip(flat, low + 0.1 * (high - low), low + 0.5 * (high - low)))
        else:
            length = min(flat, 20 * length)
    return best
