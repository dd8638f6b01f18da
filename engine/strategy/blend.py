"""Weighs the equations against the readings.

The equations and conditions hold with a `firmness`: at 1 they count as much as all the readings,
and as it grows the fit tends to the maximum-likelihood one. A term whose weight the user fixed
keeps that weight instead, as approximate physics.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from engine.compiler.posedness import missing_conditions
from engine.geometry.mesh import Mesh
from engine.networks.base import host, placed
from engine.networks.batch import Networks
from engine.networks.pieces import Pieces
from engine.strategy.job import Job
from engine.strategy.noise import Noise
from engine.strategy.prior import Prior, degrees_of
from engine.strategy.resolution import Resolution
from engine.strategy.settle import scaled
from engine.training.objective import Point
from engine.training.scales import Scales


@dataclass
class Blend:
    job: Job
    resolution: Resolution
    mesh: Mesh
    noise: Noise
    priors: dict[int, Prior] = field(default_factory=dict)  # by network
    firmness: float = 1.0
    # What the last call of `weighed` found:
    scales: Scales = field(init=False)
    strength: float = field(init=False)

    def copy(self, **changes: object) -> "Blend":
        noise = replace(self.noise, levels=dict(self.noise.levels), widening={})
        return replace(self, **{"noise": noise, "priors": dict(self.priors), **changes})  # type: ignore[arg-type]

    def at(
        self, networks: Networks, kinds: tuple[str, ...] = ("equation", "condition", "data")
    ) -> Point:
        networks = self.resolution.moved(networks, self.mesh)
        objective = self.job.collocation.objective(
            networks, self.mesh, self.resolution.rule, kinds=kinds
        )
        for part in objective.parts:
            part.soft = part.kind != "data" and self.job.collocation.is_fixed(part.terms[0])
        return self.weighed(objective.at(networks))

    def weighed(self, point: Point) -> Point:
        objective, job = point.objective, self.job
        self.strength = self.noise.apply(point)
        count = sum(len(t.readings.values) for t in job.model.terms if t.readings)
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
                part.strength = self.firmness * self.strength / np.sqrt(len(self.mesh))
        point, self.scales = scaled(job, point)
        for group, network in enumerate(point.networks):
            if job.scope.leader(group).role == "inferred":
                assert isinstance(network, Pieces)
                precision = self.prior(group).precision(degrees_of(network))
                objective.priors[group] = placed(precision, network.weights)
        return point

    def prior(self, group: int) -> Prior:
        (index,) = self.job.scope.groups[group]
        size = max(self.scales.typical[index], self.scales.implied[index])
        return self.priors.get(group, Prior(size, 1.5))

    def expected_directions(self) -> int:
        """A little more than the number of things that the readings must determine."""
        model = self.job.model
        inferred = sum(len(self.resolution.layout(group, self.mesh)[1]) for group in self.priors)
        return max(missing_conditions(model), len(model.scope.having("constant"))) + inferred + 6

    def units(self, point: Point) -> Tensor:
        return point.by_weight(self.sizes(point))

    def magnitudes(self, point: Point) -> Tensor:
        return point.by_weight(self.scales.typical)

    def implied(self, point: Point) -> np.ndarray:
        constant = [field.role == "constant" for field in self.job.scope.fields]
        return np.where(constant, self.sizes(point), self.scales.implied)

    def sizes(self, point: Point) -> np.ndarray:
        """The scale of each field. A constant's is the change that upsets the terms by their size."""
        scope, objective = self.job.scope, point.objective
        sizes = np.maximum(self.scales.typical, 1e-6 * self.scales.implied)
        for index in scope.having("inferred"):
            sizes[index] = max(sizes[index], self.scales.implied[index])
        if objective.constants is not None:
            fields, pull = scope.groups[objective.constants], 0.0
            lengths = [network.mesh.widths for network in point.networks]
            for part, state in zip(objective.parts, point.states):
                size = (
                    self.noise.glances[part.terms[0].name].spread
                    if part.kind == "data"
                    else part.sizes[:, 0, :, None]
                )
                pull = np.maximum(
                    pull,
                    (part.batch.gains(state, lengths)[..., fields] / size).mean(axis=0).max(axis=0),
                )
            values = abs(host(point.networks[objective.constants].weights).ravel())
            sizes[fields] = np.where(pull > 1e-100, 1 / pull, np.where(values > 0, values, 1))
        return sizes
