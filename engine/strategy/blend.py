"""Weighs the equations against the readings.

The equations and conditions hold with a `firmness`: at 1 they count as much as all the readings,
and as it grows the fit tends to the maximum-likelihood one. A term whose weight the user fixed
keeps that weight instead, as approximate physics.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from engine.compiler.model import Term
from engine.geometry.mesh import Mesh
from engine.networks.base import host, placed
from engine.networks.batch import Networks
from engine.networks.pieces import Pieces
from engine.strategy.job import Job
from engine.strategy.noise import Noise
from engine.strategy.prior import BROAD, Prior, likeliest
from engine.strategy.resolution import Resolution
from engine.strategy.settle import scaled
from engine.strategy.starts import HELD
from engine.training.objective import Point
from engine.training.scales import Scales
from engine.verdict.covariance import FREE, anchors, free_directions

# Rough steps are damped by this share of the readings' strength, so free directions stay put.
RESTRAINT = 1e-4
# Rough steps look at no more readings of a series than this.
THINNED = 4000
# Above this firmness, a fit is past its search.
SETTLED = 1e6


@dataclass
class Blend:
    job: Job
    resolution: Resolution
    mesh: Mesh
    noise: Noise
    #: The networks that have a prior, and the one chosen so far.
    priors: dict[int, Prior | None] = field(default_factory=dict)
    firmness: float = 1.0
    #: Stops a poor guess from passing through a pole, as of 1/k, or into a mirror-image fit.
    keep_signs: bool = False
    soft_sizes: dict[str, np.ndarray] = field(default_factory=dict)
    # What the last call of `weighed` found:
    scales: Scales = field(init=False)
    strength: float = field(init=False)

    def __post_init__(self) -> None:
        for index in self.job.scope.having("inferred"):
            self.priors.setdefault(self.job.scope.slots[index][0], None)

    def copy(self, **changes: Any) -> "Blend":
        noise = replace(
            self.noise, levels=dict(self.noise.levels), widening=dict(self.noise.widening)
        )
        return replace(self, **{"noise": noise, "priors": dict(self.priors), **changes})

    def thinned(self) -> "Blend":
        """A copy with a random sample of any long series."""
        job = self.job

        def thin(term: Term) -> Term:
            if (own := term.readings) is None or len(own.values) <= THINNED:
                return term
            kept = np.sort(job.rng.choice(len(own.values), THINNED, replace=False))
            sigma = None if own.sigma is None else own.sigma[kept]
            return replace(
                term,
                readings=own._replace(
                    points=own.points[kept], values=own.values[kept], sigma=sigma
                ),
            )

        model = replace(job.model, terms=tuple(map(thin, job.model.terms)))
        if model.terms == job.model.terms:
            return self.copy()
        return self.copy(job=replace(job, model=model, collocation=job.collocation.of(model)))

    def at(
        self, networks: Networks, kinds: tuple[str, ...] = ("equation", "condition", "data")
    ) -> Point:
        networks, collocation = self.resolution.moved(networks, self.mesh), self.job.collocation
        objective = collocation.objective(networks, self.mesh, self.resolution.rule, kinds=kinds)
        for part in objective.parts:
            part.soft = part.kind != "data" and collocation.is_fixed(part.terms[0])
        return self.weighed(objective.at(networks))

    def weighed(self, point: Point) -> Point:
        objective, job = point.objective, self.job
        self.strength = self.noise.apply(point)
        count = sum(len(term.readings.values) for term in job.model.terms if term.readings)
        shares = self.mesh.volumes / self.mesh.volumes.sum()
        for part in objective.parts:
            if part.soft:
                cells = (
                    shares[part.cells[part.batch.take]]
                    if part.kind == "equation"
                    else np.ones((1, 1))
                )
                part.strength = np.sqrt(count * cells)[..., None]
            elif part.kind != "data":
                # Over an area a small piece counts for little, as it may hold a singular corner.
                spreads = job.axes > 1 and part.terms[0].spreads
                cells = shares[part.cells[part.batch.take], None] if spreads else shares.mean()
                part.strength = self.firmness * self.strength * np.sqrt(cells)
        point, self.scales = scaled(job, point)
        for part in (part for part in objective.parts if part.soft and self.firmness > SETTLED):
            # From here on a fixed weight must mean the same on every mesh.
            part.sizes = self.soft_sizes.setdefault(
                part.terms[0].name, part.sizes.mean(axis=0, keepdims=True)
            )
            part.reweigh()
        for group in self.priors:
            network = point.networks[group]
            assert isinstance(network, Pieces)
            precision = (self.priors[group] or self._usual_prior(group)).precision(
                job.model, group, network
            )
            objective.priors[group] = placed(precision, network.weights)
        return point

    def choose_priors(self, point: Point) -> None:
        """A network in several pieces keeps the broad prior that it starts with."""
        for group in self.priors:
            if len(point.networks[group].mesh) == 1:
                usual = self._usual_prior(group)
                last = self.priors[group] or usual
                self.priors[group] = likeliest(point, group, usual, last, self.restraint(point))

    def _usual_prior(self, group: int) -> Prior:
        scope = self.job.scope
        fields, leader = scope.groups[group], scope.leader(group)
        sizes = self.scales.typical[fields]
        if leader.role == "inferred":
            sizes = np.maximum(sizes, self.scales.implied[fields])
        reach = BROAD / 2 if leader.role == "inferred" or len(self.mesh) > 1 else BROAD
        read = {probe.field for term in self.job.model.of_kind("data") for probe in term.probes}
        hidden = np.array([bool(read & set(fields)) and index not in read for index in fields])
        # A prior must allow what the readings plainly show.
        on_one = self.job.axes > 1 and len(self.resolution.layout(group, self.mesh)[0]) == 1
        shown = on_one * self.noise.degrees(self.job.axes)[list(leader.axes)] / 4
        return Prior(sizes, np.maximum(reach, shown), 1.0, hidden, np.maximum(BROAD, shown))

    def restraint(self, point: Point) -> Tensor:
        return RESTRAINT * self.strength / self.units(point)

    def anchored(self, point: Point, search: bool = True) -> tuple[Tensor, Tensor]:
        """The least damping that holds the free directions still, and those directions."""
        units = self.units(point)
        damping, free = FREE * self.strength / units, units.new_zeros(len(units), 0)
        if search:
            free = free_directions(point, units, self.strength, self.job.rng)
            held = anchors(free, units)
            damping[held] = HELD * point.column_norms[held]
        return damping, free

    def units(self, point: Point) -> Tensor:
        return point.by_weight(self.sizes(point))

    def implied(self, point: Point) -> np.ndarray:
        constant = [field.role == "constant" for field in self.job.scope.fields]
        return np.where(constant, self.sizes(point), self.scales.implied)

    def sizes(self, point: Point) -> np.ndarray:
        """The scale of each field. A constant's is the change that upsets a term by its size."""
        scope, objective = self.job.scope, point.objective
        sizes = np.maximum(self.scales.typical, 1e-6 * self.scales.implied)
        for index in scope.having("inferred"):
            sizes[index] = max(sizes[index], self.scales.implied[index])
        if objective.constants is not None:
            fields = scope.groups[objective.constants]
            pull, lengths = (
                np.zeros(len(fields)),
                [network.mesh.widths for network in point.networks],
            )
            for part, state in zip(objective.parts, point.states):
                glance = self.noise.glances.get(part.terms[0].name)
                size = glance.spread if glance else part.sizes[:, 0, :, None]
                gains = part.batch.gains(state, lengths)[..., fields] / size
                pull = np.maximum(pull, gains.mean(axis=0).max(axis=0))
            values = abs(host(point.networks[objective.constants].weights).ravel())
            sizes[fields] = np.where(pull > 1e-100, 1 / pull, np.where(values > 0, values, 1))
        return sizes
