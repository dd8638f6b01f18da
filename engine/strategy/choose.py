"""Picks the strategy that the problem's structure allows, and turns a failure into an outcome."""

from engine.networks.batch import Networks
from engine.networks.outcome import Outcome
from engine.settings import Settings
from engine.strategy.couple import couple
from engine.strategy.fields import fit_fields
from engine.strategy.fit import fit
from engine.strategy.job import Job, Refusal
from engine.strategy.march import Origin, march, origin
from engine.strategy.recipe import follow
from engine.strategy.resolution import Resolution
from engine.strategy.starts import guessed
from engine.training.loop import OutOfTime
from engine.verdict.coverage import uncovered
from engine.verdict.uniqueness import branching


def run(job: Job, settings: Settings) -> Outcome:
    try:
        if settings.explicit:
            return follow(job, settings, forward)
        if not job.model.of_kind("data"):
            return forward(job)
        return fit(job) if job.axes == 1 else fit_fields(job, relax=settings.tolerance is None)
    except (Refusal, OutOfTime) as stop:
        if job.best is None:
            job.offer(_placeholder(job))
        if isinstance(stop, Refusal):
            return job.refused(stop.reason, str(stop))
        return job.refused(
            "time",
            f"Time ran out after {settings.max_seconds:g} s, while {job.loop.status}. Raise "
            "max_seconds, or loosen the tolerance.",
        )


def forward(job: Job) -> Outcome:
    begin = origin(job.model)
    if job.axes > 1 and job.collocation.linear:
        _refuse_gaps(job, _placeholder(job), begin)
    outcome = march(job, begin) if begin else couple(job)
    if (loose := branching(job.model, outcome.networks)).any():
        job.refuse_freedom(loose)
    if job.axes > 1 and not job.collocation.linear:
        _refuse_gaps(job, outcome.networks, begin)
    return outcome


def _placeholder(job: Job) -> Networks:
    resolution = Resolution.suited(job.model, job.tolerance)
    return guessed(job, resolution, resolution.mesh())


def _refuse_gaps(job: Job, networks: Networks, begin: Origin | None) -> None:
    if gap := uncovered(job.model, networks, begin and begin.axis):
        raise Refusal(
            "not-unique",
            f"The solution is not unique: the boundary near {job.model.region.describe(gap.point)} "
            f"needs {gap.needed} condition(s) and has {gap.given}. Add what is missing there.",
        )
