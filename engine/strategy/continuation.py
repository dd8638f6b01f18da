"""Reaches a nonlinear solution from an easier problem: one whose highest derivatives weigh more.

That is a thicker layer, a lower Reynolds number or a shorter span, whichever the equation means.
"""

from collections.abc import Callable
from dataclasses import replace

import sympy as sp

from engine.compiler.model import Model
from engine.networks.batch import Networks
from engine.networks.outcome import Outcome
from engine.strategy.job import Job, Refusal

# The easier problems are only stepping stones.
ROUGH = 1e-3
EASINGS = (10.0, 1e3, 1e5)
# A step that must be smaller than this factor has met a fold, where the branch ends.
LEAST_STEP = 1.15


def approach(job: Job, solve: Callable[[Job, Networks | None], Outcome]) -> Networks | None:
    """A rough solution of the real problem, or None."""
    if job.collocation.linear or job.model.orders.max() < 2:
        return None

    def attempt(easing: float, start: Networks | None) -> Networks | None:
        model = _eased(job.model, easing)
        try:
            easier = job.aside(model=model, collocation=job.collocation.of(model), tolerance=ROUGH)
            return solve(easier, start).networks
        except Refusal:
            return None

    for easing in EASINGS:
        if networks := attempt(easing, None):
            break
    step = 3.0
    while networks and easing > 1 and step > LEAST_STEP:
        if nearer := attempt(max(easing / step, 1), networks):
            networks, easing = nearer, max(easing / step, 1)
        else:
            step = min(step, easing) ** 0.5
    return networks if easing == 1 else None


def _eased(model: Model, easing: float) -> Model:
    terms = []
    for term in model.terms:
        top = max(sum(probe.orders) for probe in term.probes)
        heavier = {p: sp.Float(easing) * p for p in term.probes if sum(p.orders) == top > 1}
        eased = tuple(expression.xreplace(heavier) for expression in term.expressions)
        terms.append(replace(term, expressions=eased) if term.kind == "equation" else term)
    return replace(model, terms=tuple(terms))
