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
MOST_SENSORS = 32


class Glance(NamedTuple):
    """What a series shows without any model."""

    spread: float
    noise: float
    runs: int  # how many low-degree polynomials it takes to follow it
    axis: int  # along which it runs


def glance(readings: Readings) -> Glance:
    """Of a series, or of a few sensors' series in one table. Scattered readings show little."""
    values, points = readings.values, readings.points
    spread = float(values.std() or abs(values[0]) or 1.0)
    axis = int(np.argmax([len(np.unique(column[:10_000])) for column in points.T]))
    others = np.delete(points, axis, axis=1)
    sensors = np.unique(others[:: len(others) // 10_000 + 1], axis=0) if others.size else [()]
    masks = [(others == sensor).all(axis=1) for sensor in sensors[: MOST_SENSORS + 1]]
    long = all(mask.sum() >= 2 * (DEGREE + 1) and np.ptp(points[mask, axis]) for mask in masks)
    if len(masks) > MOST_SENSORS or not long:
        return Glance(spread, 0.01 * spread, 1, axis)
    found = [_followed(points[m, axis], values[m], spread, readings.robust) for m in masks]
    noise = float(np.sqrt(np.mean([own**2 for own, _ in found])))
    return Glance(spread, max(noise, 1e-4 * spread), max(runs for _, runs in found), axis)


def _followed(
    sites: np.ndarray, values: np.ndarray, spread: float, robust: bool
) -> tuple[float, int]:
    """The noise, and the number of runs that the Bayesian information criterion chooses."""
    order = np.argsort(sites)[:: len(values) // 20_000 + 1]
    best, runs = (np.inf, 0.0, 1), 1
    while runs * (DEGREE + 1) * 1.9 <= len(order):
        x, y = (a[order[: len(order) // runs * runs]].reshape(runs, -1) for a in (sites, values))
        x = (x - x.mean(axis=1, keepdims=True)) / (np.ptp(x, axis=1, keepdims=True) + 1e-300)
        basis = np.linalg.qr(x[..., None] ** np.arange(DEGREE + 1)).Q
        left = y - (basis @ (y[:, None] @ basis).mT)[..., 0]
        square = (np.median(abs(left)) / MEDIAN_SIZE) ** 2 if robust else np.mean(left**2)
        used = runs * (DEGREE + 1) / y.size
        noise = np.sqrt(square / (1 - used))
        best = min(
            best, (2 * np.log(noise + 1e-3 * spread) + used * np.log(y.size) / 2, noise, runs)
        )
        runs += 1 + runs // 3
    return float(best[1]), best[2]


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

    def degrees(self, axes: int) -> np.ndarray:
        """About what one polynomial needs along each axis, to follow the series that run there."""
        found = np.zeros(axes, int)
        for own in self.glances.values():
            found[own.axis] = max(found[own.axis], (DEGREE + 1) * own.runs)
        return found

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
