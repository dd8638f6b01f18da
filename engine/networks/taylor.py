"""Carries derivatives forward through an activation (Taylor mode), only those that are needed.

With α = β + eᵢ, Leibniz's rule gives
∂^α σ⁽ᵏ⁾(z) = Σ over γ ≤ β of C(β, γ) · ∂^γ σ⁽ᵏ⁺¹⁾(z) · ∂^(α-γ) z.
"""

from collections.abc import Callable
from functools import cache
from itertools import product
from math import comb, prod

import torch
from torch import Tensor

from engine.networks.base import Channels

Channel = tuple[int, ...]


def _sine(z: Tensor, order: int) -> list[Tensor]:
    ladder = [torch.sin(z), torch.cos(z)]
    while len(ladder) <= order:
        ladder.append(-ladder[-2])
    return ladder


def _tanh(z: Tensor, order: int) -> list[Tensor]:
    y = torch.tanh(z)
    ladder = [y, 1 - y * y]
    for n in range(1, order):  # differentiate y′ = 1 - y² n times
        ladder.append(-sum(comb(n, k) * ladder[k] * ladder[n - k] for k in range(n + 1)))  # type: ignore[arg-type]
    return ladder


#: Each gives an activation and its derivatives up to an order.
ACTIVATIONS: dict[str, Callable[[Tensor, int], list[Tensor]]] = {"sine": _sine, "tanh": _tanh}


@cache
def closure(channels: Channels) -> Channels:
    """The channels and all lower derivatives that they need; the value comes first."""
    return tuple(sorted({lower for channel in channels for lower in _below(channel)}))


def _below(channel: tuple[int, ...]) -> list[tuple[int, ...]]:
    return list(product(*(range(order + 1) for order in channel)))


def activate(activation: str, z: Tensor, channels: Channels) -> Tensor:
    """From the derivatives of z, [channel, ...], to those of the activation of z."""
    given = dict(zip(channels, z.unbind(0)))
    ladder = ACTIVATIONS[activation](given[channels[0]], max(map(sum, channels)))
    found = {(k, channels[0]): value for k, value in enumerate(ladder)}

    return torch.stack([_derivative(0, channel, given, found) for channel in channels])


def _derivative(
    k: int, alpha: Channel, given: dict[Channel, Tensor], found: dict[tuple[int, Channel], Tensor]
) -> Tensor:
    """∂^α σ⁽ᵏ⁾(z). As a recursive closure, it would hold its tensors until the next collection."""
    if (k, alpha) not in found:
        axis = next(i for i, order in enumerate(alpha) if order)
        beta = tuple(order - (i == axis) for i, order in enumerate(alpha))
        total = None
        for gamma in _below(beta):
            a = _derivative(k + 1, gamma, given, found)
            b, count = (
                given[tuple(p - q for p, q in zip(alpha, gamma))],
                prod(map(comb, beta, gamma)),
            )
            total = a * b if total is None else torch.addcmul(total, a, b, value=count)
        found[k, alpha] = total  # type: ignore[assignment]
    return found[k, alpha]
