"""The default network: a fixed hidden layer on each piece of a mesh, and a trained output layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.geometry.mesh import Mesh
from engine.geometry.rules import spread
from engine.networks.base import Channels, Network, host, placed
from engine.networks.chebyshev import Features, interpolation

# Interpolating in many dimensions takes at most this many values a piece.
GRID_LIMIT = 60_000


class _Prepared(NamedTuple):
    table: Tensor  # [block, point, channel, feature]
    pieces: Tensor | None  # None when the blocks are the pieces, in order


@dataclass(frozen=True, eq=False)
class Pieces(Network):
    mesh: Mesh
    features: Features
    weights: Tensor  # [piece, output, feature]
    trained: Tensor | None = None  # which of a piece's weights move, if not all
    linear = True

    @classmethod
    def constant(cls, mesh: Mesh, features: Features, values: np.ndarray, like: Tensor) -> "Pieces":
        weights = np.zeros((len(mesh), len(values), len(features)))
        weights[..., 0] = values
        return cls(mesh, features, placed(weights, like))

    @classmethod
    def through(
        cls,
        function: Callable[[np.ndarray], np.ndarray],
        mesh: Mesh,
        features: Features,
        like: Tensor,
    ) -> "Pieces":
        """Interpolate a function from points [point, axis] to values [point, output]."""
        axes = len(features.degrees)
        most = int(GRID_LIMIT ** (1 / max(axes, 1))) - 1
        grid = Features(tuple(min(degree, most) for degree in features.degrees))
        lines = [interpolation(degree) for degree in grid.degrees]
        unit = np.empty(grid.indices.shape)
        for axis, (nodes, _) in enumerate(lines):
            unit[:, axis] = nodes[grid.indices[:, axis]]
        values = function(spread(mesh.cells, unit).reshape(len(mesh) * len(unit), axes))
        values = values.reshape(len(mesh), *(len(nodes) for nodes, _ in lines), -1)
        for _, matrix in lines:
            values = np.tensordot(values, matrix, (1, 0))
        weights = placed(values.reshape(*values.shape[:2], -1), like)
        return cls(mesh, grid, weights).with_features(features)

    @classmethod
    def joined(cls, parts: Sequence["Pieces"]) -> "Pieces":
        mesh = Mesh(np.concatenate([part.mesh.cells for part in parts]))
        return cls(mesh, parts[0].features, torch.cat([part.weights for part in parts]))

    def only(self, chosen: np.ndarray) -> "Pieces":
        weights = self.weights[placed(chosen, self.weights)]
        return Pieces(Mesh(self.mesh.cells[chosen]), self.features, weights)

    def with_features(self, features: Features) -> "Pieces":
        """The same function with a wider layer, or its truncation to a narrower one."""
        if features == self.features:
            return self
        if len(features.degrees) == 1:
            extra = len(features) - len(self.features)
            return Pieces(self.mesh, features, torch.nn.functional.pad(self.weights, (0, extra)))
        absent = len(self.features)
        sources = np.array([self.features.positions.get(i, absent) for i in features.positions])
        padded = torch.nn.functional.pad(self.weights, (0, 1))
        return Pieces(self.mesh, features, padded[..., placed(sources, padded)])

    def training(self, counts: np.ndarray) -> "Pieces":
        """A copy that uses only the first `counts[output]` features of each output."""
        used = np.arange(len(self.features)) < counts[:, None]
        if used.all():
            return self
        weights = self.weights * placed(1.0 * used, self.weights)
        return Pieces(self.mesh, self.features, weights, placed(np.flatnonzero(used), weights))

    @property
    def outputs(self) -> int:
        return self.weights.shape[1]

    @property
    def width(self) -> int:
        return self.outputs * self.weights.shape[2] if self.trained is None else len(self.trained)

    @property
    def detail(self) -> int:
        return max(self.features.degrees, default=0) + 8

    def prepare(self, points: np.ndarray, pieces: np.ndarray, channels: Channels) -> _Prepared:
        stretch = 2 / self.mesh.widths[pieces, None]
        local = (points - self.mesh.cells[pieces, None, :, 0]) * stretch - 1
        table = self.features.table(local, channels, self.weights)
        if any(map(any, channels)):
            table *= placed((stretch ** np.array(channels)).prod(axis=2)[:, None, :, None], table)
        in_order = len(pieces) == len(self.mesh) and (pieces == np.arange(len(pieces))).all()
        return _Prepared(table, None if in_order else placed(pieces, table))

    def derivatives(self, prepared: _Prepared) -> Tensor:
        table, pieces = prepared
        weights = self.weights if pieces is None else self.weights[pieces]
        return torch.bmm(table.flatten(1, 2), weights.mT).view(*table.shape[:3], -1)

    def jacobian(self, prepared: _Prepared, slopes: Tensor) -> Tensor:
        blocks, points, rows = slopes.shape[:3]
        product = torch.bmm(slopes.flatten(2, 3).flatten(0, 1), prepared.table.flatten(0, 1))
        return self.of_trained(product.view(blocks, points * rows, -1))

    def of_trained(self, values: Tensor) -> Tensor:
        """From one value for each output and feature, in the last axis, to those trained."""
        return values if self.trained is None else values.index_select(-1, self.trained)

    def moved(self, step: Tensor) -> "Pieces":
        if self.trained is None:
            weights = self.weights + step.view_as(self.weights)
        else:
            weights = self.weights.flatten(1).index_add(1, self.trained, step).view_as(self.weights)
        return Pieces(self.mesh, self.features, weights, self.trained)

    def spectrum(self, axis: int) -> np.ndarray:
        """The largest weight at each degree along an axis or above it: [piece, output, degree].

        This is about the error of leaving those degrees out.
        """
        sizes = abs(host(self.weights))
        if len(self.features.degrees) > 1:
            degrees = self.features.indices[:, axis]
            order = np.argsort(degrees, kind="stable")
            starts = np.searchsorted(degrees[order], np.arange(degrees.max() + 1))
            sizes = np.maximum.reduceat(sizes[..., order], starts, axis=2)
        return np.maximum.accumulate(sizes[..., ::-1], axis=2)[..., ::-1]
