"""Adaptive weights for first-order optimizers: every term pulls on the network equally hard."""

from collections.abc import Set

import numpy as np
import torch

from engine.training.objective import Point

# A weight moves this share of the way to its balance, in the logarithm, at each update.
RATE = 0.2
# No weight goes beyond this factor either way.
LIMIT = 1e6


class GradientBalance:
    """Every few steps, weights each term so that its gradient is as long as the equations'."""

    def __init__(self, fixed: Set[str], every: int, steps: int) -> None:
        self.fixed, self.every, self.calls = fixed, every, steps

    def __call__(self, point: Point) -> Point:
        self.calls += 1
        if self.calls % self.every:
            return point
        parts, pulls = point.objective.parts, {}
        with torch.enable_grad():
            step = point.vector.new_zeros(sum(point.objective.lengths)).requires_grad_()
            for part, residual in zip(parts, point.moved(step).residuals):
                squares = (residual.view(-1, len(part.terms)) ** 2).sum(dim=0)
                for term in dict.fromkeys(part.terms):
                    loss = torch.stack([s for s, t in zip(squares, part.terms) if t is term]).sum()
                    pulls[term] = float(
                        torch.autograd.grad(loss, step, retain_graph=True)[0].norm()
                    )
        target = np.mean([pull for term, pull in pulls.items() if term.kind == "equation"])
        for part in parts:
            factors = [
                1.0 if t.name in self.fixed or not pulls[t] else (target / pulls[t]) ** (RATE / 2)
                for t in part.terms
            ]
            free = np.array(factors) != 1
            part.emphasis = np.where(
                free, (part.emphasis * factors).clip(LIMIT**-0.5, LIMIT**0.5), part.emphasis
            )
            part.reweigh()
        return point.reweighed()
