"""What every part of the strategy shares during one solve."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from torch import Tensor

from engine.compiler.model import Model, Scope
from engine.errors import Reason
from engine.networks.batch import Networks
from engine.networks.moments import extremes
from engine.networks.outcome import Outcome
from engine.training.collocation import Collocation
from engine.training.loop import Loop
from engine.verdict.error import Estimate


class Refusal(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Earlier(NamedTuple):
    """The solution that a solve starts from."""

    scope: Scope
    outcome: Outcome
    same: bool  # whether it is of this very problem


@dataclass
class Progress:
    """What there is to show, and to go on from, if the solve ends now."""

    best: Outcome | None = None  # the one with the least error estimate
    latest: Callable[[], Outcome] | None = None


@dataclass
class Job:
    model: Model
    tolerance: float
    collocation: Collocation
    loop: Loop
    like: Tensor  # every tensor takes its device and precision
    rng: np.random.Generator
    earlier: Earlier | None = None
    progress: Progress = field(default_factory=Progress)

    @property
    def scope(self) -> Scope:
        return self.model.scope

    @property
    def axes(self) -> int:
        return len(self.scope.coordinates)

    @property
    def memo(self) -> Mapping[str, Any]:
        """What the strategy noted when it last worked on this problem."""
        return self.earlier.outcome.memo if self.earlier and self.earlier.same else {}

    def aside(self, **changes: Any) -> "Job":
        """For a helping problem, whose solutions are not to be shown as this one's."""
        return replace(self, earlier=None, progress=Progress(), **changes)

    def offer(self, networks: Networks, error: float = np.inf, **memo: Any) -> Outcome:
        """Keep the networks, in case the solve ends early."""
        fitted = bool(self.model.of_kind("data"))
        outcome = Outcome(tuple(networks), float(error), fitted=fitted, memo=memo)
        self.progress.latest, best = lambda: outcome, self.progress.best
        if error <= (best.error if best else sys.float_info.max):
            self.progress.best = outcome
        return outcome

    def out_of_bounds(self, networks: Networks) -> str | None:
        """A solved function that is clearly outside the bounds that the user gave it."""
        fields = self.scope.fields
        bounded = [k for k in self.scope.having("solved") if np.isfinite(fields[k].bounds).any()]
        for k, (low, high) in zip(
            bounded, extremes(networks, self.scope).T[bounded] if bounded else ()
        ):
            slack = 10 * self.tolerance * max(abs(low), abs(high))
            if low + slack < fields[k].bounds[0] or high - slack > fields[k].bounds[1]:
                return fields[k].name
        return None

    def refuse_misfit(self, misfit: Estimate) -> NoReturn:
        assert misfit.point is not None
        raise Refusal(
            "stalled",
            f"The equations and conditions cannot all hold: {misfit.culprit} is left off by "
            f"{misfit.error:.1e} of its size, most at {self.model.region.describe(misfit.point)}. "
            "Look for a condition that contradicts another, or for one too many.",
        )

    def refuse_freedom(self, sizes: np.ndarray) -> NoReturn:
        free = (f.name for f, size in zip(self.scope.fields, sizes) if size > 1e-3 * sizes.max())
        raise Refusal(
            "not-unique",
            f"The problem is singular: {', '.join(dict.fromkeys(free))} can change without any "
            "equation or condition noticing. So the solution is not unique, or, if the forcing "
            "drives that change, there is no solution. Add a condition that fixes the offset, "
            "amplitude or phase, and check that the sources balance.",
        )
