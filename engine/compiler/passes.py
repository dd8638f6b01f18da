"""The compiler: from a statement to a model, one pass after another."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import sympy as sp

from engine.compiler import breaks, posedness
from engine.compiler.functions import Catalogue
from engine.compiler.joints import coefficient, joints
from engine.compiler.locate import locate
from engine.compiler.lower import Lowering, pointwise_derivative
from engine.compiler.model import Field, Model, Scope, Term
from engine.compiler.names import bind_names
from engine.compiler.nodes import Impulse, Part, Probe, column
from engine.compiler.readings import data_terms
from engine.compiler.traits import free_axes, is_complex
from engine.errors import ProblemError
from engine.geometry.places import Place
from engine.statement.declarations import Condition, numbered
from engine.statement.mathematics import name_of, residuals
from engine.statement.problem import Problem


def compile_problem(problem: Problem, functions: Catalogue) -> Model:
    scope, guesses = bind_names(problem, functions)
    axes = {c.name: axis for axis, c in enumerate(scope.coordinates)}
    periodic = tuple(axes[name_of(c)] for c in problem.periodic)
    terms: list[Term] = []
    exact = {}
    for experiment, run in problem.runs().items():
        lower = Lowering(scope.names[experiment], scope.coordinates)
        own = [*_equations(problem.equations, scope, experiment)]
        own += _conditions(run.conditions, lower, scope, periodic)
        own += [term for data in run.data for term in data_terms(data, lower, scope, experiment)]
        suffix = f"[{experiment}]" if experiment else ""
        terms += [replace(t, name=t.name + suffix, experiment=experiment) for t in own]
        for key, form in problem.exact.items():
            exact[name_of(key) + suffix] = lower.names[name_of(key)].body, lower(form)
    terms = _named_apart(terms)
    equations = [term for term in terms if term.kind == "equation"]
    orders = _orders(equations, scope)
    stated = [e for term in terms if term.kind != "data" for e in term.expressions]
    stated += [
        sp.Heaviside(level, evaluate=False) for level in scope.region.levels
    ]  # its straight edges
    switches = (
        s
        for term in equations
        for e in term.expressions
        for s in (*breaks.switches(e), *breaks.peaks(e))
    )
    model = Model(
        scope=scope,
        terms=tuple(terms),
        joints=joints(equations, orders, scope),
        orders=orders,
        periodic=periodic,
        cuts=[breaks.find_cuts(stated, scope, axis) for axis in axes.values()],
        switches=tuple(s for s in dict.fromkeys(switches) if s.has(Probe) and not s.has(sp.I)),
        guesses=guesses,
        exact=exact,
    )
    posedness.check(model)
    return model


def _equations(equations: Sequence[Condition], scope: Scope, experiment: str) -> Iterator[Term]:
    fluxes = _Fluxes(scope, experiment)
    lower = Lowering(scope.names[experiment], scope.coordinates, fluxes.differentiate)
    for name, equation in numbered(equations, "equation"):
        lowered = [lower(residual) for residual in residuals(equation.relation)]
        if any(e.has(column("normal", a)) for e in lowered for a in range(len(scope.coordinates))):
            raise ProblemError(f"{name} has a normal_derivative, which only a condition may.")
        lowered = [_normalised(expression, scope) for expression in lowered]
        expressions = _real_parts(lowered + fluxes.take_definitions(), scope)
        axes = free_axes(expressions, scope)
        yield Term(
            name,
            "equation",
            tuple(expressions),
            axes,
            weight=equation.weight,
            stated=equation.relation,
        )


def _normalised(equation: sp.Expr, scope: Scope) -> sp.Expr:
    """If every term has an unknown factor, divide by the leading one: all could shrink to zero."""
    constants = [scope.probe(index) for index in scope.having("constant")]
    if not constants or not all(term.has(*constants) for term in sp.Add.make_args(equation)):
        return equation
    leading = max(equation.atoms(Probe), key=lambda probe: (sum(probe.orders), -probe.field))
    factor = coefficient(equation, leading)
    plain = factor.atoms(Probe) <= set(constants) and not factor.has(*scope.coordinates)
    return equation / factor if plain and factor != 0 and leading.where else equation


def _conditions(
    conditions: Sequence[Condition], lower: Lowering, scope: Scope, periodic: tuple[int, ...]
) -> Iterator[Term]:
    for name, condition in numbered(conditions, "condition"):
        lowered = [lower(residual) for residual in residuals(condition.relation)]
        lowered, places = locate(condition, lowered, lower, scope, periodic)
        shapes = [s for p in places for s in (p.surface, p.where) if s is not None]
        axes = free_axes(lowered + shapes, scope)
        everywhere = places == (Place(),) and len(axes) == len(scope.coordinates)
        if everywhere and not scope.having("inferred"):
            raise ProblemError(
                f"The condition {condition.relation} does not say where it holds. Give the place, "
                f"as in Condition(..., at={{{scope.coordinates[-1]}: 0}})."
            )
        expressions = tuple(_real_parts(lowered, scope))
        yield Term(
            name,
            "condition",
            expressions,
            axes,
            places,
            condition.weight,
            stated=condition.relation,
        )


def _named_apart(terms: list[Term]) -> list[Term]:
    """Data terms that share a name are numbered; other terms must not share one."""
    counts, seen = Counter(term.name for term in terms), Counter[str]()
    for k, term in enumerate(terms):
        if term.name in ("total", "continuity") or (counts[term.name] > 1 and term.kind != "data"):
            raise ProblemError(f"The name {term.name!r} is taken; give each term its own.")
        if counts[term.name] > 1:
            seen[term.name] += 1
            terms[k] = replace(term, name=f"{term.name} {seen[term.name]}")
    return terms


def _real_parts(expressions: list[sp.Expr], scope: Scope) -> list[sp.Expr]:
    return [
        part
        for e in expressions
        for part in ((Part(e, 0), Part(e, 1)) if is_complex(e, scope) else (e,))
    ]


def _orders(equations: list[Term], scope: Scope) -> np.ndarray:
    orders = np.zeros((len(scope.fields), len(scope.coordinates)), int)
    for probe in (probe for term in equations for probe in term.probes):
        for axis, order in zip(scope.fields[probe.field].axes, probe.orders):
            orders[probe.field, axis] = max(orders[probe.field, axis], order)
    return orders


class _Fluxes:
    """Differentiates across jumps, which SymPy would drop.

    A jumping expression of the solution, such as k u′, becomes a field of its own, and so is
    continuous from piece to piece. A jumping known function leaves an impulse.
    """

    def __init__(self, scope: Scope, experiment: str) -> None:
        self.scope, self.experiment = scope, experiment
        self.definitions: list[sp.Expr] = []

    def differentiate(self, inner: sp.Expr, variable: sp.Symbol) -> sp.Expr:
        scope = self.scope
        if inner.has(Impulse, sp.DiracDelta):
            raise ProblemError("The derivative of an impulse is not supported; smooth the step.")
        if variable not in scope.coordinates or not breaks.jumps(
            inner, scope, scope.coordinates.index(variable)
        ):
            return pointwise_derivative(inner, variable)
        if not any(probe.has(variable) for probe in inner.atoms(Probe)):
            return pointwise_derivative(inner, variable) + Impulse(inner, variable)
        parts = 1 + is_complex(inner, scope)
        name = f"flux {len(scope.having('flux')) + 1}"
        like = max((scope.fields[p.field].axes for p in inner.atoms(Probe)), key=len)
        axes = tuple(sorted({*like, *free_axes([inner], scope)}))
        scope.fields += [Field(name, axes, "flux", self.experiment)] * parts
        flux = sp.Add(*(sp.I**k * scope.probe(len(scope.fields) - parts + k) for k in range(parts)))
        self.definitions.append(flux - inner)
        return flux.diff(variable)

    def take_definitions(self) -> list[sp.Expr]:
        taken, self.definitions = self.definitions, []
        return taken
