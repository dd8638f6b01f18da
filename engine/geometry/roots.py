"""Zeros of a function along many lines at once."""

from collections.abc import Callable

import numpy as np

# Enough halvings to close any bracket to neighbouring floats.
HALVINGS = 60


def bisect(
    function: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """A point in each bracket where `function` changes sign."""
    if not low.size:
        return low
    sign = np.sign(function(low))
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        stays = (np.sign(function(middle)) == sign) & (sign != 0)
        low, high = np.where(stays, middle, low), np.where(stays, high, middle)
    return high
