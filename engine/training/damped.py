"""Levenberg-Marquardt's linear algebra at one point, for any damping.

Pieces are solved by QR. A deep network is solved by Cholesky, which is cheaper and as accurate as
its damping needs; past what can be factored, by conjugate gradients that never form the Jacobian.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from engine.networks.base import Chunk, placed
from engine.networks.memory import capacity, column_squares, empty, in_chunks
from engine.training.fronts import gram
from engine.training.objective import Point
from engine.training.steps import Stepper, conjugate_gradients

# A Jacobian, or a sample of its rows, is held up to this many numbers.
HELD_ENTRIES = 120_000_000
# A Gram matrix is factored up to this size.
FACTORED = 8000
# A step need not be exact, so conjugate gradients stop after this many iterations.
ITERATIONS = 30

T = TypeVar("T")
Solve = Callable[[Tensor], Tensor]  # from a residual to its step


def damped_solver(point: Point, stepper: Stepper) -> "Solver":
    if all(network.linear for network in point.networks):
        return Solver(point, stepper)
    rows, weights = len(point.vector), sum(point.objective.lengths)
    room = capacity(point.vector)
    if rows * weights <= HELD_ENTRIES * room and min(rows, weights) <= FACTORED * room**0.5:
        return _Held(point, stepper)
    return (_Streamed if weights <= FACTORED * room**0.5 else _Sketched)(point, stepper)


class Solver:
    """Damping is relative to `units`, the size of each column."""

    def __init__(self, point: Point, stepper: Stepper) -> None:
        self.point, self.stepper = point, stepper
        self.units = point.column_norms
        self.push: Callable[[Tensor], Tensor] = point.push

    def size(self, step: Tensor) -> float:
        return float((step * self.units).norm())

    def __call__(self, damping: float) -> tuple[Tensor, Solve]:
        """The step, and the map from any other residual to its step."""
        step, factor = self.stepper(self.point, damping * self.units), self.stepper.factor
        assert factor is not None
        return step, lambda residual: -factor.normal(self.point.pull(residual))


class _Deep(Solver):
    """All columns are taken to have the median size."""

    def __init__(self, point: Point, stepper: Stepper, squares: Tensor) -> None:
        self.point, self.stepper = point, stepper
        self.units = torch.where(squares > 0, squares, 1.0).median().sqrt()

    def __call__(self, damping: float) -> tuple[Tensor, Solve]:
        solve = self.solver((damping * self.units) ** 2)
        return self.stepper.allowed(self.point, solve(self.point.vector)), solve

    def solver(self, ridge: Tensor) -> Solve:
        raise NotImplementedError


class _Held(_Deep):
    """On the smaller side of the Jacobian."""

    def __init__(self, point: Point, stepper: Stepper) -> None:
        self.matrix = matrix = _jacobian(point, 1.0)
        self.wide, self.push = len(matrix) < matrix.shape[1], matrix.mv
        shards = (matrix.T if self.wide else matrix).chunk(point.objective.team.size)
        self.gram = _summed_gram(point, iter(shards))
        super().__init__(
            point, stepper, column_squares(matrix) if self.wide else self.gram.diagonal()
        )

    def solver(self, ridge: Tensor) -> Solve:
        inverse, matrix = _inverse(self.gram, ridge), self.matrix
        return lambda r: -inverse(r) @ matrix if self.wide else -inverse(r @ matrix)


class _Streamed(_Deep):
    """JᵀJ is summed over chunks of points."""

    def __init__(self, point: Point, stepper: Stepper) -> None:
        self.push, self.pull = _products(point)
        grams = (
            _blocks(point, k, 1.0, partial(_summed_gram, point)) for k in range(len(point.states))
        )
        self.gram = sum(grams, point.vector.new_zeros(()))
        super().__init__(point, stepper, self.gram.diagonal())

    def solver(self, ridge: Tensor) -> Solve:
        inverse = _inverse(self.gram, ridge)
        return lambda residual: -inverse(self.pull(residual))


class _Sketched(_Deep):
    """With S a sample of the rows, (SᵀS + λ²)⁻¹ preconditions, by Woodbury's identity."""

    def __init__(self, point: Point, stepper: Stepper) -> None:
        self.push, self.pull = _products(point)
        rows = HELD_ENTRIES * capacity(point.vector) / sum(point.objective.lengths)
        self.sample = _jacobian(point, min(rows, FACTORED / 4) / len(point.vector))
        self.gram = _summed_gram(point, iter(self.sample.T.chunk(point.objective.team.size)))
        super().__init__(point, stepper, column_squares(self.sample))

    def solver(self, ridge: Tensor) -> Solve:
        inverse, sample = _inverse(self.gram, ridge), self.sample

        def solve(residual: Tensor) -> Tensor:
            return conjugate_gradients(
                lambda move: self.pull(self.push(move)) + ridge * move,
                lambda right: (right - inverse(sample @ right) @ sample) / ridge,
                -self.pull(residual),
                ITERATIONS,
            )[0]

        return solve


def _inverse(lower_half: Tensor, ridge: Tensor) -> Solve:
    damped = lower_half.clone()
    damped.diagonal().add_(ridge)
    lower = torch.linalg.cholesky_ex(damped).L

    def solve(right: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(lower, right[:, None], upper=False)
        return torch.linalg.solve_triangular(lower.T, half, upper=True)[:, 0]

    return solve


def _summed_gram(point: Point, blocks: Iterator[Tensor]) -> Tensor:
    products = point.objective.team.map(gram, ((block,) for block in blocks))
    total = next(products)
    for product in products:
        total += product
    return total


def _products(point: Point) -> tuple[Solve, Solve]:
    """J × step and Jᵀ × residual. The first is the derivative of the second by the residual."""
    with torch.enable_grad():
        step = point.vector.new_zeros(sum(point.objective.lengths)).requires_grad_()
        vector, seed = point.moved(step).vector, torch.zeros_like(point.vector).requires_grad_()
        (pulled,) = torch.autograd.grad(vector, step, seed, create_graph=True)

    def product(outputs: Tensor, inputs: Tensor, factor: Tensor) -> Tensor:
        point.objective.tick()
        return torch.autograd.grad(outputs, inputs, factor, retain_graph=True)[0]

    return partial(product, pulled, seed), partial(product, vector, step)


def _jacobian(point: Point, share: float) -> Tensor:
    blocks = [b for k in range(len(point.states)) for b in _blocks(point, k, share, list)]
    matrix, top = empty(blocks[0], sum(map(len, blocks)), blocks[0].shape[1]), 0
    while blocks:  # one at a time, so that there is never a second copy
        matrix[top : (top := top + len(blocks[0]))] = blocks[0]
        del blocks[0]
    return matrix


def _blocks(point: Point, k: int, share: float, use: Callable[[Iterator[Tensor]], T]) -> T:
    """Hands `use` the rows of one part, chunk by chunk: all, or a `share` that stands for all."""
    objective, part = point.objective, point.objective.parts[k]
    (blocks, points), width = part.shares.shape, sum(objective.lengths)
    # A small part is a condition, which nothing else could stand in for.
    count = points if share >= 1 else max(round(share * points), min(points, 1 / share))
    rng = np.random.default_rng(abs(hash(point.loss)))  # other rows at each step, repeatably
    chosen = placed(np.sort(rng.permutation(points)[: int(count)]), point.vector)
    weights = part.weights * (points / len(chosen)) ** 0.5

    def rows(chunk: Chunk | None) -> Tensor:
        objective.tick()
        links = list(part.batch.links(point.networks, point.states[k], weights, chunk))
        if len(links) == 1 and len(objective.lengths) == 1:
            return links[0].matrix.flatten(0, 1)
        block = point.vector.new_zeros(links[0].matrix.shape[:2].numel(), width)
        for group, _, matrix in links:
            block.split(objective.lengths, dim=1)[group].add_(matrix.flatten(0, 1))
        return block

    def each(slices: Iterator[slice]) -> T:
        some = [chosen[own] for own in slices]
        return use(rows((slice(b, b + 1), own)) for b in range(blocks) for own in some)

    if part.batch.plan.integrals:
        return use(iter([rows(None)]))
    return in_chunks(len(chosen), len(part.terms) * width, point.vector, each)
