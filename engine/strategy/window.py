"""One direction of a march: chooses each window's length, and its pieces across the other axes."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, NoReturn

import numpy as np

from engine.geometry.mesh import Mesh
from engine.geometry.rules import RADAU_INSET
from engine.networks.base import host
from engine.networks.batch import Networks
from engine.networks.crossings import ON_EDGE
from engine.networks.moments import by_field, extremes, sampled
from engine.networks.pieces import Pieces
from engine.strategy.check import correct, is_free
from engine.strategy.endings import dead_end
from engine.strategy.events import Events
from engine.strategy.job import Job
from engine.strategy.refine import FINEST, above_rounding, local_errors, spectra, tails
from engine.strategy.resolution import Resolution
from engine.strategy.settle import Settled, settle
from engine.strategy.starts import continued, starts
from engine.training.collocation import Past
from engine.training.scales import EPSILON, UNDERFLOW
from engine.verdict.error import misfit
from engine.verdict.growth import growth_rate

# The shadow is a linearisation; past this relative error it no longer says how wrong we are.
LOST = 1e-2
# The march gives up after this many windows in a row that make no headway.
CRAWL = 60
# A change may grow by at most e to this power in one window, which every degree resolves.
MOST_GROWTH = 10.0
# In the tightest pass, a field may fall by at most this factor in one window.
PLUNGE = 1e3
# Events are looked for this share of a window beyond its end, in at most this many tries.
LOOKAHEAD = 0.02
TRIMS = 8


class Window(NamedTuple):
    networks: Sequence[Pieces]
    shadow: Sequence[Pieces]
    edge: float  # where it ends
    implied: np.ndarray
    carried: float  # the relative error in it
    misfit: float


class Leg:
    def __init__(
        self, job: Job, axis: int, start: float, end: float, resolution: Resolution, accuracy: float
    ) -> None:
        self.job, self.axis, self.resolution, self.accuracy = job, axis, resolution, accuracy
        self.start, self.edge, self.sign = start, start, np.sign(end - start)
        cuts = job.model.cuts[axis]
        #: The cuts still ahead, the nearest last.
        self.stops = sorted(cuts[(cuts - start) * self.sign > 0], reverse=bool(self.sign > 0))
        self.length, self.limit = abs(end - start), np.inf
        self.across = resolution.pruned(
            Mesh.grid([c[[0, -1]] if a == axis else c for a, c in enumerate(job.model.cuts)])
        )
        self.events = Events(job)
        self.last: Window | None = None
        self.low = np.full(len(job.scope.fields), np.inf)
        self.high, self.first_size, self.longest = -self.low, np.zeros_like(self.low), 0.0

    def resume(self, done: Window) -> None:
        """Start from the far side of what is done, if that reaches this way at all."""
        axis, scope, side = self.axis, self.job.scope, int(self.sign > 0)
        mesh = max((n.mesh for n in done.networks), key=lambda own: own.cells.shape[::-1])
        if (edge := mesh.box[axis, side]) == self.start:
            return

        def last(networks: Sequence[Pieces]) -> list[Pieces]:
            ks = (scope.leader(group).axes.index(axis) for group in range(len(networks)))
            return [n.only(n.mesh.cells[:, k, side] == edge) for n, k in zip(networks, ks)]

        self.last = done._replace(networks=last(done.networks), shadow=last(done.shadow), edge=edge)
        self.stops = [stop for stop in self.stops if (stop - edge) * self.sign > 0]
        cells = mesh.cells[mesh.cells[:, axis, side] == edge]
        self.edge, self.length = edge, float(np.ptp(cells[0, axis]))
        self.longest, cells[:, axis] = mesh.widths[:, axis].max(), self.across.cells[0, axis]
        self.across = Mesh(cells)
        self.low, self.high = extremes(done.networks, scope)
        self.first_size = np.maximum(abs(self.low), abs(self.high))

    def __iter__(self) -> Iterator[Window]:
        lengths: deque[float] = deque(maxlen=CRAWL)
        while self.stops:
            self.job.loop.status = f"marching from {self._place()}"
            self.last = window = self._advance()
            lengths.append(abs(window.edge - self.edge))
            self.edge, self.longest = window.edge, max(self.longest, lengths[-1])
            if self.edge == self.stops[-1]:
                self.stops.pop()
            yield window
            if window.carried > LOST and self.job.axes == 1:
                self._refuse(None, lost=True)
            least = 1e3 * self._shortest()
            if self.job.model.switches and self.stops:  # it may be chattering on a switch
                least = min(self.longest, abs(self.stops[0] - self.edge)) / 1e3
            if len(lengths) == CRAWL and max(lengths) < least and lengths[-1] < 1e3 * lengths[0]:
                self._refuse(None)

    def _advance(self) -> Window:
        failures, trims, far = 0, 0, self._planned()
        while True:
            length = abs(far - self.edge)
            forced = length <= 1.1 * self._shortest()
            mesh, settled, errors, scales = self._solve(far)
            roughly = np.isfinite(settled.point.loss) and (settled.converged or errors.max() < 1e-2)
            if roughly and trims < TRIMS and (event := self._event(settled, far)) != far:
                far, trims = event, trims + 1
                continue
            excess = errors[:, self.axis].max() / self.accuracy if settled.converged else np.inf
            if settled.converged and (excess <= 1 or forced):
                growth = growth_rate(settled.point, self.sign) * length if self.job.axes == 1 else 0
                self.limit = 0.8 * length * MOST_GROWTH / growth if growth > 0 else np.inf
                if (growth > MOST_GROWTH or self._plunges(settled)) and not forced:
                    self.length = max(min(self.limit, length / 2), length / 100, self._shortest())
                    far = self._planned()
                    continue
                window, missed = self._verified(settled, mesh, far, scales, growth > 1)
                if missed <= 1 or (forced and np.isfinite(missed)):
                    self._plan_next(settled, mesh, scales, excess, length, bool(failures))
                    return window
                excess = max(missed, 100)
            if forced:
                self._refuse(settled)
            failures, trims = failures + 1, 0
            if excess * self.accuracy < 1e-3:  # near enough for the order of convergence to tell
                shrink = max(0.9 * excess ** (-1 / self.resolution.tail), 0.4) / max(
                    1, failures - 1
                )
            else:
                shrink = 0.5 / min(failures, 8)
            self.length = max(length * shrink, self._shortest())
            far = self._planned()

    def _planned(self) -> float:
        """Where the next window is to end. It leaves no sliver before a cut."""
        left = abs(self.stops[-1] - self.edge)
        if left < 1.05 * self.length:
            return self.stops[-1]
        return self.edge + self.sign * min(self.length, max(left / 2, self._shortest()))

    def _event(self, settled: Settled, far: float) -> float:
        """Where to end the window so that it ends on the first event in it, or just beyond it.

        An event before the last point has disturbed the window, so aim short of it. From an
        undisturbed window it is found exactly.
        """
        length = far - self.edge
        beyond = self.sign * min(abs(self.stops[-1] - self.edge), (1 + LOOKAHEAD) * abs(length))
        reach = Mesh(np.sort([[[self.edge, self.edge + beyond]]]))
        shares = (self.events(settled.point.networks, reach) - self.edge) / length
        if not len(shares) or abs(shares.min() - 1) < max(
            ON_EDGE, 8 * np.spacing(abs(far / length))
        ):
            return far
        disturbed = shares.min() < 1 - RADAU_INSET
        return self.edge + length * shares.min() * (1 - disturbed * LOOKAHEAD / 4)

    def _solve(self, far: float) -> tuple[Mesh, Settled, np.ndarray, np.ndarray]:
        """Train on the window, splitting its pieces across while they are most to blame."""
        job, resolution, guess = self.job, self.resolution, None
        while True:
            cells = self.across.cells.copy()
            cells[:, self.axis] = sorted([self.edge, far])
            mesh = Mesh(cells)
            settled = self._settled(mesh, guess)
            scales = self._yardsticks(settled)
            if not np.isfinite(settled.point.loss):
                return mesh, settled, np.full((len(mesh), job.axes), np.inf), scales
            errors = local_errors(job, settled.point, mesh, resolution, scales)
            marks = errors > max(self.accuracy, 0.01 * errors.max())
            marks[:, self.axis] = False
            if not marks.any() or not settled.converged:
                return mesh, settled, errors, scales
            self.across = resolution.pruned(self.across.split(marks))
            if errors[:, self.axis].max() > max(self.accuracy, 0.1 * errors.max()):
                return mesh, settled, errors, scales
            guess = settled.point.networks

    def _settled(self, mesh: Mesh, guess: Networks | None) -> Settled:
        job, resolution = self.job, self.resolution
        past = self.last and Past(self.last.networks, self.axis, self.edge)
        options: Iterable[Networks]
        if guess is not None:
            options = [resolution.moved(guess, mesh)]
        else:
            options = (
                [continued(job, resolution, mesh, past)] if past else starts(job, resolution, mesh)
            )
        # Shortening the window cannot mend a bad start, nor reach an end where a root vanishes.
        short = not past and mesh.widths[0, self.axis] < 1e-3 * job.model.region.spans[self.axis]
        for networks in options:
            if job.progress.latest is None:
                job.offer(networks)
            objective = job.collocation.objective(networks, mesh, resolution.rule, past)
            settled = settle(job, objective, networks, self.accuracy, False, self._floor())
            invalid = not np.isfinite(settled.point.loss)
            bad_start = short and (invalid or not job.model.orders[:, self.axis].all())
            at_end = invalid and self.stops[0] in mesh.cells[0, self.axis] and settled.steps > 0
            if not settled.converged and (bad_start or at_end):
                settled = settle(job, objective, networks, self.accuracy, patient=True)
            if settled.converged or not bad_start:
                break
        return settled

    def _floor(self) -> np.ndarray | float:
        """What decays may come back, so it is followed this far down; further in a tighter pass."""
        depth = min(1e-3, (self.accuracy / 1e-11) ** 10)
        return depth * (self.high - self.low) if self.last else 0.0

    def _yardsticks(self, settled: Settled) -> np.ndarray:
        """What each field's local error is relative to."""
        if self.job.axes > 1:
            return settled.scales.typical
        low, high = extremes(settled.point.networks, self.job.scope)
        size = np.maximum(abs(low), abs(high))
        low, high = np.minimum(low, self.low), np.maximum(high, self.high)
        wanted = np.minimum(high - low, np.maximum(size, self._floor()))
        return above_rounding(
            wanted, size, settled.scales.implied * (low * high <= 0), self.accuracy
        )

    def _plunges(self, settled: Settled) -> bool:
        """In the tightest pass, whether a field falls so far that its end is lost in rounding."""
        if self.accuracy > FINEST or self.job.axes > 1:
            return False
        for group, network in enumerate(settled.point.networks):
            sizes = abs(sampled(network, self.job.scope, group)[0][:: int(self.sign)])
            top = sizes.max(axis=0)
            if ((sizes[-len(sizes) // 4 :].max(axis=0) < top / PLUNGE) & (top > UNDERFLOW)).any():
                return True
        return False

    def _verified(
        self, settled: Settled, mesh: Mesh, far: float, scales: np.ndarray, unstable: bool
    ) -> tuple[Window, float]:
        """The window with its shadow, and by how much the shadow finds it too coarse."""
        job, networks = self.job, settled.point.networks
        past = self.last and Past(self.last.shadow, self.axis, self.edge)
        checked = correct(job, networks, mesh, self.resolution, past)
        shadow, left = checked.corrected.networks, 0.0
        if unstable:  # rounding may have put both exactly on an equilibrium that the truth leaves
            shadow = tuple(replace(n, weights=n.weights * (1 + 2 * EPSILON)) for n in shadow)  # type: ignore[type-var]
        missed = 0.0 if np.isfinite(checked.corrected.loss) else np.inf
        if job.axes == 1:
            spectrum = spectra(job, shadow, mesh, scales, 0)
            missed += tails(spectrum, self.resolution)[0] / (10 * self.accuracy)
        if checked.loosest and is_free(job, checked.loosest):
            job.offer(networks)
            job.refuse_freedom(checked.loosest.sizes)
        if missed <= 1 and (past is None or job.axes > 1):
            left = (found := misfit(checked.corrected)).error
            if job.axes == 1 and left > max(job.tolerance, 1e3 * self.accuracy, 1e-6):
                job.refuse_misfit(found)
        low, high = extremes(networks, job.scope)
        low, high = np.minimum(low, self.low), np.maximum(high, self.high)
        size = np.maximum(abs(low), abs(high))
        gaps = (host(b.weights[..., :3] - a.weights[..., :3]) for a, b in zip(networks, shadow))
        error = by_field(job.scope, (abs(gap).max(axis=(0, 2)) for gap in gaps))
        carried = (error / np.maximum(size, scales)).max()
        if missed <= 1:
            self.low, self.high = low, high
            self.first_size = np.where(self.first_size > 0, self.first_size, size)
        return Window(networks, shadow, far, checked.scales.implied, carried, left), missed  # type: ignore[arg-type]

    def _plan_next(
        self,
        settled: Settled,
        mesh: Mesh,
        scales: np.ndarray,
        excess: float,
        length: float,
        retried: bool,
    ) -> None:
        job, tail = self.job, self.resolution.tail
        spectrum = spectra(job, settled.point.networks, mesh, scales, self.axis).max(axis=0)
        needed = (spectrum > max(self.accuracy, 4 * spectrum[tail])).sum()
        growth = max(0.93 * max(excess, 1e-30) ** (-1 / tail), ((tail - 1) / max(needed, 1)) ** 1.2)
        growth = min(growth, 1.0 if retried or settled.steps > 6 else 8.0)
        cut_short = length < 0.9 * self.length
        self.length = min(max(length * growth, self.length * cut_short * (growth >= 1)), self.limit)
        for axis in set(range(job.axes)) - {self.axis}:
            spectrum = spectra(job, settled.point.networks, mesh, scales, axis)
            if len(mesh) == len(self.across):
                smooth = spectrum[:, int(0.6 * tail)] < self.accuracy
                self.across = self.across.merged(axis, smooth, job.model.cuts[axis])

    def _shortest(self) -> float:
        span = self.job.model.region.spans[self.axis]
        return float(
            max(256 * np.spacing(abs(self.edge)), span * (1e-40 if self.job.axes == 1 else 1e-10))
        )

    def _place(self) -> str:
        if self.job.axes == 1:
            return self.job.model.region.describe([self.edge])
        return f"{self.job.scope.coordinates[self.axis]} = {self.edge:.6g}"

    def _refuse(self, settled: Settled | None, lost: bool = False) -> NoReturn:
        size = np.maximum(abs(self.low), abs(self.high))
        growth = np.where(self.first_size > 0, size / (self.first_size + UNDERFLOW), 0)
        collapse, stuck = self.longest / self.length, self.length > 1e3 * self._shortest()
        fault = settled and settled.point.fault()
        raise dead_end(
            self.job, self._place(), size * (growth > 0), growth, collapse, lost, stuck, fault
        )
