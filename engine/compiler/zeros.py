"""Finds the functions that are zero throughout because nothing drives them.

Left to the linear algebra they would pick up rounding from the others, which an unstable equation
would amplify, and which has no size to be small against.
"""

from collections import Counter
from collections.abc import Sequence, Set

import numpy as np
import sympy as sp

from engine.compiler.model import Model, Scope, Term
from engine.compiler.nodes import Part, Probe
from engine.compiler.program import Program


def vanishing(
    terms: Sequence[Term], orders: np.ndarray, scope: Scope, guessed: Set[int]
) -> set[int]:
    """On a line, the fields for which zero meets a full set of equations and conditions."""
    given = not scope.having("constant", "inferred") and not any(term.readings for term in terms)
    if len(scope.coordinates) > 1 or not given:
        return set()
    fields = set(scope.having("solved", "flux")) - guessed
    nothing = {symbol: sp.S.Zero for symbol, value in scope.values.items() if value == 0}

    def vanishes(expression: sp.Expr, probes: set[Probe]) -> bool:
        zeros = nothing | {probe: sp.S.Zero for probe in probes if probe.field in fields}
        try:
            rest = expression.xreplace(zeros)
        except TypeError:  # a comparison with 1/0
            return False
        return (rest.args[0] if isinstance(rest, Part) else rest) == 0

    rows = [(term.kind, e, e.atoms(Probe)) for term in reversed(terms) for e in term.expressions]
    while fields:
        before, met = len(fields), Counter[str]()
        for kind, expression, probes in rows:
            leading = {p.field for p in probes if 0 < sum(p.orders) >= orders[p.field].max()}
            driven = fields & (
                leading if kind == "equation" and leading else {p.field for p in probes}
            )
            if driven and vanishes(expression, probes):
                met[kind] += 1
            else:
                fields -= driven
        if len(fields) == before:
            closed = met["equation"] >= len(fields) and met["condition"] >= orders[[*fields]].sum()
            return fields if closed else set()
    return fields


def branching(model: Model) -> np.ndarray:
    """Which vanishing fields can also leave zero, as with u′ = √u: their slope there is infinite."""
    found = np.zeros(len(model.scope.fields))
    if model.vanishing:
        scope = model.scope
        program = Program([e for t in model.of_kind("equation") for e in t.expressions], scope)
        zero = [getattr(item, "field", None) in model.vanishing for item in program.inputs]
        columns = {item: 0.0 if z else np.e for item, z in zip(program.inputs, zero)}
        columns |= dict(zip(scope.coordinates, scope.region.box @ [1 / np.e, 1 - 1 / np.e]))
        for (_, k), slope in zip(program.pattern, program.numbers(columns, slopes=True)):
            if zero[k] and np.isinf(slope):
                found[program.inputs[k].field] = 1
    return found
