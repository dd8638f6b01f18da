"""Lowered expressions as JSON. Reading builds only the classes listed here, unevaluated."""

from typing import Any

import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair

from engine.compiler.functions import FUNCTIONS
from engine.compiler.nodes import Lookup, Probe
from engine.errors import ProblemError
from engine.statement.mathematics import MAX_NESTING, MAX_NODES

_LAZY = (*FUNCTIONS, sp.Add, sp.Mul, sp.Pow, sp.Piecewise, sp.Max, sp.Min, sp.And, sp.Or, sp.ITE)
_PLAIN = (sp.Tuple, ExprCondPair, sp.Integral, Probe, Lookup)
_CLASSES = {cls.__name__: cls for cls in (*_LAZY, *_PLAIN, sp.DiracDelta)}
_SINGLETONS = {
    type(atom).__name__: atom
    for atom in (sp.pi, sp.E, sp.I, sp.EulerGamma, sp.Catalan, sp.GoldenRatio, sp.true, sp.false)
} | {"Infinity": sp.oo, "NegativeInfinity": -sp.oo, "NaN": sp.nan}
# The largest binary exponent of a stored number; SymPy's own floats go beyond a double's.
MOST_EXPONENT = 1_000_000


class Writer:
    """Collects expressions into one list of nodes; each refers to earlier ones by position."""

    def __init__(self) -> None:
        self.nodes: list[list[Any]] = []
        self._numbers: dict[sp.Basic, int] = {}

    def __call__(self, node: sp.Basic) -> int:
        if node not in self._numbers:
            self.nodes.append(self._entry(node))
            self._numbers[node] = len(self.nodes) - 1
        return self._numbers[node]

    def _entry(self, node: sp.Basic) -> list[Any]:
        kind = type(node).__name__
        if node.is_Symbol:
            return [kind, node.name, bool(node.is_real)]
        if node.is_Rational:
            return ["Rational", node.p, node.q]
        if node.is_Float:
            sign, mantissa, exponent, _ = node._mpf_
            return ["Float", (-1) ** sign * int(mantissa), exponent]
        if kind not in _CLASSES and kind not in _SINGLETONS:
            raise ProblemError(f"{kind} is not supported, so the solution cannot be saved.")
        return [kind, *map(self, node.args)]


def read(nodes: list[list[Any]]) -> list[Any]:
    built: list[Any] = []
    shapes: list[tuple[int, int]] = []  # depth and size, written out
    for kind, *rest in nodes:
        depth, size = 0, 1
        if kind in ("Symbol", "Dummy"):
            node = getattr(sp, kind)(str(rest[0]), **({"real": True} if rest[1] else {}))
        elif kind == "Rational":
            node = sp.Rational(int(rest[0]), int(rest[1]))
        elif kind == "Float" and abs(int(rest[1])) < MOST_EXPONENT:
            node = sp.Float(int(rest[0]), precision=53) * sp.Float(2) ** int(rest[1])
        elif kind in _SINGLETONS:
            node = _SINGLETONS[kind]
        else:
            depth, size = (
                1 + max((shapes[k][0] for k in rest), default=0),
                1 + sum(shapes[k][1] for k in rest),
            )
            if depth > 4 * MAX_NESTING or size > 10 * MAX_NODES:
                raise ValueError("an expression is too large")
            options = {} if _CLASSES[kind] in _PLAIN else {"evaluate": False}
            node = _CLASSES[kind](*(built[k] for k in rest), **options)
        built.append(node)
        shapes.append((depth, size))
    return built
