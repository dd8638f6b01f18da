"""What a finished fit says: goodness of fit, error bars, and what is undetermined."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from engine.compiler.nodes import column
from engine.compiler.posedness import missing_conditions
from engine.networks.base import placed
from engine.networks.moments import sampled
from engine.networks.outcome import Fit, Outcome, Series
from engine.networks.pieces import Pieces
from engine.strategy.blend import Blend
from engine.strategy.noise import data_parts
from engine.training.objective import Point
from engine.verdict.covariance import by_network, deviations
from engine.verdict.goodness import along, judge, pooled
from engine.verdict.uniqueness import as_networks

# A solution keeps this many readings of a series, for its figure.
KEPT_READINGS = 5000
# A free direction changes a field if it moves it by this share of the one it moves most.
CHANGED = 1e-4


def spread_of(blend: Blend, point: Point, damping: Tensor) -> Tensor:
    model = blend.job.model
    expected = max(missing_conditions(model), 0) + sum(
        point.networks[g].width for g in blend.priors
    )
    return deviations(
        point,
        point.factor(damping),
        blend.units(point),
        blend.strength,
        expected + 6,
        blend.job.rng,
    )


def centred(point: Point, free: Tensor, units: Tensor) -> Point:
    """Of all the fits that differ only by a gauge, the least: pressure with zero mean at each time.

    A gauge is a free direction that changes no constant and, however far it is taken, no residual.
    """
    scope = point.objective.model.scope
    constants = point.by_weight(np.array([1.0 * (not field.axes) for field in scope.fields]))
    if not free.numel():
        return point
    _, sizes, mixes = torch.linalg.svd((free / units[:, None])[constants > 0])
    gauges = free @ mixes[int((sizes > CHANGED).sum()) :].T

    def values(networks: "list | tuple") -> np.ndarray:
        samples = (sampled(network, scope, group) for group, network in enumerate(networks))
        return np.concatenate([(np.sqrt(shares)[:, None] * own).ravel() for own, shares in samples])

    if gauges.shape[1]:
        # What the gauge does not really change is only rounding, and must not count.
        gauges = gauges * ((gauges / units[:, None]).abs().amax(dim=1, keepdim=True) > 1e-7)
        columns = np.stack([values(as_networks(point, gauge)) for gauge in gauges.T], axis=1)
        mix = np.linalg.lstsq(columns, values(point.networks))[0]
        trial = point.moved(-gauges @ placed(mix, gauges))
        return trial if trial.loss <= point.loss * (1 + 1e-6) + 1e-3 else point
    return point


def appraise(
    blend: Blend, point: Point, outcome: Outcome, fitted: float, any_free: bool
) -> Outcome:
    job, parts = blend.job, data_parts(point)
    count = sum(len(readings.values) for _, readings, _ in parts)
    fits, series = widen(blend, point, fitted, outcome.tolerance or job.tolerance)
    point = blend.weighed(point)
    units = blend.units(point)
    damping, free = blend.anchored(point, any_free)
    spread, networks = spread_of(blend, point, damping), centred(point, free, units).networks
    if count - fitted < 0.5 and any(readings.sigma is None for _, readings, _ in parts):
        # No readings are left over to show the noise, so the errors are unknown.
        lengths = (spread / units[:, None]).norm(dim=0)
        spread, free = spread[:, :0], torch.cat([free, spread / lengths.max()], dim=1)
    moved = np.zeros(len(job.scope.fields))
    for fields, own in zip(job.scope.groups, by_network(point, (free / units[:, None]).abs())):
        moved[fields] = own.reshape(len(own), len(fields), -1).max(axis=(0, 2), initial=0)
    loose = (f for f, size in zip(job.scope.fields, moved) if size > CHANGED * moved.max())
    return replace(
        outcome,
        networks=[replace(n, trained=None) for n in networks if isinstance(n, Pieces)],
        deviations=by_network(point, spread),
        free=by_network(point, free),
        scales=tuple(blend.sizes(point).tolist()),
        undetermined=tuple(dict.fromkeys(f.name for f in loose if f.role != "flux")),
        fits=fits,
        series=series,
    )


def widen(
    blend: Blend, point: Point, fitted: float, tolerance: float
) -> tuple[dict[str, Fit], dict[str, Series]]:
    """Judge each series, and count it for less from now on if its misfits are not noise."""
    kept = 1 - fitted / sum(len(readings.values) for _, readings, _ in data_parts(point))
    fits, series, alike = {}, {}, dict[str, list[Fit]]()
    for part, readings, values in data_parts(point):
        term, order = part.terms[0], along(readings.points)
        misfits = part.batch.unsorted(values)[order]
        sigma = blend.noise.sigma(term.name, readings)[order]
        spread = blend.noise.glances[term.name].spread
        exact = bool(misfits.std() < max(3 * min(tolerance, 1e-4), 1e-7) * spread)
        fits[term.name] = judge(
            misfits, sigma, kept * len(misfits), readings.left_out, readings.robust, exact
        )
        blend.noise.widening[term.name] = fits[term.name].widening
        alike.setdefault(readings.observed, []).append(fits[term.name])
        some = slice(None, None, len(order) // KEPT_READINGS + 1)
        points, found = readings.points[order[some]], readings.values[order[some]]
        body = term.expressions[0] + column("reading")
        series[term.name] = Series(
            readings.observed, body, points, found, found + misfits[some], sigma[some]
        )
    return {observed: pooled(own) for observed, own in alike.items()} | fits, series
