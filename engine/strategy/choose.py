"""Picks the strategy that the problem's structure allows, and turns a failure into an outcome."""

from engine.compiler.zeros import branching
from engine.networks.batch import Networks
from engine.networks.outcome import Outcome
from engine.settings import Settings
from engine.strategy.couple import couple
from engine.strategy.job import Job, Refusal
from engine.strategy.march import march, origin
from engine.strategy.recipe import follow
from engine.strategy.resolution import Resolution
from engine.strategy.starts import guessed
from engine.training.loop import OutOfTime


def run(job: Job, settings: Settings) -> Outcome:
    try:
        return follow(job, settings, automatic) if settings.explicit else automatic(job)
    except (Refusal, OutOfTime) as stop:
        if job.best is None:
            resolution = Resolution.suited(job.model, job.tolerance)
            job.offer(guessed(job, resolution, resolution.mesh()))
        if isinstance(stop, Refusal):
            return job.refused(stop.reason, str(stop))
        return job.refused(
            "time",
            f"Time ran out after {settings.max_seconds:g} s, while {job.loop.status}. Raise "
            "max_seconds, or loosen the tolerance.",
        )


def automatic(job: Job, start: Networks | None = None) -> Outcome:
    """`start` picks the branch, where there may be several."""
    if job.model.of_kind("data"):
        from engine.strategy.fit import fit

        return fit(job, start)
    if (loose := branching(job.model)).any():
        job.refuse_freedom(loose)
    if begin := origin(job.model):
        return march(job, begin)
    return couple(job, start)
