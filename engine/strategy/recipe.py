"""Trains the network, points, weights and optimizers that a user spells out.

The verdict on such a network is its distance from a richer, independent one: the default network,
solved to a tighter tolerance. Training never sees it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from engine.errors import ProblemError
from engine.geometry.mesh import Mesh
from engine.geometry.rules import Rule
from engine.networks.base import Network, placed
from engine.networks.batch import Networks
from engine.networks.dense import Dense, Whole
from engine.networks.module import Module
from engine.networks.moments import extremes
from engine.networks.outcome import Outcome
from engine.settings import Layers, Sampling, Settings, Stage
from engine.strategy.job import Job, Refusal
from engine.strategy.resolution import Resolution
from engine.strategy.starts import starts
from engine.training import optimizers
from engine.training.balance import GradientBalance
from engine.training.loop import Loop
from engine.training.objective import Point
from engine.training.scales import rescaled
from engine.training.steps import Stepper
from engine.verdict.error import SAFETY, compare

DEFAULT_STAGES = (
    Stage(optimizer="gauss-newton", steps=20),
    Stage(optimizer="levenberg-marquardt", steps=5000),
    Stage(optimizer="gauss-newton", steps=20),
)
# The Jacobian of a fully connected network is one dense matrix; this is 4 GB of it.
MOST_ENTRIES = 500_000_000
MOST_WEIGHTS = 10_000_000


def follow(job: Job, settings: Settings, automatic: Callable[[Job], Outcome]) -> Outcome:
    point = _start(job, settings)
    judge = _Judge(job, automatic)
    for stage in settings.stages or DEFAULT_STAGES:
        job.loop.status = f"training by {stage.optimizer}"
        point = _staged(job, settings, point, stage)
        points = job.loop.run(_optimizer(point, stage, settings), stage.steps)
        checked = np.inf
        for count, trial in enumerate(points):
            if fault := not np.isfinite(trial.loss) and (trial.fault() or "The loss is infinite"):
                raise Refusal(
                    "diverged",
                    f"{fault}, in step {count + 1} of {stage.optimizer}. Lower its rate.",
                )
            point = trial
            if point.loss < checked / 2 or count % 100 == 99:
                checked = point.loss
                if outcome := judge(point):
                    return outcome
        if outcome := judge(point):
            return outcome
    raise Refusal(
        "stalled",
        "The chosen optimizers ended above the tolerance. Give them more steps, a larger network "
        "or a looser tolerance, or leave out these settings to use the default network.",
    )


class _Judge:
    def __init__(self, job: Job, automatic: Callable[[Job], Outcome]) -> None:
        self.job, self.automatic = job, automatic
        self.corrected: Outcome | None = None

    def __call__(self, point: Point) -> Outcome | None:
        """The outcome, if the network meets the tolerance."""
        job = self.job
        networks = [_storable(job, network) for network in point.networks]
        job.offer(networks)
        if self.corrected is None:
            quiet = Loop(job.loop.deadline, [], lambda _: {})
            tighter = max(job.tolerance / 10, min(job.tolerance, 1e-12))
            self.corrected = self.automatic(replace(job, tolerance=tighter, loop=quiet, best=None))
        implied = np.zeros(len(job.scope.fields))
        estimate = compare(networks, self.corrected.networks, job.scope, implied, job.tolerance)
        outcome = job.offer(networks, estimate.error / SAFETY + self.corrected.error)
        return outcome if outcome.error <= job.tolerance else None


def _storable(job: Job, network: Network) -> Network:
    """A saved solution holds no code, so a user's module is kept as its interpolation."""
    if not isinstance(network, Module):
        return network
    from engine.networks.pieces import Pieces

    axes = network.mesh.cells.shape[1]
    features = Resolution(job.model, {1: 32, 2: 20}.get(axes, 10)).features(range(axes))
    mesh = network.mesh
    while True:
        pieces = Pieces.through(network, mesh, features, job.like)
        spectra = np.stack([pieces.spectrum(axis) for axis in range(axes)], axis=3)
        marks = (
            spectra[:, :, -2] > job.tolerance / 100 * spectra[:, :, 1].max(axis=(0, 2))[:, None]
        ).any(axis=1)
        if not marks.any() or len(mesh.split(marks)) * len(features) > 100_000:
            return pieces
        mesh = mesh.split(marks)


def _start(job: Job, settings: Settings) -> Point:
    scope, scale = job.scope, settings.weighting.scale
    if scope.having("inferred") or job.model.of_kind("data"):
        raise ProblemError(
            "Error bars need the default network and training. With data, leave out network, "
            "sampling, stages, dtype and the weighting's scale and balance."
        )
    like = job.like.to(getattr(torch, settings.dtype))
    whole = Mesh(job.model.region.box[None])
    resolution = Resolution.suited(job.model, 1e-3)
    lifted = next(starts(job, resolution, whole))
    point, scales = rescaled(job.collocation.objective(lifted, whole, resolution.rule).at(lifted))
    centres = extremes(lifted, scope).mean(axis=0)
    if np.isfinite(point.loss) and (first := point.moved(Stepper()(point))).loss < point.loss:
        # The conditions alone may not show how far a function strays; one linear solve does.
        scales, centres = rescaled(first)[1], extremes(first.networks, scope).mean(axis=0)
    networks: list[Network] = []
    for group, fields in enumerate(scope.groups):
        if not (axes := list(scope.leader(group).axes)):
            networks.append(replace(lifted[group], weights=lifted[group].weights.to(like)))  # type: ignore[type-var]
            continue
        box = whole.cells[0, axes]
        inward = np.array(
            [box.mean(axis=1) * scale, 2 / np.ptp(box, axis=1) if scale else np.ones(len(axes))]
        )
        outward = np.array(
            [centres[fields] * scale, scales.typical[fields] if scale else np.ones(len(fields))]
        )
        frame = Mesh(box[None]), inward, placed(outward, like)
        layers = settings.network or Layers()
        if isinstance(layers, Layers):
            if sum(a * b for a, b in zip(layers.hidden, layers.hidden[1:])) > MOST_WEIGHTS:
                raise ProblemError(f"The network has more than {MOST_WEIGHTS:,} weights.")
            frequency = layers.frequency or _frequency(job, point, layers)
            networks.append(Dense.drawn(layers, frequency, frame, job.rng))
        else:
            networks.append(Module.copied(layers, frame))
        if job.model.guesses.keys() & set(fields):
            networks[-1] = _following(job, networks[-1], lifted[group])
    return _on_points(job, settings, networks)


def _following(job: Job, network: Network, guess: Network) -> Network:
    """With its output layer fitted to the guess, loosely enough to keep the weights small."""
    assert isinstance(network, Whole)
    network, (low, high) = network.training(output_only=True), network.mesh.box.T
    points = job.rng.uniform(low, high, (4 * network.width, len(low)))
    prepared = network.prepare(points[None], np.zeros(1, int), ((0,) * len(low),))
    each = placed(
        np.tile(np.eye(network.outputs)[..., None], (1, len(points), 1, 1, 1)), network.weights
    )
    gap = placed((guess(points) - network(points)).ravel(), network.weights)
    return network.moved(
        (torch.linalg.pinv(network.jacobian(prepared, each)[0], rtol=1e-4) @ gap)[None]
    )


def _frequency(job: Job, point: Point, layers: Layers) -> float:
    """From the rate, on [-1, 1], at which an equation's highest derivative balances a lower one."""
    rate = 0.0
    for part, state in zip(point.objective.parts, point.states):
        plan, sizes = part.batch.plan, state.slopes.abs().mean(dim=(0, 1)).numpy(force=True)
        for tap in plan.taps if part.kind == "equation" else ():
            halves = job.model.region.spans[list(job.scope.leader(tap.group).axes)] / 2
            local = sizes[tap.slopes] / (halves**tap.orders).prod(axis=1)
            orders, rows = tap.orders.sum(axis=1), plan.rows[tap.slopes]
            for high, low in np.argwhere(
                (orders[:, None] > orders) & (rows[:, None] == rows) & (local > 0)[:, None]
            ):
                rate = max(rate, (local[low] / local[high]) ** (1 / (orders[high] - orders[low])))
    features = layers.fourier_features or layers.hidden[0]
    resolvable = 1.5 * features ** (1 / job.axes)
    return float(np.clip(1.5 * rate + 4, 4, max(resolvable, 4)))


def _on_points(job: Job, settings: Settings, networks: Networks) -> Point:
    sampling = settings.sampling or Sampling(points=256 if job.axes == 1 else 2500)
    count = sampling.points if job.axes == 1 else int(np.ceil(sampling.points ** (1 / job.axes)))
    spacing = "random" if sampling.spacing == "gauss" and count > 2000 else sampling.spacing
    rule = Rule(
        (count,) * job.axes,
        spacing,
        max(sampling.points, count**job.axes * (job.axes < 4)),
        settings.seed,
    )
    point = job.collocation.objective(networks, Mesh(job.model.region.box[None]), rule).at(networks)
    if fault := point.fault():
        job.offer([_storable(job, network) for network in networks])
        raise Refusal(
            "diverged", f"{fault}, before any training. Give a start with Unknown(guess=...)."
        )
    if settings.weighting.scale:
        sizes = np.ones(len(job.scope.fields))
        for fields, network in zip(job.scope.groups, networks):
            sizes[fields] = (
                network.outward[1].numpy(force=True) if isinstance(network, Whole) else 1
            )
        point, _ = rescaled(point, known=sizes)
    return point


def _staged(job: Job, settings: Settings, point: Point, stage: Stage) -> Point:
    """Gauss-Newton trains the output layer alone; the others train every layer."""
    only = stage.optimizer == "gauss-newton"
    networks = [n.training(only) if isinstance(n, Whole) else n for n in point.networks]
    point = _on_points(job, settings, networks)
    entries = len(point.vector) * sum(point.objective.lengths)
    if stage.optimizer in ("gauss-newton", "levenberg-marquardt") and entries > MOST_ENTRIES:
        raise ProblemError(
            f"{stage.optimizer} would need a Jacobian of {entries:,} entries, above the limit of "
            f"{MOST_ENTRIES:,}. Use fewer points or a smaller network, or adam or lbfgs."
        )
    return point


def _optimizer(point: Point, stage: Stage, settings: Settings) -> Iterator[Point]:
    if stage.optimizer == "gauss-newton":
        return optimizers.gauss_newton(point, Stepper())
    if stage.optimizer == "levenberg-marquardt":
        return optimizers.levenberg_marquardt(point, Stepper(), stage.rate or 1e-1)
    fixed = {
        t.name for t in point.objective.model.terms if t.weight
    } | settings.weighting.weights.keys()
    balanced = settings.weighting.balance == "gradients"
    if stage.optimizer == "adam":
        refresh = GradientBalance(fixed, 100) if balanced else optimizers.unchanged
        return optimizers.adam(point, Stepper(), stage.rate or 1e-3, refresh)
    refresh = GradientBalance(fixed, 10) if balanced else optimizers.unchanged
    return optimizers.lbfgs(point, Stepper(), stage.rate or 1.0, refresh)
