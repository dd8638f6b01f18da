"""QR of a Jacobian made of dense blocks, one piece after another (a multifrontal factorisation).

The rows that touch a piece are gathered into a front and reduced; what is left of them concerns
only its neighbours, and is handed on. Time is linear in the length of a chain of pieces. QR,
unlike the normal equations, does not square the condition number.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.networks.base import placed

# With more neighbouring weights than this, it pays to reduce only a front's own columns.
WIDE = 100


class Rows(NamedTuple):
    residual: Tensor  # [block, row]
    links: list[tuple[np.ndarray, Tensor]]  # the piece of each block, and [block, row, weight]
    readings: bool = False


class _Slab(NamedTuple):
    residual: Tensor
    links: list[tuple[int, Tensor]]


class _Front(NamedTuple):
    own: Tensor  # the weights that it determines
    others: Tensor
    triangle: Tensor
    coupling: Tensor


class Factor:
    """R and Qᵀr for the least-squares problem |J δ + r|² + |damping × δ|²."""

    def __init__(
        self,
        rows: Sequence[Rows],
        widths: np.ndarray,
        damping: Tensor,
        last: int | None = None,
        uneven: bool = False,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        """`last` is a piece to leave to the end; `uneven` says that rows differ widely in size."""
        self._widths, self._damping, self._uneven = widths.tolist(), damping, uneven
        self._starts = (np.cumsum(widths) - widths).tolist()
        self.fronts: list[_Front] = []
        self.reduced = torch.zeros_like(damping)  # Qᵀr
        slabs = [slab for part in rows for slab in _slabs(part)]
        plan = _order([{piece for piece, _ in slab.links} for slab in slabs], self._widths, last)
        turn = {piece: k for k, (own, _) in enumerate(plan) for piece in own}
        waiting: list[list[_Slab]] = [[] for _ in plan]
        for slab in slabs:
            waiting[min(turn[piece] for piece, _ in slab.links)].append(slab)
        for k, (own, others) in enumerate(plan):
            tick()
            rest = self._reduce(own, others, waiting[k])
            waiting[k] = []
            if others and len(rest.residual):
                waiting[min(turn[piece] for piece in others)].append(rest)

    def solve(self, right: Tensor) -> Tensor:
        """R⁻¹ right, for [weight, column]."""
        found = torch.zeros_like(right)
        for own, others, triangle, coupling in reversed(self.fronts):
            rest = torch.addmm(right[own], coupling, found[others], alpha=-1)
            found[own] = torch.linalg.solve_triangular(triangle, rest, upper=True)
        return found

    def solve_transposed(self, right: Tensor) -> Tensor:
        """R⁻ᵀ right."""
        found = right.clone()
        for own, others, triangle, coupling in self.fronts:
            found[own] = part = torch.linalg.solve_triangular(triangle.T, found[own], upper=False)
            found[others] -= coupling.T @ part
        return found

    def corner(self, size: int) -> Tensor:
        """The end of R: the problem in the last piece's weights, with all others eliminated."""
        return self.fronts[-1].triangle[-size:, -size:]

    def _columns(self, pieces: list[int]) -> Tensor:
        spans = [np.arange(self._starts[p], self._starts[p] + self._widths[p]) for p in pieces]
        return placed(np.concatenate([np.arange(0), *spans]), self._damping)

    def _reduce(self, own: list[int], others: list[int], slabs: list[_Slab]) -> _Slab:
        spans, width = {}, 0
        for piece in (*own, *others):
            spans[piece] = slice(width, width := width + self._widths[piece])
        columns = self._columns(own)
        size, damping = len(columns), self._damping[columns]
        if width - size < WIDE:
            upper = _triangle(self._gather(slabs, spans, width, damping.diag()))
            triangle, beside = upper[:size, :size], upper[:, size:]
        else:
            inner = [slab for slab in slabs if all(spans[p].start < size for p, _ in slab.links)]
            outer = [slab for slab in slabs if any(spans[p].start >= size for p, _ in slab.links)]
            first = _triangle(self._gather(inner, spans, size, damping.diag()))
            front = self._gather(outer, spans, width, first[:, :size], first[:, size])
            reflectors, factors = torch.geqrf(front[:, :size])
            triangle = reflectors[:size].triu()
            beside = torch.ormqr(reflectors, factors, front[:, size:], transpose=True)
        rest = beside[size:]
        if len(rest) > 1.5 * (width - size) > 0:
            rest = _triangle(rest)
        self.fronts.append(
            _Front(columns, self._columns(others), triangle.clone(), beside[:size, :-1].clone())
        )
        self.reduced[columns] = beside[:size, -1]
        return _Slab(
            rest[:, -1],
            [(p, rest[:, spans[p].start - size : spans[p].stop - size]) for p in others],
        )

    def _gather(
        self,
        slabs: list[_Slab],
        spans: dict[int, slice],
        width: int,
        square: Tensor,
        right: Tensor | float = 0.0,
    ) -> Tensor:
        """The slabs' rows above those of `square`, with the residuals as a last column."""
        size, top = len(square), 0
        height = sum(len(slab.residual) for slab in slabs)
        front = square.new_zeros(width + 1, height + size).T  # LAPACK's own layout
        for residual, links in slabs:
            band = front[top : (top := top + len(residual))]
            band[:, -1] = residual
            for piece, matrix in links:
                band[:, spans[piece]].add_(matrix)
        front[height:, :size], front[height:, -1] = square, right
        if self._uneven:  # with heavy rows first, Householder's errors are small row by row
            return front[front[:, :size].abs().amax(dim=1).argsort(descending=True)]
        return front


def _triangle(front: Tensor) -> Tensor:
    return torch.geqrf(front)[0][: front.shape[1] - 1].triu()


def compressed(residual: Tensor, matrices: list[Tensor]) -> tuple[Tensor, ...]:
    """Fewer rows in each block with the same least-squares problem; the residual comes last."""
    joined = torch.cat([*matrices, residual[..., None]], dim=2)
    used = (
        joined.ne(0).any(dim=1).any(dim=0)
    )  # readings of one output leave the others' columns empty
    upper = torch.linalg.qr(joined[..., used], mode="r").R
    whole = joined.new_zeros(len(joined), upper.shape[1], len(used))
    whole[..., used] = upper
    return whole.split([*(matrix.shape[2] for matrix in matrices), 1], dim=2)


def _slabs(rows: Rows) -> Iterator[_Slab]:
    residual, matrices = rows.residual, [matrix for _, matrix in rows.links]
    pieces = zip(*(numbers.tolist() for numbers, _ in rows.links))
    for own, numbers, blocks in zip(
        residual.unbind(), pieces, zip(*(m.unbind() for m in matrices))
    ):
        yield _Slab(own, list(zip(numbers, blocks)))


def _order(
    supports: list[set[int]], widths: list[int], last: int | None
) -> list[tuple[list[int], list[int]]]:
    """The pieces of each front and their neighbours, taking the least connected piece first."""
    neighbours: list[set[int]] = [set() for _ in widths]
    for support in {frozenset(support) for support in supports}:
        for piece in support:
            neighbours[piece] |= support - {piece}

    def cost(piece: int) -> tuple[bool, int, int]:
        return piece == last, len(neighbours[piece]), piece

    queue = sorted(map(cost, range(len(widths))))
    done: set[int] = set()
    plan: list[tuple[list[int], list[int]]] = []
    while queue:
        entry = heapq.heappop(queue)
        if (piece := entry[2]) in done or entry != cost(piece):
            continue
        done.add(piece)
        around = neighbours[piece]
        for other in around:
            neighbours[other] |= around
            neighbours[other] -= {other, piece}
            heapq.heappush(queue, cost(other))
        if plan and set(plan[-1][1]) == around | {piece}:  # the same front serves it too
            plan[-1] = [*plan[-1][0], piece], sorted(around)
        else:
            plan.append(([piece], sorted(around)))
    return plan
