"""Least-squares steps that keep unknown constants within their bounds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from engine.networks.base import host, placed
from engine.training.factor import Factor
from engine.training.objective import RIDGE, Point
from engine.training.zeros import without_rounding

# Conjugate gradients get this many iterations to cut the gradient by this factor.
ITERATIONS, REDUCTION = 25, 1e-3

#: Where the constants are among the weights, and how far each may fall and rise.
Room = tuple[slice, np.ndarray, np.ndarray]


@dataclass
class Stepper:
    #: Skip the pivoting safeguards for a square problem on one piece, and solve it by LU.
    quick: bool = False
    #: Use the last factorisation to precondition the next step, while that converges.
    reuse: bool = False
    #: The share of the way to a bound that one step may go.
    reach: float = 1.0
    #: Whether zero counts as a bound for a constant that is not yet there.
    keep_signs: bool = False
    #: Added to the damping of each weight.
    restraint: Tensor | float = 0.0
    #: By how much the last step was expected to lower the sum of squares.
    gain: float = np.inf
    #: About how much more an exact step would have gained.
    slack: float = 0.0
    factor: Factor | None = None
    #: The last step, if it alone and all of it was taken.
    last: Tensor | None = None

    def __call__(self, point: Point, damping: Tensor | float = 0.0) -> Tensor:
        widths = point.objective.widths
        if self.quick and len(widths) == 1 and len(point.vector) == widths[0]:
            self.gain = point.loss
            self.last = without_rounding(
                point, torch.linalg.solve_ex(point.dense(), -point.vector)[0]
            )
            return self.last
        room = self._room(point)
        nearby = self.factor if self.reuse and room is None else None
        if (
            nearby
            and (step := _preconditioned(point, nearby, damping + self.restraint)) is not None
        ):
            change = point.push(step)
            self.gain, self.last = float(change @ change), without_rounding(point, step)
            self.slack = REDUCTION**2 * self.gain
            return self.last
        self.factor, self.slack = None, 0.0  # frees the last one first
        self.factor = factor = point.factor(damping + self.restraint)
        right = -factor.reduced
        if room is not None:
            own, low, high = room
            corner = factor.corner(len(low))
            right[own] = corner @ placed(bounded(host(corner), host(right[own]), low, high), right)
        self.gain = float(-right @ (2 * factor.reduced + right))
        self.last = _clamped(without_rounding(point, factor.solve(right[:, None])[:, 0]), room)
        return self.last

    def negligible(self, point: Point, trial: Point) -> bool:
        """Whether the step changed the loss by no more than rounding could."""
        return max(self.gain, trial.loss - point.loss) <= 1e-10 * point.loss + 1e-29

    def allowed(self, point: Point, step: Tensor) -> Tensor:
        """The step, with constants stopped at their bounds."""
        return _clamped(step, self._room(point))

    def _room(self, point: Point) -> Room | None:
        objective, scope = point.objective, point.objective.model.scope
        if (group := objective.constants) is None:
            return None
        bounds = np.array([scope.fields[index].bounds for index in scope.groups[group]])
        values = host(point.networks[group].weights).ravel()
        if self.keep_signs:
            bounds[values > 0, 0] = bounds[values > 0, 0].clip(min=0)
            bounds[values < 0, 1] = bounds[values < 0, 1].clip(max=0)
        if not np.isfinite(bounds).any():
            return None
        low, high = self.reach * (bounds.T - values)
        start = sum(objective.lengths[:group])
        return slice(start, start + len(bounds)), np.minimum(low, 0), np.maximum(high, 0)


def _clamped(step: Tensor, room: Room | None) -> Tensor:
    if room is not None:
        own, low, high = room
        step = step.clone()
        step[own].clamp_(placed(low, step), placed(high, step))
    return step


def _preconditioned(point: Point, factor: Factor, damping: Tensor | float) -> Tensor | None:
    """The Gauss-Newton step by conjugate gradients, with the R of a nearby point; None if slow."""
    ridge = (RIDGE * point.column_norms + damping) ** 2
    step, reached = conjugate_gradients(
        lambda move: point.pull(point.push(move)) + ridge * move,
        factor.normal,
        -point.pull(point.vector),
        ITERATIONS,
    )
    return step if reached else None


def conjugate_gradients(
    product: Callable[[Tensor], Tensor],
    precondition: Callable[[Tensor], Tensor],
    right: Tensor,
    iterations: int,
) -> tuple[Tensor, bool]:
    """The solution of a positive definite system, and whether it reached `REDUCTION`."""
    step, direction, first, last = torch.zeros_like(right), torch.zeros_like(right), 0.0, np.inf
    for _ in range(iterations):
        size = float(right @ (descent := precondition(right)))
        first = first or size
        if size <= REDUCTION**2 * first:
            return step, True
        direction, last = descent + size / last * direction, size
        length = size / (direction @ (change := product(direction)))
        step, right = step + length * direction, right - length * change
    return step, False


def bounded(
    triangle: np.ndarray, right: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The least-squares solution of a small triangular system within bounds."""
    free = np.linalg.solve(triangle, right)
    if not ((free < low) | (free > high)).any():
        return free
    from scipy.optimize import lsq_linear

    size = np.linalg.norm(right)
    units = size / np.linalg.norm(triangle, axis=0)
    bounds = low / units, np.maximum(high / units, np.nextafter(low / units, np.inf))
    return units * lsq_linear(triangle * units / size, right / size, bounds, "bvls", tol=1e-14).x
