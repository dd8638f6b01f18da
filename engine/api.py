"""`solve`: from a statement to a solution, or to the reason why there is none."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter
from typing import Any

import numpy as np
import torch

from engine.compiler.model import Model
from engine.compiler.passes import compile_problem
from engine.errors import NotConverged, ProblemError
from engine.results.solution import Record, Solution
from engine.settings import Settings
from engine.statement.problem import Problem
from engine.strategy.choose import run
from engine.strategy.job import Job
from engine.training.collocation import Collocation
from engine.training.loop import Loop, Observer
from engine.training.observers import Bar, Board, History
from engine.verdict.exact import ExactErrors


def solve(problem: Problem, **options: Any) -> Solution:
    """Solve to a tolerance, or raise `NotConverged`. Each keyword is a field of `Settings`."""
    begun = perf_counter()
    settings = Settings(**options)
    if not isinstance(problem, Problem):
        raise ProblemError(f"solve needs a Problem, not a {type(problem).__name__}.")
    model = compile_problem(problem)
    like = torch.empty(0, dtype=torch.float64, device=_device(settings, model))
    tolerance = settings.tolerance_for(len(problem.domain))
    history, errors = History(), ExactErrors(model)
    with ExitStack() as stack:
        board = settings.log_dir and stack.enter_context(Board.open(settings.log_dir))
        observers: list[Observer] = [history, board] if board else [history]
        if sys.stderr and sys.stderr.isatty() if settings.progress is None else settings.progress:
            observers.append(stack.enter_context(Bar.open()))
        loop = Loop(begun + settings.max_seconds, observers, errors)
        collocation = Collocation(model, settings.weighting, loop.tick)
        job = Job(model, tolerance, collocation, loop, like, np.random.default_rng(settings.seed))
        with _numerics(small=len(problem.domain) == 1 and len(model.scope.fields) < 20):
            outcome = run(job, settings)
            exact = errors.overall(outcome.networks)
        loop.conclude(outcome.networks, model.scope, exact)
        seconds = perf_counter() - begun
        record = Record(outcome.tolerance or tolerance, seconds, exact, history.series)
        solution = Solution(model.scope, outcome, record, model.exact)
        if board:
            board.picture("solution", solution.png())
    if outcome.reason is not None:
        known = outcome.error < np.inf
        best = f" The best error estimate is {outcome.error:.1e}, for a tolerance of {tolerance:g}."
        raise NotConverged(
            outcome.message + best * (known and outcome.error > tolerance), outcome.reason, solution
        )
    return solution


def _device(settings: Settings, model: Model) -> torch.device:
    if settings.device == "auto":
        # On a line, the default network is thousands of tiny operations, which a GPU only slows.
        large = settings.explicit or len(model.scope.coordinates) > 1
        return torch.device("cuda" if large and torch.cuda.is_available() else "cpu")
    kind, _, index = settings.device.partition(":")
    if kind == "cuda" and int(index or 0) >= (count := torch.cuda.device_count()):
        raise ProblemError(
            f"The device {settings.device} does not exist: torch finds {count} CUDA device(s). "
            "Use cpu or auto."
        )
    return torch.device(settings.device)


@contextmanager
def _numerics(small: bool) -> Iterator[None]:
    """No autograd unless an optimizer asks, no warnings for trial steps, one thread if small."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if small else threads)
    try:
        with torch.inference_mode(False), torch.no_grad(), np.errstate(all="ignore"):
            yield
    finally:
        torch.set_num_threads(threads)
