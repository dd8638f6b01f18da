"""The saved solution: one safetensors file, with its description as JSON in the metadata."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import safetensors
import safetensors.numpy
import sympy as sp
import torch

from engine.compiler.model import Definition, Field, Scope, Spline
from engine.errors import ProblemError
from engine.geometry.mesh import Mesh
from engine.geometry.region import Region
from engine.networks.base import Network, host
from engine.networks.chebyshev import Features
from engine.networks.dense import Dense
from engine.networks.outcome import Fit, Outcome, Series
from engine.networks.pieces import Pieces
from engine.results import trees

FORMAT = "pinn-engine solution"
VERSION = 1

Exact = Mapping[str, tuple[sp.Expr, sp.Expr]]


class Record(NamedTuple):
    """How a solution came about."""

    tolerance: float
    seconds: float
    errors: dict[str, float]  # against `exact`
    history: dict[str, list[float]]


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the whole new one, whatever happens meanwhile."""
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def save(path: Path, scope: Scope, outcome: Outcome, record: Record, exact: Exact) -> None:
    arrays: dict[str, np.ndarray] = {}
    tree = trees.Writer()

    def array(values: Any) -> str:
        arrays[key := str(len(arrays))] = np.ascontiguousarray(values)
        return key

    def network(own: Network) -> dict[str, Any]:
        common = {"cells": array(own.mesh.cells), "weights": array(host(own.weights))}
        if isinstance(own, Pieces):
            return {
                "kind": "pieces",
                **common,
                "degrees": own.features.degrees,
                "norm": own.features.norm,
            }
        assert isinstance(own, Dense)
        frame = {
            "inward": array(own.inward),
            "outward": array(host(own.outward)),
            "fourier": array(own.fourier),
        }
        return {
            "kind": "dense",
            **common,
            **frame,
            "activation": own.activation,
            "sizes": own.sizes,
        }

    description = {
        "coordinates": [tree(c) for c in scope.coordinates],
        "box": array(scope.region.box),
        "region": tree(scope.region.shape),
        "fields": scope.fields,
        "names": {
            experiment: {
                name: [[*map(tree, d.variables)], tree(d.body)] for name, d in names.items()
            }
            for experiment, names in scope.names.items()
        },
        "values": [
            [tree(symbol), value.real, value.imag] for symbol, value in scope.values.items()
        ],
        "tables": [[t.name, array(t.knots), array(t.coefficients)] for t in scope.tables],
        "exact": {name: [*map(tree, pair)] for name, pair in exact.items()},
        "networks": [network(own) for own in outcome.networks],
        "verdict": [outcome.error, outcome.reason, outcome.message, outcome.undetermined],
        "deviations": [*map(array, outcome.deviations)],
        "free": [*map(array, outcome.free)],
        "fitted": outcome.fitted,
        "scales": outcome.scales,
        "fits": outcome.fits,
        "series": {
            name: [s.observed, tree(s.body), *map(array, s[2:])]
            for name, s in outcome.series.items()
        },
        "record": [*record[:3], {tag: array(values) for tag, values in record.history.items()}],
        "nodes": tree.nodes,
    }
    text = json.dumps(description)
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "description": text,
        "crc32": _checksum(text, arrays),
    }
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def load(path: Path) -> tuple[Scope, Outcome, Record, Exact]:
    if path.is_dir():
        raise ProblemError(
            f"{path} is a folder; give the file, such as {path / 'solution.safetensors'}."
        )
    path.open("rb").close()  # a missing or unreadable file is the system's own error
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ProblemError(f"{path} is a safetensors file, but not a saved solution.")
            if int(metadata["version"]) > VERSION:
                raise ProblemError(
                    f"{path} has format version {metadata['version']}, newer than the version "
                    f"{VERSION} that this release reads. Upgrade pinn-engine."
                )
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if metadata["crc32"] != _checksum(metadata["description"], arrays):
            raise ValueError("its checksum does not match")
        return _rebuilt(json.loads(metadata["description"]), arrays)
    except ProblemError:
        raise
    except Exception as error:  # whatever is wrong with its content, the file is at fault
        raise ProblemError(
            f"{path} is not a saved solution, or is truncated or damaged: {error}."
        ) from None


def _checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    total = zlib.crc32(text.encode())
    for key in sorted(arrays):
        total = zlib.crc32(f"{key}{arrays[key].dtype}{arrays[key].shape}".encode(), total)
        total = zlib.crc32(arrays[key].tobytes(), total)
    return str(total)


def _rebuilt(
    saved: dict[str, Any], arrays: Mapping[str, np.ndarray]
) -> tuple[Scope, Outcome, Record, Exact]:
    nodes = trees.read(saved["nodes"])

    def network(own: dict[str, Any]) -> Network:
        mesh, weights = Mesh(arrays[own["cells"]]), torch.from_numpy(arrays[own["weights"]])
        if own["kind"] == "pieces":
            return Pieces(mesh, Features(tuple(own["degrees"]), own["norm"]), weights)
        frame = arrays[own["inward"]], torch.from_numpy(arrays[own["outward"]])
        return Dense(
            mesh, weights, *frame, 0, own["activation"], tuple(own["sizes"]), arrays[own["fourier"]]
        )

    scope = Scope(
        Region(
            tuple(nodes[k] for k in saved["coordinates"]),
            arrays[saved["box"]],
            nodes[saved["region"]],
        ),
        [
            Field(name, tuple(axes), role, own, tuple(bounds))
            for name, axes, role, own, bounds in saved["fields"]
        ],
        {
            experiment: {
                n: Definition(tuple(nodes[k] for k in own), nodes[body])
                for n, (own, body) in names.items()
            }
            for experiment, names in saved["names"].items()
        },
        {
            nodes[k]: complex(real, imaginary) if imaginary else real
            for k, real, imaginary in saved["values"]
        },
        [Spline(name, arrays[knots], arrays[rows]) for name, knots, rows in saved["tables"]],
    )
    error, reason, message, undetermined = saved["verdict"]
    outcome = Outcome(
        networks=[network(own) for own in saved["networks"]],
        error=error,
        reason=reason,
        message=message,
        deviations=[arrays[key] for key in saved["deviations"]],
        free=[arrays[key] for key in saved["free"]],
        fitted=saved["fitted"],
        scales=tuple(saved["scales"]),
        undetermined=tuple(undetermined),
        fits={name: Fit(*fit) for name, fit in saved["fits"].items()},
        series={
            n: Series(s[0], nodes[s[1]], *(arrays[key] for key in s[2:]))
            for n, s in saved["series"].items()
        },
    )
    tolerance, seconds, errors, history = saved["record"]
    record = Record(
        tolerance, seconds, errors, {tag: arrays[key].tolist() for tag, key in history.items()}
    )
    return scope, outcome, record, {n: (nodes[a], nodes[b]) for n, (a, b) in saved["exact"].items()}
