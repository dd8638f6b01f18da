"""The noise of each series of readings: as given, or estimated from the misfits."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from engine.compiler.model import Model, Readings
from engine.networks.base import host
from engine.training.objective import Part, Point

# No noise is estimated below this share of the readings' spread; clean data would give zero.
LEAST_NOISE = 1e-10
# Cauchy's loss with this scale, in sigmas, keeps 95% of least squares' efficiency on normal noise.
CAUCHY = 2.385
# The median of |x| for normal x of unit deviation.
MEDIAN_SIZE = 0.6745
# A first look at a series fits this degree to runs of readings.
DEGREE = 4


class Glance(NamedTuple):
    """What a series shows without any model."""

    spread: float
    noise: float
    runs: int  # how many low-degree polynomials it takes to follow it


def glance(readings: Readings) -> Glance:
    """On a line, the number of runs is chosen by the Bayesian information criterion."""
    values = readings.values
    spread = float(values.std() or abs(values[0]) or 1.0)
    varying = [x for x in readings.points.T if np.ptp(x)]
    if len(varying) != 1 or len(values) < 2 * (DEGREE + 1):
        return Glance(spread, 0.01 * spread, 1)
    order = np.argsort(varying[0])[:: len(values) // 20_000 + 1]
    best, runs = (np.inf, 0.0, 1), 1
    while runs * (DEGREE + 1) * 1.9 <= len(order):
        x, y = (
            a[order[: len(order) // runs * runs]].reshape(runs, -1) for a in (varying[0], values)
        )
        x = (x - x.mean(axis=1, keepdims=True)) / (np.ptp(x, axis=1, keepdims=True) + 1e-300)
        basis = np.linalg.qr(x[..., None] ** np.arange(DEGREE + 1)).Q
        left = y - (basis @ (y[:, None] @ basis).mT)[..., 0]
        square = (np.median(abs(left)) / MEDIAN_SIZE) ** 2 if readings.robust else np.mean(left**2)
        used = runs * (DEGREE + 1) / y.size
        noise = np.sqrt(square / (1 - used))
        best = min(
            best, (2 * np.log(noise + 1e-3 * spread) + used * np.log(y.size) / 2, noise, runs)
        )
        runs += 1 + runs // 3
    return Glance(spread, max(float(best[1]), 1e-4 * spread), best[2])


def data_parts(point: Point) -> list[tuple[Part, Readings, np.ndarray]]:
    """Each data term's part, readings and misfits [block, point]."""
    return [
        (part, readings, host(state.values)[..., 0])
        for part, state in zip(point.objective.parts, point.states)
        if (readings := part.terms[0].readings) is not None
    ]


@dataclass
class Noise:
    glances: dict[str, Glance]
    levels: dict[str, float] = field(default_factory=dict)  # of the series that give no sigma
    widening: dict[str, float] = field(default_factory=dict)
    trimming: bool = False  # whether robust series discount outliers yet

    @classmethod
    def first(cls, model: Model) -> "Noise":
        return cls({term.name: glance(term.readings) for term in model.terms if term.readings})

    def sigma(self, name: str, readings: Readings) -> np.ndarray:
        level = self.levels.get(name, self.glances[name].noise)
        return (
            np.broadcast_to(level, len(readings.values))
            if readings.sigma is None
            else readings.sigma
        )

    def estimate(self, point: Point, fitted: float) -> None:
        """RSS / (N - p), each series taking its share of the `fitted` degrees of freedom."""
        parts = data_parts(point)
        kept = max(1 - fitted / sum(len(readings.values) for _, readings, _ in parts), 1e-3)
        for part, readings, misfits in parts:
            if readings.sigma is None:
                sizes, name = abs(misfits[part.batch.used]), part.terms[0].name
                if readings.robust:
                    sizes = sizes[sizes <= 4 * np.median(sizes) / MEDIAN_SIZE]
                level = np.sqrt(np.mean(sizes**2) / kept)
                self.levels[name] = max(float(level), LEAST_NOISE * self.glances[name].spread)
        self.trimming = True

    def allow_for_misfit(self, point: Point) -> None:
        """Count what the model cannot explain as noise, or a prior would be spent on chasing it."""
        for part, readings, misfits in data_parts(point):
            excess = np.sqrt(np.mean((misfits / part.sizes[..., 0])[part.batch.used] ** 2))
            far = excess > 1.5 and readings.sigma is not None and not readings.robust
            self.widening[part.terms[0].name] = float(excess) if far else 1.0

    def apply(self, point: Point) -> float:
        """Weight the readings. Returns their strength: the misfit of a wholly wrong solution."""
        squares = 0.0
        for part, readings, misfits in data_parts(point):
            name = part.terms[0].name
            sigma = self.sigma(name, readings)[part.batch.take]
            part.sizes, part.strength = sigma[..., None], 1 / self.widening.get(name, 1.0)
            if readings.robust and self.trimming:
                scale = max(1.0, np.median(abs(misfits / sigma)) / MEDIAN_SIZE)
                part.strength /= np.hypot(1, misfits / (CAUCHY * scale * sigma))[..., None]
            part.reweigh()
            weights = part.shares * (part.emphasis / sigma / self.widening.get(name, 1.0)) ** 2
            squares += self.glances[name].spread ** 2 * weights.sum()
        return float(np.sqrt(squares))
