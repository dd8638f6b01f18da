"""How many features and points each piece gets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from engine.compiler.model import Model
from engine.compiler.posedness import missing_conditions
from engine.geometry.mesh import Mesh
from engine.geometry.places import survey
from engine.geometry.rules import Rule, Spacing
from engine.networks.base import Network
from engine.networks.batch import Networks
from engine.networks.chebyshev import Features
from engine.networks.pieces import Pieces

# On a line, a piece costs about the same up to this many weights, so it may as well have them.
CHEAP_WIDTH = 96
# With scattered points, there are this many for each feature.
OVERSAMPLING = 2
# The degree of an inferred function, by its number of coordinates. Its prior does the smoothing.
INFERRED_DEGREE = {2: 16, 3: 9}


@dataclass(frozen=True)
class Resolution:
    """On a line, `degree` points a piece, and exactly as many weights as there are residuals.

    That makes the answer independent of how the terms are weighted. In more dimensions, pieces
    have that degree, and are fitted by least squares on a few more points.
    """

    model: Model
    degree: int
    spacing: Spacing = "gauss"
    inferred: int = 40  # the degree of an inferred function of one coordinate
    lags: tuple[int, ...] = ()  # by axis: how far its degree stays below `degree`

    @classmethod
    def suited(cls, model: Model, tolerance: float, spacing: Spacing = "gauss") -> "Resolution":
        scope, axes = model.scope, len(model.scope.coordinates)
        fields = max(len(scope.groups[scope.slots[f][0]]) for f in scope.having("solved", "flux"))
        digits, order = -np.log10(tolerance), int(model.orders.max())
        if axes == 1:
            degree = int(np.clip(CHEAP_WIDTH // fields, 13, 28))
            degree = min(degree, 20) if model.of_kind("data") else degree
            many_cuts = len(model.cuts[0]) > 30  # their pieces are short anyway
            return cls(model, min(degree, 12) if many_cuts else degree, spacing)
        if axes == 2:
            return cls(model, int(np.clip(6 + digits + order, 10, 20 if fields == 1 else 15)))
        return cls(
            model,
            int(np.clip(4 + digits, 8, 12)) if axes == 3 else max(4 if axes < 16 else 2, order + 1),
        )

    @cached_property
    def axes(self) -> int:
        return len(self.model.scope.coordinates)

    @property
    def degrees(self) -> np.ndarray:
        return np.array(self.features(range(self.axes)).degrees)

    @property
    def tail(self) -> int:
        """The degree from which a piece's weights count as its error."""
        return self.degree - (2 if self.axes == 1 else 1)

    @cached_property
    def richer(self) -> "Resolution":
        if self.axes == 1:
            return replace(self, degree=self.degree + max(4, self.degree // 4))
        degrees = self.degrees
        more = np.maximum(3, degrees // 4) if self.axes == 2 else 1 + (self.axes < 6)
        return self.with_degrees(degrees + more)

    @cached_property
    def rule(self) -> Rule:
        model = self.model
        if self.axes == 1:
            # Where a singular point or a constraint stands in for conditions, more points do.
            extra = 0 if model.of_kind("data") else max(missing_conditions(model), 0)
            return Rule((self.degree + 2 * extra,), self.spacing)
        features = self.features(range(self.axes))
        most = OVERSAMPLING * len(features) if self.axes > 3 else 2**62
        counts = tuple(degree + 1 + (self.axes == 2) for degree in features.degrees)
        return Rule(counts, most=most, seed=self.degree)

    def features(self, axes: Sequence[int]) -> Features:
        degrees = tuple(self.degree - (self.lags[axis] if self.lags else 0) for axis in axes)
        return Features(degrees, np.inf if len(axes) < 3 else 1.0 if len(axes) < 7 else 0.8)

    def raised(self, wanted: np.ndarray) -> "Resolution":
        """With a higher degree on the axes that want it."""
        return self.with_degrees(self.degrees + wanted * np.maximum(2, self.degrees // 3))

    def holding(self, networks: Networks) -> "Resolution":
        """With degrees no lower than those of these networks' pieces."""
        scope, degrees = self.model.scope, self.degrees
        for group, network in enumerate(networks):
            if isinstance(network, Pieces) and (leader := scope.leader(group)).role == "solved":
                own = list(leader.axes)
                degrees[own] = np.maximum(degrees[own], network.features.degrees)
        return self.with_degrees(degrees)

    def with_degrees(self, degrees: np.ndarray) -> "Resolution":
        top = int(degrees.max())
        return replace(self, degree=top, lags=tuple((top - degrees).tolist()))

    def mesh(self) -> Mesh:
        return self.pruned(Mesh.grid(self.model.cuts))

    def mesh_of(self, networks: Networks) -> Mesh:
        """The finest mesh of these networks that spans every coordinate."""
        whole = [n.mesh for n in networks if n.mesh.cells.shape[1] == self.axes]
        return max([*whole, self.mesh()], key=len)

    def pruned(self, mesh: Mesh) -> Mesh:
        """Without the cells that lie outside the region."""
        region = self.model.region
        if not region.levels:
            return mesh
        _, inside = survey(region, region.shape, mesh.cells, tuple(range(self.axes)))
        return Mesh(mesh.cells[inside.any(axis=1)])

    def layout(self, group: int, mesh: Mesh) -> tuple[Mesh, Features]:
        """The pieces and features of one network, when the equations are held on `mesh`."""
        leader = self.model.scope.leader(group)
        axes = len(leader.axes)
        if leader.role == "inferred":
            whole = Mesh(self.model.region.box[None, list(leader.axes)])
            return whole, Features(
                (self.inferred if axes == 1 else INFERRED_DEGREE.get(axes, 4),) * axes,
                np.inf if axes < 2 else 2.0,
            )
        if self.axes == 1 and axes:
            return mesh, Features((int(self._counts[group].max()) - 1,))
        return mesh.project(leader.axes), self.features(leader.axes)

    def shaped(self, group: int, network: Pieces) -> Pieces:
        leader = self.model.scope.leader(group)
        squared = self.axes == 1 and leader.role in ("solved", "flux")
        return network.training(self._counts[group]) if squared else network

    def moved(self, networks: Networks, mesh: Mesh) -> list[Pieces]:
        """Any networks, interpolated onto `mesh`."""
        return [
            self.shaped(group, _carried(n, *self.layout(group, mesh)))
            for group, n in enumerate(networks)
        ]

    @cached_property
    def _counts(self) -> list[np.ndarray]:
        return [self.degree + self.model.orders[fields, 0] for fields in self.model.scope.groups]


def _carried(network: Network, mesh: Mesh, features: Features) -> Pieces:
    if isinstance(network, Pieces) and np.array_equal(network.mesh.cells, mesh.cells):
        return replace(network.with_features(features), mesh=mesh, trained=None)
    return Pieces.through(network, mesh, features, network.weights.double())
