"""Solves an initial-value problem one window after another.

Beside the solution runs a shadow: each window's correction, started from the shadow of the window
before. It carries the error through the linearised dynamics, so chaos shows as it grows.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np
import sympy as sp

from engine.compiler.model import Model
from engine.compiler.posedness import missing_conditions
from engine.networks.outcome import Outcome
from engine.networks.pieces import Pieces
from engine.strategy.earlier import latest_networks, on_device
from engine.strategy.endings import Lost
from engine.strategy.job import Job, Refusal
from engine.strategy.refine import FINEST
from engine.strategy.resolution import Resolution
from engine.strategy.window import Leg, Window
from engine.verdict.error import compare

# Over an area, a pass to a tolerance below this may well outlast the time allowed.
DEAR = 1e-10


class Origin(NamedTuple):
    axis: int
    value: float


def origin(model: Model) -> Origin | None:
    """Where a march can start: all conditions on one axis at one value, and nothing non-local."""
    scope = model.scope
    if scope.having("constant", "inferred") or model.of_kind("data"):
        return None
    if len(scope.coordinates) == 1 and missing_conditions(model) > 0:
        return None
    places = [place for term in model.of_kind("condition") for place in term.places]
    shapes = [
        scope.region.shape,
        *(s for p in places for s in (p.surface, p.where) if s is not None),
    ]
    for axis in np.argsort(model.orders.max(axis=0), kind="stable").tolist():
        time = scope.coordinates[axis]
        initial = [p for p in places if axis in dict(p.fixed)]
        values = {dict(p.fixed)[axis] for p in initial}
        if (
            len(values) == 1
            and axis not in model.periodic
            and model.orders[:, axis].any()
            and sum(len(p.fixed) == 1 and p.surface is None for p in initial) > 0
            and _has_all_initial_values(model, axis)
            and all(axis in field.axes for field in scope.fields)
            and not any(shape.has(time) for shape in shapes)
            and all(
                probe.where[scope.fields[probe.field].axes.index(axis)] == time
                for term in model.terms
                for probe in term.probes
            )
        ):
            return Origin(axis, values.pop())
    return None


def _has_all_initial_values(model: Model, axis: int) -> bool:
    given = sum(
        len(term.expressions)
        for term in model.of_kind("condition")
        if any(axis in dict(place.fixed) for place in term.places)
    )
    return given >= model.orders[:, axis].sum()


def march(job: Job, start: Origin) -> Outcome:
    """March, and again with tighter pieces until the error overall meets the tolerance."""
    # A loose pass comes before a dear one, so that there is an answer if time runs out.
    aim = job.tolerance if job.axes == 1 or job.tolerance >= DEAR else 1e-3
    accuracy, windows = max(aim / (20 if job.axes == 1 else 10), FINEST), list[Window]()
    if "shadow" in job.memo:
        # What is done is kept, unless it is already too far off for a tighter tolerance.
        ratio, done = job.tolerance / job.memo["tolerance"], [_recalled(job)]
        if ratio >= 1 or _so_far(job, done).error < job.tolerance:
            aim, accuracy = job.memo["aim"], max(ratio * job.memo["accuracy"], FINEST)
            windows = done
    while True:
        resolution = Resolution.suited(job.model, aim, "radau")
        so_far = partial(_so_far, job, windows, aim=aim, accuracy=accuracy)
        try:
            for window in _windows(job, start, resolution, accuracy, windows):
                windows.append(window)
                job.progress.latest = so_far
        except Lost:
            if accuracy > FINEST:
                accuracy, windows = FINEST, []
                continue
            _refuse_sensitive(job, start, windows)
        reached = so_far()
        outcome = job.offer(reached.networks, reached.error)
        if name := job.out_of_bounds(outcome.networks):
            raise Refusal("stalled", f"The initial values take {name} out of its bounds.")
        if outcome.error <= job.tolerance:
            return outcome
        if accuracy <= FINEST:
            _refuse_sensitive(job, start, windows)
        aim = max(job.tolerance, min(aim, outcome.error) * 1e-2) if job.axes > 1 else aim
        # A pass costs little more for a digit more, and much more if it falls short again.
        tighter = min(aim / outcome.error / (30 if job.axes == 1 else 2), 0.1)
        accuracy = max(accuracy * tighter, FINEST)
        windows = []


def _windows(
    job: Job, start: Origin, resolution: Resolution, accuracy: float, done: list[Window]
) -> Iterator[Window]:
    """Forwards, then backwards. What is `done` at first is one window, of an earlier solve."""
    behind = done[0] if done else None
    for end in job.model.region.box[start.axis][::-1]:
        if end != start.value:
            # Radau's points crowd towards the end that the march is heading for.
            backwards = resolution.spacing == "radau" and end < start.value
            own = replace(resolution, spacing="radau-reversed") if backwards else resolution
            leg = Leg(job, start.axis, start.value, end, own, accuracy)
            if behind:
                leg.resume(behind)
            yield from leg


def _so_far(job: Job, windows: list[Window], **memo: float) -> Outcome:
    """The span reached, with what it takes to go on from there."""
    networks = [Pieces.joined(parts) for parts in zip(*(w.networks for w in windows))]
    shadow = [
        replace(Pieces.joined(parts), mesh=network.mesh)
        for network, parts in zip(networks, zip(*(w.shadow for w in windows)))
    ]
    implied = np.max([w.implied for w in windows], axis=0)
    misfit = float(np.hypot.reduce([w.misfit for w in windows]))
    error = max(compare(networks, shadow, job.scope, implied, job.tolerance).error, misfit)
    first = _first_beyond(job, windows)
    rest = first.edge, implied, first.carried, misfit
    return Outcome(
        networks, error, memo={"shadow": shadow, "rest": rest, "tolerance": job.tolerance, **memo}
    )


def _recalled(job: Job) -> Window:
    """All that an unfinished march had done, as one window."""
    return Window(latest_networks(job), on_device(job, job.memo["shadow"]), *job.memo["rest"])  # type: ignore[arg-type]


def _first_beyond(job: Job, windows: list[Window]) -> Window:
    return next((w for w in windows if w.carried > job.tolerance), windows[-1])


def _refuse_sensitive(job: Job, start: Origin, windows: list[Window]) -> NoReturn:
    time: sp.Symbol = job.scope.coordinates[start.axis]
    first = _first_beyond(job, windows)
    raise Refusal(
        "sensitive",
        f"The solution is too sensitive for this tolerance: rounding errors pass {job.tolerance:g} "
        f"near {time} = {first.edge:.6g}. The system is chaotic or unstable, or the tolerance is "
        "below what float64 can hold. Shorten the span, or loosen the tolerance.",
    )
