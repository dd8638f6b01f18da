"""What a finished fit says: goodness of fit, error bars, and what is undetermined."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from engine.compiler.nodes import column
from engine.networks.outcome import Fit, Outcome, Series
from engine.networks.pieces import Pieces
from engine.strategy.blend import Blend
from engine.strategy.noise import data_parts
from engine.training.objective import Point
from engine.verdict.covariance import FREE, by_network, directions
from engine.verdict.goodness import along, judge, pooled

# A solution keeps this many readings of a series, for its figure.
KEPT_READINGS = 5000
# A free direction changes a field if it moves it by this share of the one it moves most.
CHANGED = 1e-4


def degrees_of_freedom(point: Point, deviations: Tensor) -> float:
    """The trace of the hat matrix: how many numbers the readings are spent on."""
    total, columns = 0.0, point.objective.split(deviations)
    for part, (_, links) in zip(point.objective.parts, point.rows):
        if part.kind == "data":
            for start in range(0, len(links[0][1]), 16):
                chunk = slice(start, start + 16)
                owners = (point.within(pieces[chunk]) for pieces, _ in links)
                change = sum(
                    m[chunk] @ columns[group][own] for (_, m), (group, own) in zip(links, owners)
                )
                total += float((change**2).sum())  # type: ignore[attr-defined]
    return total


def appraise(
    blend: Blend, point: Point, outcome: Outcome, fitted: float, free: float = FREE
) -> Outcome:
    job, fits, series = blend.job, dict[str, Fit](), {}
    alike: dict[str, list[Fit]] = {}
    parts = data_parts(point)
    kept = 1 - fitted / sum(len(readings.values) for _, readings, _ in parts)
    for part, readings, values in parts:
        term, order = part.terms[0], along(readings.points)
        misfits = part.batch.unsorted(values)[order]
        sigma = blend.noise.sigma(term.name, readings)[order]
        exact = (
            bool(
                misfits.std()
                < 30 * (outcome.tolerance or job.tolerance) * blend.noise.glances[term.name].spread
            )
            and readings.sigma is None
        )
        fits[term.name] = fit = judge(
            misfits, sigma, kept * len(misfits), readings.left_out, readings.robust, exact
        )
        alike.setdefault(readings.observed, []).append(fit)
        blend.noise.widening[term.name] = fit.widening
        some = slice(None, None, len(order) // KEPT_READINGS + 1)
        found = readings.values[order[some]]
        body = term.expressions[0] + column("reading")
        series[term.name] = Series(
            readings.observed,
            body,
            readings.points[order[some]],
            found,
            found + misfits[some],
            sigma[some],
        )
    point = blend.weighed(point)
    units = blend.units(point)
    deviations, loose = directions(
        point, units, blend.strength, blend.expected_directions(), job.rng, free
    )
    if kept * len(order) < 0.5 and any(readings.sigma is None for _, readings, _ in parts):
        # No readings are left over to show the noise, so the errors are unknown.
        lengths = (deviations / units[:, None]).norm(dim=0)
        deviations, loose = deviations[:, :0], torch.cat([loose, deviations / lengths], dim=1)
    moved = np.zeros(len(job.scope.fields))
    for fields, own in zip(job.scope.groups, by_network(point, (loose / units[:, None]).abs())):
        moved[fields] = own.reshape(len(own), len(fields), -1).max(axis=(0, 2), initial=0)
    names = (
        f.name
        for f, size in zip(job.scope.fields, moved)
        if size > CHANGED * moved.max() and f.role != "flux"
    )
    return replace(
        outcome,
        networks=[replace(n, trained=None) for n in outcome.networks if isinstance(n, Pieces)],
        deviations=by_network(point, deviations),
        free=by_network(point, loose),
        scales=tuple(blend.sizes(point).tolist()),
        undetermined=tuple(dict.fromkeys(names)),
        fits={observed: pooled(own) for observed, own in alike.items()} | fits,
        series=series,
    )
