"""Picks the strategy that the problem's structure allows, and turns a failure into an outcome."""

from dataclasses import replace
from typing import Literal

import torch

from engine.errors import Reason, TooLarge
from engine.networks.batch import Networks
from engine.networks.outcome import Outcome
from engine.settings import Settings
from engine.strategy.building import Find
from engine.strategy.couple import couple
from engine.strategy.earlier import check_start, complete
from engine.strategy.fields import fit_fields
from engine.strategy.fit import fit
from engine.strategy.job import Job, Refusal
from engine.strategy.march import Origin, march, origin
from engine.strategy.recipe import follow
from engine.strategy.refine import check_first_size
from engine.strategy.resolution import Resolution
from engine.strategy.starts import guessed
from engine.training.loop import OutOfTime
from engine.verdict.coverage import uncovered
from engine.verdict.uniqueness import branching


def run(job: Job, settings: Settings, find: Find) -> Outcome:
    check_start(job)
    begin = origin(job.model)
    check_first_size(job, Resolution.suited(job.model, job.tolerance), begin and begin.axis)
    if job.earlier and job.earlier.same and not settings.explicit:
        job.progress.best = complete(job)
        if (best := job.progress.best) and best.error <= job.tolerance and _stands(job, best):
            return replace(best, reason=None, message="", tolerance=None, memo={})
    try:
        if settings.explicit:
            return follow(job, settings, forward, find)
        if not job.model.of_kind("data"):
            return forward(job)
        return fit(job) if job.axes == 1 else fit_fields(job, relax=settings.tolerance is None)
    except Refusal as refusal:
        return stopped(job, refusal.reason, str(refusal))
    except (TooLarge, torch.OutOfMemoryError, MemoryError) as error:
        why = str(error) if isinstance(error, TooLarge) else "The device ran out of memory."
        if job.progress.best is None and job.progress.latest is None:
            raise TooLarge(why) from None
        return stopped(job, "stalled", f"Stopped while {job.loop.status}. {why}")
    except OutOfTime:
        return stopped(
            job,
            "time",
            f"Time ran out after {settings.max_seconds:g} s, while {job.loop.status}. Raise "
            "max_seconds, or loosen the tolerance.",
        )
    except KeyboardInterrupt as interrupt:
        return stopped(
            job, "unfinished", f"Interrupted while {job.loop.status}. {interrupt}".strip()
        )


def _once_converged(job: Job) -> bool:
    """Whether this problem has passed every check, such as uniqueness, at a looser tolerance."""
    finished = job.earlier and job.earlier.same and job.earlier.outcome.reason is None
    return bool(finished or job.memo.get("once converged"))


def _stands(job: Job, outcome: Outcome) -> bool:
    return _once_converged(job) and (bool(outcome.deviations) or not outcome.fitted)


def stopped(job: Job, reason: Reason | Literal["unfinished"], message: str) -> Outcome:
    """The best networks so far, with a memo of the latest, which may not yet have been judged."""
    progress = job.progress
    if progress.latest is not None:
        latest = progress.latest()
    elif job.earlier and job.earlier.same:
        latest = job.earlier.outcome
    else:
        latest = job.aside().offer(_placeholder(job))
    shown = progress.best or latest
    memo = latest.memo if shown is latest else {"networks": latest.networks, **latest.memo}
    doubted = reason not in ("time", "unfinished", "sensitive")
    memo = memo | {"once converged": _once_converged(job) and not doubted}
    return replace(shown, reason=reason, message=message, memo=memo, tolerance=None)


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
