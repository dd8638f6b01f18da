"""What a lowered expression varies along, and whether it is complex."""

import sympy as sp

from engine.compiler.model import Scope


def free_axes(expressions: list[sp.Expr], scope: Scope) -> tuple[int, ...]:
    free = set().union(*(expression.free_symbols for expression in expressions))
    return tuple(axis for axis, c in enumerate(scope.coordinates) if c in free)


def is_complex(expression: sp.Expr, scope: Scope) -> bool:
    if isinstance(expression, sp.Abs | sp.re | sp.im | sp.arg):
        return False
    if expression is sp.I or isinstance(scope.values.get(expression), complex):
        return True
    return any(is_complex(argument, scope) for argument in expression.args)
